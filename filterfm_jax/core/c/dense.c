/* A dense layer on a few channels at once, so that each weight is fetched once for all of them. */

/* From 1 to 4. A firmware with one channel sets it to 1, for a smaller work area. */
#ifndef FFM_BATCH
#define FFM_BATCH 4
#endif
#define BATCH FFM_BATCH

#if defined(__GNUC__) && !defined(FFM_VECTOR_BYTES)
#if defined(__AVX512F__)
#define FFM_VECTOR_BYTES 64
#elif defined(__AVX__)
#define FFM_VECTOR_BYTES 32
#elif defined(__SSE2__) || defined(__ARM_NEON) || defined(__wasm_simd128__)
#define FFM_VECTOR_BYTES 16
#endif
#endif

#ifdef FFM_VECTOR_BYTES
typedef float Vector __attribute__((vector_size(FFM_VECTOR_BYTES), aligned(4), may_alias));
#define INLINED __attribute__((always_inline)) inline
#else
typedef float Vector;
#define INLINED inline
#endif
#define LANES ((int)FLOATS(Vector))

/* Two vectors of outputs, from `first` and from `second`, for `rows` channels. */
static INLINED void dense_tile(const Dense *d, const float *x, size_t x_stride, float *y,
                               size_t y_stride, int rows, int first, int second) {
  Vector a[BATCH], b[BATCH];
  for (int r = 0; r < rows; r++)
    a[r] = *(const Vector *)(d->bias + first), b[r] = *(const Vector *)(d->bias + second);
  const float *kernel = d->kernel;
  for (int i = 0; i < d->inputs; i++, kernel += d->outputs) {
    const Vector u = *(const Vector *)(kernel + first), v = *(const Vector *)(kernel + second);
    for (int r = 0; r < rows; r++) {
      const float input = x[(size_t)r * x_stride + (size_t)i];
      a[r] += u * input, b[r] += v * input;
    }
  }
  for (int r = 0; r < rows; r++) {
    *(Vector *)(y + (size_t)r * y_stride + first) = a[r];
    *(Vector *)(y + (size_t)r * y_stride + second) = b[r];
  }
}

/* The last vector overlaps the one before, where the outputs do not fill it. */
static void dense(const Dense *d, const float *x, size_t x_stride, float *y, size_t y_stride,
                  int rows) {
  for (int r = 0; d->outputs < LANES && r < rows; r++)
    for (int j = 0; j < d->outputs; j++) {
      float sum = d->bias[j];
      for (int i = 0; i < d->inputs; i++)
        sum += x[(size_t)r * x_stride + (size_t)i] * d->kernel[i * d->outputs + j];
      y[(size_t)r * y_stride + (size_t)j] = sum;
    }
  for (int j = 0; d->outputs >= LANES && j < d->outputs; j += 2 * LANES) {
    const int first = fewer(j, d->outputs - LANES), second = fewer(j + LANES, d->outputs - LANES);
    if (BATCH >= 4 && rows == 4) dense_tile(d, x, x_stride, y, y_stride, 4, first, second);
    if (BATCH >= 3 && rows == 3) dense_tile(d, x, x_stride, y, y_stride, 3, first, second);
    if (BATCH >= 2 && rows == 2) dense_tile(d, x, x_stride, y, y_stride, 2, first, second);
    if (rows == 1) dense_tile(d, x, x_stride, y, y_stride, 1, first, second);
  }
}
