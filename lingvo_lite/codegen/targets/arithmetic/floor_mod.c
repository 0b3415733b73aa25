/* Flash: 100 bytes. */
#include <math.h>

/* The result has the sign of b. */
static inline float floor_mod(float a, float b) {
  const float rest = fmodf(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}
