#include <stdint.h>

/* SSE2 has a fast dot product of 16-bit values, and none of bytes. Compilers use it only if they
   cannot see that the values fit a byte, so there each is combined with a zero that is hidden. */
static inline int16_t widening_zero(void) {
#ifdef __SSE2__
  volatile int16_t zero = 0;
  return zero;
#else
  return 0;
#endif
}
