#include <stdint.h>

static void dequantize(const int8_t *x, int count, float scale, int zero_point, float *y) {
  for (int i = 0; i < count; i++) y[i] = scale * (float)(x[i] - zero_point);
}
