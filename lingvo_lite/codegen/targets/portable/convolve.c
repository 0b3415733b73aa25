/* Flash: 400 bytes. */
/* The weights are [out, height, width, depth]. */
static NOINLINE void $NAME(
    const struct band *band, const $WEIGHT *weights, const $BIAS *bias$FACTORS) {
  $T *y = ($T *)band->y;
  for (int32_t row = 0; row < band->out_rows; row++)
    for (int32_t column = 0; column < $OUT_WIDTH; column++) {
      const $WEIGHT *w = weights;
      for (int32_t f = 0; f < $OUT_CHANNELS; f++) {
        const $T *group = (const $T *)band->x + f / $FILTERS * $DEPTH;
        $SUM sum = 0;
        for (int32_t down = 0; down < $SIZE0; down++)
          for (int32_t across = 0; across < $SIZE1; across++, w += $DEPTH) {
            /* A place before the image wraps around, and so lies behind it. */
            const uint32_t i = (uint32_t)(row * $STRIDES0 + down * $DILATION0 - band->pad_top);
            const uint32_t j = (uint32_t)(column * $STRIDES1 + across * $DILATION1 - $PAD_LEFT);
            if (i % $SPACING0 || i / $SPACING0 >= (uint32_t)band->in_rows) continue;
            if (j % $SPACING1 || j / $SPACING1 >= $IN_WIDTH) continue;
            const $T *x = group + (i / $SPACING0 * $IN_WIDTH + j / $SPACING1) * $IN_CHANNELS;
            for (int32_t c = 0; c < $DEPTH; c += $UNROLLED) {
              sum += (($SUM)x[c] - $ZERO_POINT) * w[c];
              if ($UNROLLED > 1) sum += (($SUM)x[c + 1] - $ZERO_POINT) * w[c + 1];
            }
          }
        *y++ = $RESULT;
      }
    }
}
