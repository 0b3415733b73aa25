#include <stdint.h>

/* Two weights share a byte, the low half first. */
static inline int int4_at(const int8_t *packed, int32_t index) {
  return ((((uint8_t)packed[index >> 1] >> 4 * (index & 1)) & 15) ^ 8) - 8;
}
