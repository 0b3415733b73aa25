/* Flash: 190 bytes. */
#include "complex.c"

/* `z` is the transform of real samples that were taken in pairs, as real and imaginary parts. This
   separates the two halves, and leaves the power of bins 0 to `points` in the real parts. */
static NOINLINE void real_power(struct complex_float *z, int points, const float *roots) {
  z[points] = z[0];
  for (int k = 0; 2 * k <= points; k++) {
    const struct complex_float a = z[k], b = z[points - k];
    const struct complex_float even = {a.re + b.re, a.im - b.im}, odd = {a.im + b.im, b.re - a.re};
    const struct complex_float turned = complex_product(odd, root_at(roots, k));
    z[k].re = 0.25f * power_of(complex_sum(even, turned));
    z[points - k].re = 0.25f * power_of(complex_difference(even, turned));
  }
}
