#include "int4.c"

static int32_t dot_int4(const int16_t *patch, const int8_t *weights, int filter, int count) {
  int32_t sum = 0;
  for (int i = 0; i < count; i++) sum += patch[i] * int4_at(weights, filter * count + i);
  return sum;
}
