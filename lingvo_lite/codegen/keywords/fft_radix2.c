/* Flash: 150 bytes. */
#include "complex.c"

/* Joins pairs of transforms of `span` points. The roots divide a turn into 2 * span. */
static NOINLINE void fft_radix2(struct complex_float *z, int points, int span, const float *roots) {
  for (int k = 0; k < span; k++) {
    const struct complex_float w = root_at(roots, k);
    for (int i = k; i < points; i += 2 * span) {
      const struct complex_float a = z[i], b = complex_product(z[i + span], w);
      z[i] = complex_sum(a, b);
      z[i + span] = complex_difference(a, b);
    }
  }
}
