/* Flash: 60 bytes. */
#include <stdint.h>

/* Multiplies two numbers that count 2^-31. */
static inline int32_t times(int32_t a, int32_t b) {
  return (int32_t)(((int64_t)a * b + 0x40000000) >> 31);
}

/* Divides a number that is not negative by 2^shift, to the nearest. */
static inline int32_t shift_down(int32_t x, int shift) {
  return shift > 31 ? 0 : ((x >> (shift - 1)) + 1) >> 1;
}
