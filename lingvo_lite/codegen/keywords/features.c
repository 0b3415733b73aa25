/* Flash: 560 bytes. */
#include "complex.c"

/* Puts sample n where each pass of the transform can then work in place. */
static inline void load_sample(struct complex_float *z, const int16_t *samples, int n, float gain) {
#if FRAME_LENGTH % 2
  const struct complex_float x = {(float)samples[n] * gain, 0};
  z[$PLACES[n]] = x;
#else
  ((float *)z)[2 * $PLACES[n >> 1] + (n & 1)] = (float)samples[n] * gain;
#endif
}

/* Computes the MEL_BINS features of one frame. `z` is scratch memory, and PCEN keeps the running
   mean of each band in `means`. */
static NOINLINE void mel_features(const int16_t *samples, struct complex_float *z, float *means,
                                  feature *features) {
#ifdef HAS_HELIUM_FEATURES
  helium_features(samples, (float *)z, means, features);
  return;
#endif
  /* Twice the Hann window is 1 - cosine. Each cosine of a quarter turn serves four samples. */
  for (int n = 0; n <= WINDOW_PERIOD / 4; n++) {
    const float cosine = root_at($ROOTS, n).re;
    load_sample(z, samples, n, 1 - cosine);
    load_sample(z, samples, WINDOW_PERIOD / 2 - n, 1 + cosine);
    load_sample(z, samples, WINDOW_PERIOD / 2 + n, 1 + cosine);
    if (WINDOW_PERIOD - n < FRAME_LENGTH) load_sample(z, samples, WINDOW_PERIOD - n, 1 - cosine);
  }
$PASSES
  /* Each bin's power is now in z[].re. An even band has a share of it, and an odd one the rest. */
  for (int band = 0; band < MEL_BINS; band++) {
    const float is_odd = (float)(band & 1);
    float power = 0;
    for (unsigned bin = $BANDS[2 * band]; bin < $BANDS[2 * band + 1]; bin++)
      power += z[bin].re * fabsf(is_odd - $SHARES[bin]);
    features[band] = stored_feature(compressed(power * POWER_SCALE, means, band));
  }
}
