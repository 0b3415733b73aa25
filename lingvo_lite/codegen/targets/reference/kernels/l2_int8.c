/* Flash: 480 bytes. */
#include "../../arithmetic/clip.c"
#include "../../arithmetic/fixed_point.c"
#include "../../arithmetic/fractions.c"

/* Returns the multiplier that stands for 1 / sqrt(x), by five steps of Newton's method. */
static int32_t inverse_root(int32_t x, int *shift) {
  *shift = 0;
  if (x <= 1) return INT32_MAX;
  for (*shift = -11; x >= 0x20000000; x /= 4) --*shift;
  for (; x < 0x8000000; x *= 4) ++*shift;
  const int32_t half = shift_down(x >> 1, 1);
  int32_t guess = 0x10000000;
  for (int i = 0; i < 5; i++) {
    const int32_t cube = 64 * times(times(guess, guess), guess);
    guess = 8 * (times(0x18000000, guess) - times(half, cube));
  }
  guess = times(guess, 1518500250);
  for (; *shift > 0; --*shift) guess *= 2;
  return guess;
}

static NOINLINE void l2_int8(const int8_t *x, int32_t rows, int32_t count, int32_t zero_point,
                             int8_t *y) {
  for (; rows > 0; rows--, x += count, y += count) {
    int32_t sum = 0;
    int shift;
    for (int32_t i = 0; i < count; i++) sum += (x[i] - zero_point) * (x[i] - zero_point);
    const int32_t multiplier = inverse_root(sum, &shift);
    for (int32_t i = 0; i < count; i++)
      y[i] = (int8_t)clip(rescale(x[i] - zero_point, multiplier, shift + 7), -128, 127);
  }
}
