static void fill_float(float value, int count, float *y) {
  for (int i = 0; i < count; i++) y[i] = value;
}
