/* Flash: 520 bytes. */
#include "window.c"

/* The weights are [out, height, width, depth]. */
static NOINLINE void $NAME(
    const struct band *band, const $WEIGHT *weights, const $BIAS *bias$FACTORS) {
  $T *y = ($T *)band->y;
  for (int32_t pixel = 0; pixel < band->out_rows * $OUT_WIDTH; pixel++) {
    const int32_t top = pixel / $OUT_WIDTH * $STRIDES0 - band->pad_top;
    const int32_t left = pixel % $OUT_WIDTH * $STRIDES1 - $PAD_LEFT;
    const struct extent down = taps_inside(top, $SIZE0, $DILATION0, $SPACING0, band->in_rows);
    const struct extent across = taps_inside(left, $SIZE1, $DILATION1, $SPACING1, $IN_WIDTH);
    const int32_t row = (top + down.first * $DILATION0) / $SPACING0;
    const int32_t corner = row * $IN_WIDTH + (left + across.first * $DILATION1) / $SPACING1;
    for (int32_t f = 0; f < $OUT_CHANNELS; f++) {
      $SUM sum = 0;
      for (int32_t i = 0; i * $SPACING0 < down.count; i++)
        for (int32_t j = 0; j * $SPACING1 < across.count; j++) {
          const int32_t under = corner + i * $DILATION0 * $IN_WIDTH + j * $DILATION1;
          const int32_t line = f * $SIZE0 + down.first + i * $SPACING0;
          const $T *x = (const $T *)band->x + under * $IN_CHANNELS + f / $FILTERS * $DEPTH;
          const $WEIGHT *w = weights + (line * $SIZE1 + across.first + j * $SPACING1) * $DEPTH;
          for (int32_t c = 0; c < $DEPTH; c += $UNROLLED) {
            sum += (($SUM)x[c] - $ZERO_POINT) * w[c];
            if ($UNROLLED > 1) sum += (($SUM)x[c + 1] - $ZERO_POINT) * w[c + 1];
          }
        }
      *y++ = $RESULT;
    }
  }
}
