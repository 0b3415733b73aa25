#include "fixed_point.c"

/* Over the middle axis of [outer, count, inner]. The multiplier holds 1 / count too. */
static void mean_int8(const int8_t *x, int outer, int count, int inner, int zero_point,
                      int32_t multiplier, int shift, struct output_range range, int8_t *y) {
  for (int i = 0; i < outer; i++, x += count * inner)
    for (int c = 0; c < inner; c++) {
      int32_t sum = 0;
      for (int j = 0; j < count; j++) sum += x[j * inner + c] - zero_point;
      *y++ = saturate(rescale(sum, multiplier, shift), range);
    }
}
