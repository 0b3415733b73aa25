/* Walks two arrays in step, row by row. Strides count elements, and 0 repeats one. */
struct view {
  int sizes[6], first[6], second[6];
};

static inline int row_count(const struct view *v) {
  return v->sizes[0] * v->sizes[1] * v->sizes[2] * v->sizes[3] * v->sizes[4];
}

static inline int row_offset(const struct view *v, const int *strides, int row) {
  int offset = 0;
  for (int axis = 4; row; row /= v->sizes[axis--]) offset += row % v->sizes[axis] * strides[axis];
  return offset;
}
