#include "pairs_int8.c"

/* Both move to one finer scale, and the sum to the output's. */
static int32_t add_int8(int32_t a, int32_t b, const struct pair *p) {
  return by_factor(by_factor(a * (1 << 20), p, 0) + by_factor(b * (1 << 20), p, 1), p, 2);
}
