/* A window that slides over [batch, height, width, channels]. */
struct window {
  int batch, in_h, in_w, in_c, out_h, out_w, out_c;
  int size_h, size_w, stride_h, stride_w, dilation_h, dilation_w, pad_h, pad_w, groups;
};

/* Returns where the input under one tap of an output pixel starts, or -1 in the padding. */
static inline int tap_offset(const struct window *w, int pixel, int tap_h, int tap_w) {
  const int image = pixel / (w->out_h * w->out_w);
  const int row = pixel / w->out_w % w->out_h * w->stride_h + tap_h * w->dilation_h - w->pad_h;
  const int column = pixel % w->out_w * w->stride_w + tap_w * w->dilation_w - w->pad_w;
  if (row < 0 || row >= w->in_h || column < 0 || column >= w->in_w) return -1;
  return ((image * w->in_h + row) * w->in_w + column) * w->in_c;
}

static inline int pixel_count(const struct window *w) { return w->batch * w->out_h * w->out_w; }
