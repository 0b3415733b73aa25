#include <math.h>

static void softmax_float(const float *x, int rows, int count, float beta, float *y) {
  for (int row = 0; row < rows; row++, x += count, y += count) {
    float largest = x[0], sum = 0;
    for (int i = 1; i < count; i++) largest = x[i] > largest ? x[i] : largest;
    for (int i = 0; i < count; i++) sum += y[i] = expf(beta * (x[i] - largest));
    for (int i = 0; i < count; i++) y[i] /= sum;
  }
}
