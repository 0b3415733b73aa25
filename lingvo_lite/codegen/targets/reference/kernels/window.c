/* Flash: 240 bytes. */
#include <stdint.h>

/* A window that slides over [batch, height, width, channels]. */
struct window {
  int32_t batch, in_h, in_w, in_c, out_h, out_w, out_c;
  int32_t size_h, size_w, stride_h, stride_w, dilation_h, dilation_w, pad_h, pad_w, groups;
  int32_t is_transposed;
};

struct pixel {
  int32_t image, row, column;
};

/* Moves on to the next pixel of the output. Behind the last one, `image` equals the batch size. */
static inline void next_pixel(const struct window *w, struct pixel *p) {
  if (++p->column < w->out_w) return;
  p->column = 0;
  if (++p->row < w->out_h) return;
  p->row = 0;
  p->image++;
}

/* Returns where the input under one tap of an output pixel starts, or -1 if there is none. */
static inline int32_t tap_offset(const struct window *w, struct pixel p, int32_t tap_h,
                                 int32_t tap_w) {
  int32_t row = p.row * w->stride_h + tap_h * w->dilation_h - w->pad_h;
  int32_t column = p.column * w->stride_w + tap_w * w->dilation_w - w->pad_w;
  if (w->is_transposed) {
    row = p.row + w->pad_h - tap_h;
    column = p.column + w->pad_w - tap_w;
    if (row % w->stride_h || column % w->stride_w) return -1;
    row /= w->stride_h;
    column /= w->stride_w;
  }
  if (row < 0 || row >= w->in_h || column < 0 || column >= w->in_w) return -1;
  return ((p.image * w->in_h + row) * w->in_w + column) * w->in_c;
}
