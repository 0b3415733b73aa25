#include <stdint.h>

/* Any function of one int8 value is a table. */
static void look_up(const int8_t *x, int count, const int8_t *table, int8_t *y) {
  for (int i = 0; i < count; i++) y[i] = table[x[i] + 128];
}
