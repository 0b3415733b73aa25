/* Flash: 40 bytes. */
#include "logarithm.c"

/* Returns log10(energy + floor) / 4 + 0.5. */
static inline float compressed(float energy, float *means, int band) {
  (void)means, (void)band;
  return logarithm(energy + ENERGY_FLOOR) * 0.10857362f + 0.5f;
}
