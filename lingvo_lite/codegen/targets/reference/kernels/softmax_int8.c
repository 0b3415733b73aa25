/* Flash: 400 bytes. */
#include "../../arithmetic/fractions.c"

/* The table has the exponential for each distance from the maximum, and counts 2^-31. */
static NOINLINE void $NAME(
    const int8_t *x, int32_t rows, int32_t count, const int32_t *table, $T *y) {
  const int bits = 8 * (int)sizeof *y;
  const int32_t half = (int32_t)1 << (bits - 1);
  for (; rows > 0; rows--, x += count, y += count) {
    int largest = x[0], shift = 43 - bits;
    uint64_t sum = 0;
    for (int32_t i = 1; i < count; i++) largest = x[i] > largest ? x[i] : largest;
    for (int32_t i = 0; i < count; i++) sum += (uint32_t)shift_down(table[largest - x[i]], 12);
    for (; sum >> 32; sum >>= 1) shift++;
    for (; !(sum >> 31); sum <<= 1) shift--;
    /* The sum is now from 1 to 2. Three steps of Newton's method find its reciprocal. */
    const int32_t half_sum = (int32_t)(sum >> 1);
    int32_t guess = 1515870810 + times(half_sum, -1010580540);
    for (int i = 0; i < 3; i++) guess += 4 * times(guess, 0x20000000 - times(half_sum, guess));
    const int32_t reciprocal = guess < 0x40000000 ? 2 * guess : INT32_MAX;
    for (int32_t i = 0; i < count; i++) {
      const int32_t share = shift_down(times(reciprocal, table[largest - x[i]]), shift) - half;
      y[i] = ($T)(share < half ? share : half - 1);
    }
  }
}
