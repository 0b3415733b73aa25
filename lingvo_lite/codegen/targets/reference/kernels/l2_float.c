/* Flash: 200 bytes. */
#include <math.h>
#include <stdint.h>

static NOINLINE void l2_float(const float *x, int32_t rows, int32_t count, float *y) {
  for (; rows > 0; rows--, x += count, y += count) {
    float sum = 0;
    for (int32_t i = 0; i < count; i++) sum += x[i] * x[i];
    const float norm = sqrtf(sum);
    for (int32_t i = 0; i < count; i++) y[i] = x[i] / (norm > 1e-6f ? norm : 1e-6f);
  }
}
