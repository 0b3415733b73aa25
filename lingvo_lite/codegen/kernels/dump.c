#include <stdint.h>
#include <stdio.h>

/* Writes real values, channel by channel and a row a line. A scale of 0 stands for floats. */
static void dump(const char *path, const void *x, float scale, int zero_point, int batch,
                 int height, int width, int channels) {
  FILE *file = fopen(path, "w");
  if (!file) {
    perror(path);
    return;
  }
  for (int plane = 0; plane < batch * channels; plane++) {
    for (int place = 0; place < height * width; place++) {
      const int i = (plane / channels * height * width + place) * channels + plane % channels;
      const float value =
          scale > 0 ? scale * (float)(((const int8_t *)x)[i] - zero_point) : ((const float *)x)[i];
      fprintf(file, "%.9g%c", (double)value, (place + 1) % width ? ' ' : '\n');
    }
    fputc('\n', file);
  }
  fclose(file);
}
