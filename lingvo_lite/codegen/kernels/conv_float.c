#include "clamp.c"
#include "window.c"

/* The weights are [height, width, in / groups, out]. Depthwise and dense layers use this too. */
static void conv_float(const struct window *w, const float *restrict x,
                       const float *restrict weights, const float *bias, float low, float high,
                       float *restrict y) {
  const int depth = w->in_c / w->groups, filters = w->out_c / w->groups;
  for (int pixel = 0; pixel < pixel_count(w); pixel++, y += w->out_c) {
    for (int f = 0; f < w->out_c; f++) y[f] = 0;
    for (int tap_h = 0; tap_h < w->size_h; tap_h++)
      for (int tap_w = 0; tap_w < w->size_w; tap_w++) {
        const int offset = tap_offset(w, pixel, tap_h, tap_w);
        for (int c = 0; offset >= 0 && c < depth; c++) {
          const float *row = weights + ((tap_h * w->size_w + tap_w) * depth + c) * w->out_c;
          for (int group = 0; group < w->groups; group++) {
            const float value = x[offset + group * depth + c];
            for (int f = group * filters; f < (group + 1) * filters; f++) y[f] += value * row[f];
          }
        }
      }
    for (int f = 0; f < w->out_c; f++) y[f] = clamp(y[f] + bias[f], low, high);
  }
}
