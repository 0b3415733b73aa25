#include <stdint.h>

static inline int32_t clip(int32_t x, int32_t low, int32_t high) {
  return x < low ? low : x > high ? high : x;
}
