#include <stdint.h>
#include <stdio.h>

/* Writes real values, channel by channel and a row a line. `type` is NumPy's letter for x. */
static void dump(const char *path, const void *x, char type, float scale, int32_t zero_point,
                 int32_t batch, int32_t height, int32_t width, int32_t channels) {
  FILE *file = fopen(path, "w");
  if (!file) {
    perror(path);
    return;
  }
  for (int32_t plane = 0; plane < batch * channels; plane++) {
    for (int32_t place = 0; place < height * width; place++) {
      const int32_t i = (plane / channels * height * width + place) * channels + plane % channels;
      const float stored = type == 'f'   ? ((const float *)x)[i]
                           : type == 'i' ? (float)((const int32_t *)x)[i]
                           : type == 'h' ? ((const int16_t *)x)[i]
                           : type == 'b' ? ((const int8_t *)x)[i]
                                         : ((const uint8_t *)x)[i];
      const float value = scale * (stored - (float)zero_point);
      fprintf(file, "%.9g%c", (double)value, (place + 1) % width ? ' ' : '\n');
    }
    fputc('\n', file);
  }
  fclose(file);
}
