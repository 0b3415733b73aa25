#include "int4.c"

static void unpack_int4(const int8_t *packed, int count, int8_t *weights) {
  for (int i = 0; i < count; i++) weights[i] = (int8_t)int4_at(packed, i);
}
