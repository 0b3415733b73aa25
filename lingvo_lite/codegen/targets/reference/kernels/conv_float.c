/* Flash: 600 bytes. */
#include "../../arithmetic/clamp.c"
#include "window.c"

/* The weights are [height, width, in / groups, out]. Depthwise and dense layers use this too. */
static NOINLINE void conv_float(const struct window *w, const float *restrict x,
                                const float *restrict weights, const float *bias, float low,
                                float high, float *restrict y) {
  const int32_t depth = w->in_c / w->groups, filters = w->out_c / w->groups;
  for (struct pixel p = {0, 0, 0}; p.image < w->batch; next_pixel(w, &p), y += w->out_c) {
    for (int32_t f = 0; f < w->out_c; f++) y[f] = 0;
    for (int32_t tap_h = 0; tap_h < w->size_h; tap_h++)
      for (int32_t tap_w = 0; tap_w < w->size_w; tap_w++) {
        const int32_t offset = tap_offset(w, p, tap_h, tap_w);
        for (int32_t c = 0; offset >= 0 && c < depth; c++) {
          const float *row = weights + ((tap_h * w->size_w + tap_w) * depth + c) * w->out_c;
          for (int32_t group = 0; group < w->groups; group++) {
            const float value = x[offset + group * depth + c];
            for (int32_t f = group * filters; f < (group + 1) * filters; f++)
              y[f] += value * row[f];
          }
        }
      }
    for (int32_t f = 0; f < w->out_c; f++) y[f] = clamp(y[f] + bias[f], low, high);
  }
}
