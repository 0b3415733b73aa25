/* Flash: 40 bytes. */
#include <stddef.h>

static void swap(void *first, void *second, size_t size) {
  for (unsigned char *a = first, *b = second; size > 0; size--, a++, b++) {
    const unsigned char kept = *a;
    *a = *b;
    *b = kept;
  }
}
