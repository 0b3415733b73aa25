#include "fixed_point.c"
#include "view.c"

/* The zero points of two inputs, and the factors that their op needs. */
struct pair {
  int zero_a, zero_b;
  struct { int32_t multiplier; int shift; } factors[3];
};

static inline int32_t by_factor(int32_t x, const struct pair *p, int index) {
  return rescale(x, p->factors[index].multiplier, p->factors[index].shift);
}

static inline void pairs_int8(const struct view *v,
                              int32_t (*combine)(int32_t, int32_t, const struct pair *),
                              const int8_t *a, const int8_t *b, const struct pair *p,
                              struct output_range range, int8_t *y) {
  for (int row = 0; row < row_count(v); row++) {
    const int8_t *r = a + row_offset(v, v->first, row), *s = b + row_offset(v, v->second, row);
    for (int i = 0; i < v->sizes[5]; i++) {
      const int32_t first = r[i * v->first[5]] - p->zero_a;
      *y++ = saturate(combine(first, s[i * v->second[5]] - p->zero_b, p), range);
    }
  }
}
