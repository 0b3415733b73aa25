#include <stdint.h>

struct extent {
  int32_t first, count;
};

/* Returns the part of a window that lies on an axis of `length` pixels. */
static inline struct extent part_inside(int32_t start, int32_t size, int32_t length) {
  const int32_t first = start < 0 ? 0 : start, stop = start + size > length ? length : start + size;
  const struct extent part = {first, stop - first};
  return part;
}

/* Ties go away from zero. */
static inline int32_t rounded_mean(int32_t sum, int32_t count) {
  return (sum > 0 ? sum + count / 2 : sum - count / 2) / count;
}
