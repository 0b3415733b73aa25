/* Flash: 520 bytes. */
#include "../../arithmetic/clip.c"
#include "../../arithmetic/fixed_point.c"

/* The table has 513 points, and x goes from 0 to 65535. */
static int32_t interpolate(const int16_t *table, int32_t x) {
  const int16_t *point = table + (x >> 7);
  return point[0] + ((((int32_t)point[1] - point[0]) * (x & 127) + 64) >> 7);
}

/* One table has exp(x) from -10 to 0, and the other 1 / x from 1 to 2. */
static NOINLINE void softmax_int16(const int16_t *x, int32_t rows, int32_t count,
                                   int32_t multiplier, int shift, const int16_t *exponentials,
                                   const int16_t *reciprocals, int16_t *y) {
  for (; rows > 0; rows--, x += count, y += count) {
    int32_t largest = x[0];
    uint32_t sum = 0;
    int bits = 31;
    for (int32_t i = 1; i < count; i++) largest = x[i] > largest ? x[i] : largest;
    for (int32_t i = 0; i < count; i++) {
      const int32_t place = clip(65535 + rescale(x[i] - largest, multiplier, shift), 0, 65535);
      y[i] = (int16_t)interpolate(exponentials, place);
      sum += (uint32_t)y[i];
    }
    for (; !(sum >> 30); sum <<= 1) bits--;
    const int32_t place = clip((int32_t)((sum + 0x2000) >> 14) - 65536, 0, 65535);
    const int32_t reciprocal = interpolate(reciprocals, place);
    for (int32_t i = 0; i < count; i++)
      y[i] = (int16_t)clip(((y[i] * reciprocal >> (bits - 2)) + 1) >> 1, 0, 32767);
  }
}
