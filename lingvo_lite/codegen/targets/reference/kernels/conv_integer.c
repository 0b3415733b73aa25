/* Flash: 700 bytes. */
#include "../../arithmetic/clip.c"
#include "../../arithmetic/fixed_point.c"
#include "window.c"

/* The weights are [out, height, width, in / groups]. */
static NOINLINE void $NAME(
    const struct window *w, const $T *x, int32_t zero_point, const int8_t *weights,
    const $SUM *bias, const int32_t *multipliers, const int8_t *shifts,
    struct output_range range, $T *y) {
  const int32_t depth = w->in_c / w->groups, filters = w->out_c / w->groups;
  for (struct pixel p = {0, 0, 0}; p.image < w->batch; next_pixel(w, &p)) {
    const int8_t *row = weights;
    for (int32_t f = 0; f < w->out_c; f++) {
      const $T *group = x + f / filters * depth;
      $SUM sum = bias[f];
      for (int32_t tap_h = 0; tap_h < w->size_h; tap_h++)
        for (int32_t tap_w = 0; tap_w < w->size_w; tap_w++, row += depth) {
          const int32_t offset = tap_offset(w, p, tap_h, tap_w);
          if (offset < 0) continue;
          for (int32_t c = 0; c < depth; c++) sum += (group[offset + c] - zero_point) * row[c];
        }
      const int32_t steps = $RESCALE(sum, multipliers[f], shifts[f]);
      *y++ = ($T)clip(steps + range.zero_point, range.low, range.high);
    }
  }
}
