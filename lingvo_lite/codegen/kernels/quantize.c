#include <math.h>
#include <stdint.h>

static void quantize(const float *x, int count, float scale, int zero_point, int8_t *y) {
  for (int i = 0; i < count; i++) {
    const float steps = roundf(x[i] / scale) + (float)zero_point;
    y[i] = (int8_t)(steps > 127 ? 127 : steps > -128 ? steps : -128);
  }
}
