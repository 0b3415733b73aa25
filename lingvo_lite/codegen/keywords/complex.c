struct complex_float {
  float re, im;
};

static inline struct complex_float complex_sum(struct complex_float a, struct complex_float b) {
  const struct complex_float y = {a.re + b.re, a.im + b.im};
  return y;
}

static inline struct complex_float complex_difference(struct complex_float a,
                                                      struct complex_float b) {
  const struct complex_float y = {a.re - b.re, a.im - b.im};
  return y;
}

static inline struct complex_float complex_product(struct complex_float a, struct complex_float b) {
  const struct complex_float y = {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
  return y;
}

static inline float power_of(struct complex_float a) { return a.re * a.re + a.im * a.im; }

/* Returns entry k of a table of roots of unity, which holds real and imaginary parts in turn. */
static inline struct complex_float root_at(const float *roots, int k) {
  const struct complex_float y = {roots[2 * k], roots[2 * k + 1]};
  return y;
}
