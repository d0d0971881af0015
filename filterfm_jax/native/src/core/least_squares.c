/* Ridge regression on a stream, solved once per patch. See predictors/least_squares.py. */
#ifndef FFM_LEAST_SQUARES_C
#define FFM_LEAST_SQUARES_C

#include "matrices.c"
#include "setup.c"

/* The shape of one problem. Its floats are the moments, the weights by target, the patch's pending
 * rows, and the count of rows. `columns` and `width` are padded rows of moments and of weights. */
typedef struct {
  int regressors, targets, patch, columns, width, weights, pending, rows, size;
  float jitter;
  size_t work;
} Fit;

static inline void fit_set_up(Fit *f, Setup *setup, int regressors, int targets) {
  f->regressors = regressors, f->targets = targets, f->patch = setup->patch;
  f->columns = padded(regressors + targets), f->width = padded(regressors);
  f->weights = regressors * f->columns;
  f->pending = f->weights + targets * f->width;
  f->rows = f->pending + f->patch * f->columns;
  f->size = f->rows + BLOCK;
  f->jitter = read_number(setup, "JITTER");
  f->work = reserve(&setup->work, (double)(regressors + 1) * f->columns);
}

static inline void fit_name(const Fit *f, const Naming *naming, size_t offset, int problems) {
  const int columns = f->regressors + f->targets;
  name_part(naming, "fit/moments", "float32", offset, 3, problems, f->size, f->regressors,
            f->columns, columns, 1);
  name_part(naming, "fit/weights", "float32", offset + (size_t)f->weights, 3, problems, f->size,
            f->regressors, 1, f->targets, f->width);
  name_part(naming, "fit/pending", "float32", offset + (size_t)f->pending, 3, f->patch, f->columns,
            problems, f->size, columns, 1);
  name_part(naming, "fit/rows", "float32", offset + (size_t)f->rows, 1, problems, f->size);
}

/* `x` is padded with zeros. */
INLINE float fit_predict(const Fit *f, const float *fit, const float *x, int target) {
  return dot(x, fit + f->weights + target * f->width, f->width);
}

/* `x` holds the regressors, the targets and zeros. */
INLINE void fit_record(const Fit *f, float *fit, const float *x, int counted, int position) {
  float *pending = fit + f->pending + position % f->patch * f->columns;
  SIMD
  for (int i = 0; i < f->columns; i++) pending[i] = counted ? x[i] : 0;
  fit[f->rows] += flag(counted);
}

static inline void fit_fold(const Fit *f, float *fit, float span) {
  const float keep = 1 - (float)f->patch / span, *pending = fit + f->pending;
  const Product added = {fit,        fit, pending,    pending,    f->columns,
                         f->columns, 1,   f->columns, f->columns, f->patch};
  SIMD
  for (int i = 0; i < f->weights; i++) fit[i] *= keep;
  multiply(added, f->regressors, f->columns);
  fit[f->rows] *= keep;
}

INLINE float fit_mean_square(const Fit *f, const float *fit, int regressor) {
  return fit[regressor * (f->columns + 1)] / most(fit[f->rows], 1);
}

/* Gaussian elimination on the upper triangle of the matrix, once that has a unit diagonal. */
static inline void fit_solve(const Fit *f, float *fit, const float *ridge, float *work) {
  const int size = f->regressors, columns = f->columns;
  float *scale = work + f->work, *a = scale + columns, *weights = fit + f->weights;
  fill(scale, 1, (size_t)columns);
  for (int i = 0; i < size; i++) scale[i] = (1 + f->jitter) * fit[i * (columns + 1)] + ridge[i];
  SIMD
  for (int i = 0; i < columns; i++) scale[i] = scale[i] > 1e-30f ? 1 / sqrtf(scale[i]) : 0;
  for (int i = 0; i < size; i++) {
    const float own = scale[i];
    OVER (j, i / BLOCK * BLOCK, columns)
      a[i * columns + j] = j == i ? 1 : own * fit[i * columns + j] * scale[j];
  }
  for (int k = 0; k < size; k++) {
    float *pivot = a + k * columns;
    const float inverse = 1 / most(pivot[k], f->jitter / 2);
    for (int j = (k + 1) / VECTOR * VECTOR; j < columns; j += VECTOR) {
      const Vector scaled = inverse * *(const Vector *)(pivot + j);
      const int end = fewer(size, j + VECTOR);
      for (int i = k + 1; i < end; i++) *(Vector *)(a + i * columns + j) -= pivot[i] * scaled;
    }
    pivot[k] = inverse;
  }
  fill(weights, 0, (size_t)(f->targets * f->width));
  for (int k = size - 1; k >= 0; k--) {
    const float *own = a + k * columns;
    const int from = k / BLOCK * BLOCK;
    for (int t = 0; t < f->targets; t++) {
      float *w = weights + t * f->width;
      const float found = (own[size + t] - dot(own + from, w + from, f->width - from)) * own[k];
      OVER (i, from, from + BLOCK)
        w[i] = i == k ? found : w[i]; /* One float would stall the load. */
    }
  }
  for (float *w = weights; w < weights + f->targets * f->width; w += f->width)
    OVER (i, 0, f->width) w[i] = known(w[i] * scale[i]);
}

#endif
