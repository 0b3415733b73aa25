/* Flash: 160 bytes. */
#include <stdint.h>

/* The table has sigmoid(i / 24) in 65536ths, and x counts 2^-bits of its steps. */
static inline int32_t sigmoid_at(const uint16_t *table, int32_t x, int bits, int32_t top) {
  const int32_t size = x < 0 ? -x : x, index = size >> bits;
  if (index >= 255) return top << bits;
  const int32_t below = table[index], above = table[index + 1];
  return (below << bits) + (size - (index << bits)) * (above - below);
}

/* Here and below, x counts 1 / 12288. */
static inline int32_t sigmoid_int16(const uint16_t *table, int32_t x) {
  const int32_t upper = sigmoid_at(table, x, 9, 65534);
  return (x >= 0 ? upper + 512 : 0x2000000 - upper + 511) >> 10;
}

static inline int32_t tanh_int16(const uint16_t *table, int32_t x) {
  const int32_t upper = sigmoid_at(table, x, 8, 65535) - 0x800000;
  return (x >= 0 ? upper + 128 : 127 - upper) >> 8;
}
