#include "clamp.c"

static void relu_float(const float *x, int count, float slope, float high, float *y) {
  for (int i = 0; i < count; i++) y[i] = x[i] < 0 ? slope * x[i] : clamp(x[i], 0, high);
}
