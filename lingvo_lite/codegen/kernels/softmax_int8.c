#include <stdint.h>

/* The table has the exponential for each distance from the maximum. The result counts 256ths. */
static void softmax_int8(const int8_t *x, int rows, int count, const int32_t *table, int8_t *y) {
  for (int row = 0; row < rows; row++, x += count, y += count) {
    int largest = x[0];
    int64_t sum = 0;
    for (int i = 1; i < count; i++) largest = x[i] > largest ? x[i] : largest;
    for (int i = 0; i < count; i++) sum += table[largest - x[i]];
    for (int i = 0; i < count; i++) {
      const int64_t share = ((int64_t)table[largest - x[i]] * 256 + sum / 2) / sum;
      y[i] = (int8_t)((share > 255 ? 255 : share) - 128);
    }
  }
}
