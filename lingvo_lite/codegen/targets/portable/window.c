#include <stdint.h>

struct extent {
  int32_t first, count;
};

/* Returns the taps of a window from the first that meets a pixel to the last before the end. The
   taps are `dilation` apart, and the `length` pixels `spacing`. */
static inline struct extent taps_inside(int32_t start, int32_t size, int32_t dilation,
                                        int32_t spacing, int32_t length) {
  struct extent taps = {0, size};
  for (; taps.count > 0 && (start < 0 || start % spacing); taps.first++, taps.count--)
    start += dilation;
  while (taps.count > 0 && start + (taps.count - 1) * dilation >= length * spacing) taps.count--;
  return taps;
}

/* Ties go away from zero. */
static inline int32_t rounded_mean(int32_t sum, int32_t count) {
  return (sum > 0 ? sum + count / 2 : sum - count / 2) / count;
}
