/* Flash: 450 bytes. */
#include "../../arithmetic/clamp.c"
#include "window.c"

/* The maximum or the mean of the taps that are inside. */
static NOINLINE void pool_float(const struct window *w, const float *x, int is_max, float low,
                                float high, float *y) {
  for (struct pixel p = {0, 0, 0}; p.image < w->batch; next_pixel(w, &p))
    for (int32_t c = 0; c < w->out_c; c++) {
      float sum = 0, largest = low;
      int32_t count = 0;
      for (int32_t tap = 0; tap < w->size_h * w->size_w; tap++) {
        const int32_t offset = tap_offset(w, p, tap / w->size_w, tap % w->size_w);
        if (offset < 0) continue;
        if (x[offset + c] > largest) largest = x[offset + c];
        sum += x[offset + c];
        count++;
      }
      *y++ = clamp(is_max ? largest : sum / (float)count, low, high);
    }
}
