#include "channel.c"
#include "window.c"

/* Copies what one group reads for one pixel, less the zero point, in the order of the weights. */
static void gather_patch(const struct window *w, const int8_t *x, int zero_point, int pixel,
                         int group, int16_t *restrict patch) {
  const int depth = w->in_c / w->groups, whole = depth & ~7;
  for (int tap_h = 0; tap_h < w->size_h; tap_h++)
    for (int tap_w = 0; tap_w < w->size_w; tap_w++, patch += depth) {
      const int offset = tap_offset(w, pixel, tap_h, tap_w);
      if (offset < 0) {
        for (int c = 0; c < depth; c++) patch[c] = 0;
      } else {
        const int8_t *in = x + offset + group * depth;
        for (int c = 0; c < whole; c++) patch[c] = (int16_t)(in[c] - zero_point);
        for (int c = whole; c < depth; c++) patch[c] = (int16_t)(in[c] - zero_point);
      }
    }
}

/* The weights are [out, height, width, in / groups]. A dense layer is a 1x1 convolution. */
static void conv_int8(const struct window *w, const int8_t *x, int zero_point,
                      int32_t (*dot)(const int16_t *, const int8_t *, int, int),
                      const int8_t *weights, const struct channel *channels,
                      struct output_range range, int16_t *patch, int8_t *y) {
  const int count = w->size_h * w->size_w * (w->in_c / w->groups), filters = w->out_c / w->groups;
  for (int pixel = 0; pixel < pixel_count(w); pixel++)
    for (int group = 0; group < w->groups; group++) {
      gather_patch(w, x, zero_point, pixel, group, patch);
      for (int f = group * filters; f < (group + 1) * filters; f++)
        *y++ = finish(dot(patch, weights, f, count), channels + f, range);
    }
}
