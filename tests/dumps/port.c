/* A port as one writes it by hand: convolution, scale and leaky ReLU, on CHW text files. */
#include <stdio.h>
#include <stdlib.h>

enum { IN = 8, OUT = 16, H = 55, W = 97, K = 3, OH = H - K + 1, OW = W - K + 1 };

static float x[IN * H * W], kernel[OUT * IN * K * K], bias[OUT], gain[OUT], offset[OUT];
static float y[OUT * OH * OW];

static void load(const char *name, float *values, int count) {
  FILE *file = fopen(name, "r");
  for (int i = 0; i < count; i++)
    if (!file || fscanf(file, "%f", values + i) != 1) exit(1);
  fclose(file);
}

static void save(const char *name) {
  FILE *file = fopen(name, "w");
  for (int i = 0; i < OUT * OH * OW; i++) {
#ifdef HWC
    fprintf(file, "%f\n", y[i % OUT * OH * OW + i / OUT]);
#else
    fprintf(file, "%f%s", y[i], (i + 1) % (OH * OW) ? (i + 1) % OW ? " " : "\n" : "\n\n");
#endif
  }
  fclose(file);
}

static float convolve(int filter, int row, int column) {
  float sum = bias[filter];
#ifdef BUG
  if (filter == 5 && row == OH - 1) row--;
#endif
  for (int c = 0; c < IN; c++)
    for (int i = 0; i < K; i++)
      for (int j = 0; j < K; j++)
        sum += kernel[((filter * IN + c) * K + i) * K + j] * x[(c * H + row + i) * W + column + j];
  return sum;
}

int main(void) {
  load("x.txt", x, IN * H * W);
  load("y.weights.txt", kernel, OUT * IN * K * K);
  load("y.bias.txt", bias, OUT);
  load("scale.weights.txt", gain, OUT);
  load("scale.bias.txt", offset, OUT);
  for (int i = 0; i < OUT * OH * OW; i++) y[i] = convolve(i / (OH * OW), i / OW % OH, i % OW);
  save("y.txt");
  for (int i = 0; i < OUT * OH * OW; i++) y[i] = y[i] * gain[i / (OH * OW)] + offset[i / (OH * OW)];
  save("scale.txt");
  for (int i = 0; i < OUT * OH * OW; i++) y[i] = y[i] > 0 ? y[i] : 0.1f * y[i];
  save("leaky.txt");
  return 0;
}
