#include "../arithmetic/fixed_point.c"

/* What turns one filter's sum into a result, which goes to channel `place` of its group. Where
   `is_short` is set, the sum is below 2^28 in magnitude, and the shift is from -21 to -1. */
struct filter {
  int32_t bias, multiplier;
  uint16_t place;
  int8_t shift, is_short;
};

/* Returns x * multiplier / 2^30, rounded down, for x below 2^29 in magnitude. That is one bit more
   than the first step of `rescale` keeps, so one addition and one shift can do both roundings. */
static inline int32_t scale_finely(int32_t x, int32_t multiplier) {
#if defined(__thumb__) && !defined(__thumb2__) /* A 64-bit product would be a library call. */
  const int32_t high = x >> 14, low = x & 0x3fff, upper = multiplier >> 16;
  const int32_t lower = multiplier & 0xffff, fraction = high * lower + (low * lower >> 14);
  return high * upper + (((fraction >> 2) + low * upper) >> 14);
#else
  return (int32_t)((int64_t)(4 * x) * multiplier >> 32);
#endif
}

/* Add this to the result of `scale_finely`, and shift right by right + 1 bits. That rounds ties
   up, and adds `offset`. Ties go away from zero if 2 is first taken from a negative result. */
static inline int32_t rounding_addend(int right, int32_t offset) {
  return 1 + (2 * offset + 1) * (INT32_C(1) << right);
}

/* Returns low + x, within the limits. Clamping x from 0 to 255 is one instruction on Arm. */
static inline int8_t above_low(int32_t x, int32_t low, int32_t high) {
  x = x > high - low ? high - low : x;
  return (int8_t)((x < 0 ? 0 : x) + low);
}
