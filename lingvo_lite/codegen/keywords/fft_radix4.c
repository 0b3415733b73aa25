/* Flash: 340 bytes. */
#include "complex.c"

/* Joins every four transforms of `span` points. `span` times `stride` roots are a quarter turn. */
static NOINLINE void fft_radix4(struct complex_float *z, int points, int span, const float *roots,
                                int stride) {
  for (int k = 0; k < span; k++) {
    const struct complex_float w1 = root_at(roots, k * stride);
    const struct complex_float w2 = complex_product(w1, w1), w3 = complex_product(w2, w1);
    for (int i = k; i < points; i += 4 * span) {
      struct complex_float *const p0 = z + i, *const p1 = p0 + span;
      struct complex_float *const p2 = p1 + span, *const p3 = p2 + span;
      const struct complex_float a = *p0, b = complex_product(*p1, w1);
      const struct complex_float c = complex_product(*p2, w2), d = complex_product(*p3, w3);
      const struct complex_float even = complex_sum(a, c), odd = complex_sum(b, d);
      const struct complex_float rest = complex_difference(a, c);
      const struct complex_float turned = {b.im - d.im, d.re - b.re};
      *p0 = complex_sum(even, odd);
      *p1 = complex_sum(rest, turned);
      *p2 = complex_difference(even, odd);
      *p3 = complex_difference(rest, turned);
    }
  }
}
