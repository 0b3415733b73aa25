#include "pairs_int8.c"

static int32_t prelu_int8(int32_t x, int32_t slope, const struct pair *p) {
  return x >= 0 ? by_factor(x, p, 0) : by_factor(x * slope, p, 1);
}
