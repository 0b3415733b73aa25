#include "../../arithmetic/fixed_point.c"
#include "geometry.c"

static NOINLINE void plain_pool(const struct geometry *g, const struct band *band, int is_max,
                                struct output_range range) {
  int8_t *y = band->y;
  for (int32_t pixel = 0; pixel < band->out_rows * g->out_width; pixel++)
    for (int32_t c = 0; c < g->out_channels; c++) {
      int32_t sum = 0, count = 0, result = -128;
      for (int32_t tap = 0; tap < g->height * g->width; tap++) {
        const int8_t *x = pixel_under(g, band, pixel / g->out_width, pixel % g->out_width,
                                      tap / g->width, tap % g->width);
        if (!x) continue;
        if (x[c] > result) result = x[c];
        sum += x[c];
        count++;
      }
      if (!is_max && count) result = (sum > 0 ? sum + count / 2 : sum - count / 2) / count;
      *y++ = saturate(result - range.zero_point, range);
    }
}
