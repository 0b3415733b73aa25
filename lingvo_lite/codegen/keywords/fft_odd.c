/* Flash: 640 bytes. */
#include "complex.c"

/* Joins every `radix` transforms of `span` points, for any odd radix. The roots divide a turn into
   `turn`, and the `radix` points behind z[points - 1] are scratch memory.

   Inputs j and radix - j meet conjugate roots, and so do outputs q and radix - q. Working on such
   pairs saves three quarters of the multiplications. */
static NOINLINE void fft_odd(struct complex_float *z, int points, int span, int radix,
                             const float *roots, int turn) {
  const int half = radix / 2, stride = turn / (span * radix), sector = span * stride;
  struct complex_float *const pairs = z + points;
  for (int k = 0; k < span; k++) {
    for (int i = k; i < points; i += radix * span) {
      struct complex_float *const x = z + i;
      const struct complex_float first = x[0];
      struct complex_float total = first;
      for (int j = 1; j <= half; j++) {
        const int mirror = radix - j;
        const struct complex_float a = complex_product(x[j * span], root_at(roots, j * k * stride));
        const struct complex_float b =
            complex_product(x[mirror * span], root_at(roots, mirror * k * stride));
        total = complex_sum(total, pairs[2 * j - 2] = complex_sum(a, b));
        pairs[2 * j - 1] = complex_difference(a, b);
      }
      x[0] = total;
      for (int q = 1; q <= half; q++) {
        struct complex_float shared = first, opposed = {0, 0};
        int angle = 0;
        for (const struct complex_float *pair = pairs; pair < pairs + 2 * half; pair += 2) {
          angle += q * sector;
          if (angle >= turn) angle -= turn;
          const struct complex_float w = root_at(roots, angle);
          shared.re += w.re * pair[0].re;
          shared.im += w.re * pair[0].im;
          opposed.re -= w.im * pair[1].im;
          opposed.im += w.im * pair[1].re;
        }
        x[q * span] = complex_sum(shared, opposed);
        x[(radix - q) * span] = complex_difference(shared, opposed);
      }
    }
  }
}
