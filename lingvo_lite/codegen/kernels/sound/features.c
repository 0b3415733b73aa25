/* Flash: 520 bytes. */
#include "sound/complex.c"
#include "sound/logarithm.c"

/* The window is symmetric, so its table holds one half. That also scales samples to -1..1. */
static inline float windowed(const int16_t *samples, int n) {
  return (float)samples[n] * $WINDOW[n < WINDOW_PERIOD - n ? n : WINDOW_PERIOD - n];
}

/* Computes the MEL_BINS features of one frame. `z` is scratch memory. */
static NOINLINE void log_mel(const int16_t *samples, struct complex_float *z, feature *features) {
  /* The samples are loaded in the order that lets each pass of the transform work in place. */
  for (int i = 0; i < FFT_POINTS; i++) {
#if FRAME_LENGTH % 2
    const struct complex_float x = {windowed(samples, $ORDER[i]), 0};
#else
    const int n = 2 * $ORDER[i];
    const struct complex_float x = {windowed(samples, n), windowed(samples, n + 1)};
#endif
    z[i] = x;
  }
$PASSES
  /* A band has weights only from its first bin up to its end. The bins' power is in z[].re. */
  const float *weight = $WEIGHTS;
  for (int band = 0; band < MEL_BINS; band++) {
    const struct complex_float *const end = z + $BANDS[2 * band + 1];
    float power = 0;
    for (const struct complex_float *bin = z + $BANDS[2 * band]; bin < end; bin++)
      power += bin->re * *weight++;
    /* This is log10(power + floor) / 4 + 0.5. */
    features[band] = stored_feature(logarithm(power + POWER_FLOOR) * 0.10857362f + 0.5f);
  }
}
