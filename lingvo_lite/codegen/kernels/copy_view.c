#include <string.h>
#include "view.c"

/* Slices, joins, pads and transposes. Here the elements are bytes, and a row has no gaps. */
static void copy_view(const struct view *v, const void *x, void *y) {
  for (int row = 0; row < row_count(v); row++)
    memcpy((char *)y + row_offset(v, v->second, row),
           (const char *)x + row_offset(v, v->first, row), (size_t)v->sizes[5]);
}
