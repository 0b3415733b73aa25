/* Flash: 120 bytes. */
#include <stdint.h>

/* Returns the natural logarithm of a positive, normal number. The C library's would cost a
   kilobyte each of flash and RAM, for errors that cannot arise here. */
static inline float logarithm(float x) {
  union { float real; int32_t bits; } mantissa;
  mantissa.real = x;
  /* The bits of the square root of 1/2 put the mantissa between that and the square root of 2. */
  const int32_t exponent = (mantissa.bits + (0x3F800000 - 0x3F3504F3)) / 0x800000 - 127;
  mantissa.bits -= exponent * 0x800000;
  const float s = (mantissa.real - 1) / (mantissa.real + 1), s2 = s * s;
  return (float)exponent * 0.69314718f + s * (2 + s2 * (2.f / 3 + s2 * (2.f / 5 + s2 * (2.f / 7))));
}
