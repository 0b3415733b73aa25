/* Flash: 130 bytes. */
#include <stdint.h>

/* Writes first - 65536 * second for each tap of two patches. The words of two taps lie side by
   side, and those of the next two `step` words on. An odd patch is filled up with a zero. */
static NOINLINE void pair_pixels(const int8_t *first, const int8_t *second, int32_t taps,
                                 int32_t *words, int32_t step) {
  for (const int8_t *end = first + (taps & ~1); first != end; first += 2, second += 2) {
    words[0] = first[0] - 65536 * second[0];
    words[1] = first[1] - 65536 * second[1];
    words += step;
  }
  if (taps & 1) words[0] = *first - 65536 * *second, words[1] = 0;
}
