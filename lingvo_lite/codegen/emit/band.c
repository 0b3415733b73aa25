/* Flash: 200 bytes. */
#include <stdint.h>

/* Some output rows of a layer, and the input rows that they read. The window of output row i
   starts at row i * stride - pad_top of x. Rows before 0, or from in_rows on, are padding. A kernel
   casts the pointers to the element type of its layer. */
struct band {
  const int8_t *x, *other; /* `other` is the second input of an addition. */
  int8_t *y;
  void *scratch;
  int32_t first_row, pad_top, in_rows, out_rows;
};

/* One band, as offsets in bytes into the layer's buffers. Before the band is computed, the
   `kept` bytes at `kept_at` move to the start of the output's buffer, to make room behind them. */
struct call {
  call_field layer, x, other, y, kept_at, kept, first_row, pad_top, in_rows, out_rows;
};

static NOINLINE void run_bands(void (*kernel)(const struct band *), const struct call *call,
                               int32_t count, const void *first, const void *second, void *output,
                               void *scratch) {
  const int8_t *x = (const int8_t *)first, *other = (const int8_t *)second;
  int8_t *y = (int8_t *)output;
  for (; count > 0; count--, call++) {
    const struct band band = {x + call->x,     other + call->other, y + call->y,   scratch,
                              call->first_row, call->pad_top,       call->in_rows, call->out_rows};
    if (call->kept) memmove(y, y + call->kept_at, call->kept);
    kernel(&band);
  }
}
