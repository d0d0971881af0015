/* A dense layer on a few channels at once, so that each weight is fetched once for all of them. */

/* From 1 to 6. A firmware with one channel sets it to 1, for a smaller work area. */
#ifndef FFM_BATCH
#define FFM_BATCH 6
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

#define MOST_VECTORS 4 /* Few channels take more at once, so that no sum waits for another. */

/* All the outputs of `rows` channels, a few vectors at a time. Where the outputs do not fill the
 * last vectors, those overlap the ones before. */
static INLINED void dense_tiles(const Dense *d, const float *x, size_t x_stride, float *y,
                                size_t y_stride, int rows) {
  const int vectors = rows > 2 ? 2 : MOST_VECTORS;
  for (int j = 0; j < d->outputs; j += vectors * LANES) {
    Vector sums[MOST_VECTORS][BATCH];
    int first[MOST_VECTORS];
    for (int v = 0; v < vectors; v++) {
      first[v] = fewer(j + v * LANES, d->outputs - LANES);
      for (int r = 0; r < rows; r++) sums[v][r] = *(const Vector *)(d->bias + first[v]);
    }
    const float *kernel = d->kernel;
    for (int i = 0; i < d->inputs; i++, kernel += d->outputs) {
      Vector weights[MOST_VECTORS];
      for (int v = 0; v < vectors; v++) weights[v] = *(const Vector *)(kernel + first[v]);
      for (int r = 0; r < rows; r++) {
        const float input = x[(size_t)r * x_stride + (size_t)i];
        for (int v = 0; v < vectors; v++) sums[v][r] += weights[v] * input;
      }
    }
    for (int v = 0; v < vectors; v++)
      for (int r = 0; r < rows; r++) *(Vector *)(y + (size_t)r * y_stride + first[v]) = sums[v][r];
  }
}

/* For too few outputs to fill a vector. Its spare lanes read on into the kernel's next rows. */
static void dense_narrow(const Dense *d, const float *x, float *y) {
  const int whole = d->inputs - (LANES - 1) / d->outputs;
  Vector sums = {0};
  for (int i = 0; i < whole; i++) sums += *(const Vector *)(d->kernel + i * d->outputs) * x[i];
  for (int j = 0; j < d->outputs; j++) {
    y[j] = d->bias[j] + ((const float *)&sums)[j];
    for (int i = whole > 0 ? whole : 0; i < d->inputs; i++)
      y[j] += x[i] * d->kernel[i * d->outputs + j];
  }
}

static void dense(const Dense *d, const float *x, size_t x_stride, float *y, size_t y_stride,
                  int rows) {
  if (d->outputs < LANES) {
    for (size_t r = 0; r < (size_t)rows; r++) dense_narrow(d, x + r * x_stride, y + r * y_stride);
    return;
  }
  if (BATCH >= 6 && rows == 6) dense_tiles(d, x, x_stride, y, y_stride, 6);
  if (BATCH >= 5 && rows == 5) dense_tiles(d, x, x_stride, y, y_stride, 5);
  if (BATCH >= 4 && rows == 4) dense_tiles(d, x, x_stride, y, y_stride, 4);
  if (BATCH >= 3 && rows == 3) dense_tiles(d, x, x_stride, y, y_stride, 3);
  if (BATCH >= 2 && rows == 2) dense_tiles(d, x, x_stride, y, y_stride, 2);
  if (rows == 1) dense_tiles(d, x, x_stride, y, y_stride, 1);
}
