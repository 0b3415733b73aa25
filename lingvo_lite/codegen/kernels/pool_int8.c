#include "fixed_point.c"
#include "window.c"

/* The maximum or the mean of the taps that are inside. Ties go away from zero. */
static void pool_int8(const struct window *w, const int8_t *x, int is_max,
                      struct output_range range, int8_t *y) {
  for (int pixel = 0; pixel < pixel_count(w); pixel++)
    for (int c = 0; c < w->out_c; c++) {
      int32_t sum = 0, count = 0, result = -128;
      for (int tap = 0; tap < w->size_h * w->size_w; tap++) {
        const int offset = tap_offset(w, pixel, tap / w->size_w, tap % w->size_w);
        if (offset < 0) continue;
        if (x[offset + c] > result) result = x[offset + c];
        sum += x[offset + c];
        count++;
      }
      if (!is_max && count) result = (sum > 0 ? sum + count / 2 : sum - count / 2) / count;
      *y++ = saturate(result - range.zero_point, range);
    }
}
