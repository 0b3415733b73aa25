#include <stdint.h>

/* Compilers vectorize at -O2 only where a loop needs no remainder, hence the two loops. */
static int32_t dot_int8(const int16_t *patch, const int8_t *weights, int filter, int count) {
  const int8_t *row = weights + filter * count;
  const int whole = count & ~15;
  int32_t sum = 0;
  for (int i = 0; i < whole; i++) sum += patch[i] * (int16_t)row[i];
  for (int i = whole; i < count; i++) sum += patch[i] * row[i];
  return sum;
}
