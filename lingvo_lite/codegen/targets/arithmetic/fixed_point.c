/* Flash: 120 bytes. */
#include <stdint.h>

/* Returns x * multiplier * 2^(shift - 31), rounded twice, as TFLite Micro does. */
static inline int32_t rescale(int32_t x, int32_t multiplier, int shift) {
  const int left = shift > 0 ? shift : 0, right = left - shift;
  const int64_t product = (int64_t)(int32_t)((uint32_t)x << left) * multiplier;
  const int32_t high = (int32_t)((product + (INT32_C(1) << 30)) >> 31);
  return right ? (((high - (high < 0)) >> (right - 1)) + 1) >> 1 : high;
}
