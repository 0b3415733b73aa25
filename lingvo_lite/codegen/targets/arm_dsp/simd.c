#include <stdint.h>

#define DSP_INLINE static inline __attribute__((always_inline))

/* Four bytes at any address. */
typedef uint32_t unaligned_word __attribute__((aligned(1), may_alias));

/* Returns the greater of each of the four pairs of signed bytes. */
DSP_INLINE uint32_t max_of_bytes(uint32_t a, uint32_t b) {
  uint32_t result;
  __asm__("ssub8 %0, %1, %2\n  sel %0, %1, %2" : "=&r"(result) : "r"(a), "r"(b) : "cc");
  return result;
}

DSP_INLINE uint32_t min_of_bytes(uint32_t a, uint32_t b) {
  uint32_t result;
  __asm__("ssub8 %0, %1, %2\n  sel %0, %2, %1" : "=&r"(result) : "r"(a), "r"(b) : "cc");
  return result;
}

/* Adds signed bytes 0 and 2 to the halves of `even`, and bytes 1 and 3 to those of `odd`. */
DSP_INLINE void add_bytes(uint32_t *even, uint32_t *odd, uint32_t bytes) {
  __asm__("sxtab16 %0, %1, %2" : "=r"(*even) : "r"(*even), "r"(bytes));
  __asm__("sxtab16 %0, %1, %2, ror #8" : "=r"(*odd) : "r"(*odd), "r"(bytes));
}

/* Ties go away from zero. A negative sum gets half the count with its bits flipped, plus one. */
DSP_INLINE int8_t mean_byte(int32_t sum, int32_t count) {
  const int32_t sign = sum >> 31;
  return (int8_t)((sum + ((count >> 1) ^ sign) - sign) / count);
}

/* Divides the sum in each half by 2^shift, as `mean_byte` does. Returns bytes 0 and 2. */
DSP_INLINE uint32_t shifted_means(uint32_t sums, int shift) {
  const uint32_t halves = (0x10001u << (shift - 1)) - (sums >> 15 & 0x10001u);
  __asm__("sadd16 %0, %1, %2" : "=r"(sums) : "r"(sums), "r"(halves) : "cc");
  return sums >> shift & 0xff00ffu;
}
