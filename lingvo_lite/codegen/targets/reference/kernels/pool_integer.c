/* Flash: 400 bytes. */
#include "../../arithmetic/clip.c"
#include "window.c"

/* The maximum or the mean of the taps that are inside. Ties go away from zero. */
static NOINLINE void $NAME(
    const struct window *w, const $T *x, int is_max, int32_t low, int32_t high, $T *y) {
  for (struct pixel p = {0, 0, 0}; p.image < w->batch; next_pixel(w, &p))
    for (int32_t c = 0; c < w->out_c; c++) {
      int32_t sum = 0, count = 0, result = low;
      for (int32_t tap = 0; tap < w->size_h * w->size_w; tap++) {
        const int32_t offset = tap_offset(w, p, tap / w->size_w, tap % w->size_w);
        if (offset < 0) continue;
        if (x[offset + c] > result) result = x[offset + c];
        if (!is_max) sum += x[offset + c];
        count++;
      }
      if (!is_max && count) result = (sum > 0 ? sum + count / 2 : sum - count / 2) / count;
      *y++ = ($T)clip(result, low, high);
    }
}
