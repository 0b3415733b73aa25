/* Flash: 220 bytes. */
#include <math.h>

static inline float round_to_even(float x) {
  const float away = roundf(x);
  return away - x == 0.5f || x - away == 0.5f ? 2 * roundf(x / 2) : away;
}
