#include "../../arithmetic/fixed_point.c"
#include "../../arithmetic/int4.c"
#include "geometry.c"

/* The weights are [out, height, width, depth]. Each channel has a bias, multiplier and shift. */
static NOINLINE void plain_convolve(const struct geometry *g, const struct band *band,
                                    int32_t depth, int32_t zero_point, const int8_t *weights,
                                    int is_packed, const int32_t *channels,
                                    struct output_range range) {
  const int32_t filters_a_group = g->out_channels / (g->in_channels / depth);
  int8_t *y = band->y;
  for (int32_t pixel = 0; pixel < band->out_rows * g->out_width; pixel++)
    for (int32_t filter = 0; filter < g->out_channels; filter++) {
      const int32_t *channel = channels + 3 * filter;
      uint32_t sum = (uint32_t)channel[0];
      for (int32_t tap = 0; tap < g->height * g->width; tap++) {
        const int8_t *x = pixel_under(g, band, pixel / g->out_width, pixel % g->out_width,
                                      tap / g->width, tap % g->width);
        const int32_t first = (filter * g->height * g->width + tap) * depth;
        if (!x) continue;
        x += filter / filters_a_group * depth;
        for (int32_t c = 0; c < depth; c++) {
          const int32_t weight = is_packed ? int4_at(weights, first + c) : weights[first + c];
          sum += (uint32_t)((x[c] - zero_point) * weight);
        }
      }
      *y++ = saturate(rescale((int32_t)sum, channel[1], (int)channel[2]), range);
    }
}
