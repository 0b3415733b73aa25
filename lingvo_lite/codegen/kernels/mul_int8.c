#include "pairs_int8.c"

static int32_t mul_int8(int32_t a, int32_t b, const struct pair *p) {
  return by_factor(a * b, p, 0);
}
