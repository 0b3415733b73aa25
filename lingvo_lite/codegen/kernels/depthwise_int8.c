#include "channel.c"
#include "window.c"

static void add_products(const int8_t *restrict x, int zero_point, const int8_t *restrict weights,
                         int count, int multiplier, int32_t *restrict sums) {
  const int whole = multiplier == 1 ? count & ~7 : 0;
  for (int c = 0; c < whole; c++) sums[c] += (int16_t)(x[c] - zero_point) * weights[c];
  for (int c = whole; c < count; c++) sums[c] += (x[c / multiplier] - zero_point) * weights[c];
}

/* The weights are [height, width, out]. */
static void depthwise_int8(const struct window *w, const int8_t *x, int zero_point,
                           const int8_t *weights, const struct channel *channels,
                           struct output_range range, int32_t *sums, int8_t *y) {
  const int count = w->out_c, multiplier = count / w->in_c;
  for (int pixel = 0; pixel < pixel_count(w); pixel++) {
    for (int c = 0; c < count; c++) sums[c] = 0;
    for (int tap_h = 0; tap_h < w->size_h; tap_h++)
      for (int tap_w = 0; tap_w < w->size_w; tap_w++) {
        const int offset = tap_offset(w, pixel, tap_h, tap_w);
        const int8_t *tap = weights + (tap_h * w->size_w + tap_w) * count;
        if (offset >= 0) add_products(x + offset, zero_point, tap, count, multiplier, sums);
      }
    for (int c = 0; c < count; c++) *y++ = finish(sums[c], channels + c, range);
  }
}
