/* Flash: 400 bytes. */
#include <math.h>
#include <stdint.h>

static NOINLINE void $NAME(
    const $T *x, int32_t rows, int32_t count, float scale, $T *y) {
  for (; rows > 0; rows--, x += count, y += count) {
    float largest = x[0], sum = 0;
    for (int32_t i = 1; i < count; i++) largest = x[i] > largest ? x[i] : largest;
    for (int32_t i = 0; i < count; i++) sum += expf(scale * (x[i] - largest));
    const float log_sum = logf(sum);
    for (int32_t i = 0; i < count; i++) {
      const float real = scale * (x[i] - largest) - log_sum;
      y[i] = $RESULT;
    }
  }
}
