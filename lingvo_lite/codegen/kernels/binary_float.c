#include "clamp.c"
#include "view.c"

enum operation { OP_ADD, OP_MUL, OP_PRELU };

static void binary_float(const struct view *v, enum operation operation, const float *a,
                         const float *b, float low, float high, float *y) {
  for (int row = 0; row < row_count(v); row++) {
    const float *p = a + row_offset(v, v->first, row), *q = b + row_offset(v, v->second, row);
    for (int i = 0; i < v->sizes[5]; i++) {
      const float first = p[i * v->first[5]], second = q[i * v->second[5]];
      const int is_kept = operation == OP_PRELU && first >= 0;
      const float product = is_kept ? first : first * second;
      *y++ = clamp(operation == OP_ADD ? first + second : product, low, high);
    }
  }
}
