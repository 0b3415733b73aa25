#include "clamp.c"
#include "window.c"

/* The maximum or the mean of the taps that are inside. */
static void pool_float(const struct window *w, const float *x, int is_max, float low, float high,
                       float *y) {
  for (int pixel = 0; pixel < pixel_count(w); pixel++)
    for (int c = 0; c < w->out_c; c++) {
      float sum = 0, largest = low;
      int count = 0;
      for (int tap = 0; tap < w->size_h * w->size_w; tap++) {
        const int offset = tap_offset(w, pixel, tap / w->size_w, tap % w->size_w);
        if (offset < 0) continue;
        if (x[offset + c] > largest) largest = x[offset + c];
        sum += x[offset + c];
        count++;
      }
      *y++ = clamp(is_max ? largest : sum / (float)count, low, high);
    }
}
