#include "fixed_point.c"

/* What turns one output channel's sum of products into int8. */
struct channel {
  int32_t bias, multiplier, shift;
};

static inline int8_t finish(int32_t sum, const struct channel *c, struct output_range range) {
  const int32_t biased = (int32_t)((uint32_t)sum + (uint32_t)c->bias);
  return saturate(rescale(biased, c->multiplier, c->shift), range);
}
