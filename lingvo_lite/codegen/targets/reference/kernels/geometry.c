#include <stdint.h>

struct geometry {
  int32_t in_width, in_channels, out_width, out_channels, height, width;
  int32_t stride_down, stride_across, dilation_down, dilation_across, pad_left;
};

/* Returns the input pixel under one tap of a window, or NULL if that lies in the padding. */
static inline const int8_t *pixel_under(const struct geometry *g, const struct band *band,
                                        int32_t out_row, int32_t out_column, int32_t down,
                                        int32_t across) {
  const int32_t row = out_row * g->stride_down + down * g->dilation_down - band->pad_top;
  const int32_t column = out_column * g->stride_across + across * g->dilation_across - g->pad_left;
  if (row < 0 || row >= band->in_rows || column < 0 || column >= g->in_width) return NULL;
  return band->x + (row * g->in_width + column) * g->in_channels;
}
