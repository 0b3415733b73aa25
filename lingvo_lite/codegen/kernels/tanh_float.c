#include <math.h>

static void tanh_float(const float *x, int count, float *y) {
  for (int i = 0; i < count; i++) y[i] = tanhf(x[i]);
}
