/* Flash: 80 bytes. */
static inline float clamp(float x, float low, float high) {
  return x < low ? low : x > high ? high : x;
}
