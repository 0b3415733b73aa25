/* Flash: 100 bytes. */
#include <stdint.h>

/* For sums of 64 bits. As in TFLite Micro, only the multiplier's upper half counts. */
static inline int32_t rescale_wide(int64_t x, int32_t multiplier, int shift) {
  const int32_t upper = multiplier < 0x7fff0000 ? (multiplier + 0x8000) >> 16 : 0x7fff;
  return (int32_t)(((x * upper >> (14 - shift)) + 1) >> 1);
}
