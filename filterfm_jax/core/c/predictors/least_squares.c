/* See predictors/least_squares.py. */

#define JITTER 1e-5f

/* `moments` is [regressors][regressors + targets], and `weights` is [targets][regressors]. */
typedef struct {
  int regressors, targets;
  float *moments, *weights;
} Fit;

static size_t fit_floats(int regressors, int targets) {
  return (size_t)regressors * (size_t)(regressors + 2 * targets);
}

static size_t fit_work_floats(int regressors, int targets) {
  return (size_t)regressors * (size_t)(regressors + targets + 2);
}

static Fit fit_at(float **next, int regressors, int targets) {
  Fit fit = {regressors, targets, NULL, NULL};
  fit.moments = take(next, (size_t)(regressors * (regressors + targets)));
  fit.weights = take(next, (size_t)(regressors * targets));
  return fit;
}

static float fit_predict(const Fit *fit, int target, const float *regressors) {
  return dot(fit->weights + target * fit->regressors, regressors, fit->regressors);
}

/* `row` has the regressors and then the targets. */
static void add_row(float *moments, int rows, int columns, const float *row, float weight) {
  for (int i = 0; weight > 0 && i < rows; i++)
    add_scaled(moments + i * columns, row, weight * row[i], columns);
}

static void forget(float *moments, int count, float span) {
  SIMD
  for (int i = 0; i < count; i++) moments[i] *= 1 - PATCH / span;
}

/* Copies the moments with a unit diagonal into rows of `stride`, and gives each one's factor. */
static void equilibrate(const float *moments, int size, int columns, const float *ridge, float *to,
                        int stride, float *factors) {
  for (int i = 0; i < size; i++) {
    const float diagonal = (1 + JITTER) * moments[i * columns + i] + ridge[i];
    factors[i] = diagonal > 1e-30f ? 1 / sqrtf(diagonal) : 0;
  }
  for (int i = 0; i < size; i++) {
    SIMD
    for (int j = 0; j < size; j++)
      to[i * stride + j] = moments[i * columns + j] * factors[i] * factors[j];
    for (int j = size; j < columns; j++) to[i * stride + j] = moments[i * columns + j] * factors[i];
    to[i * stride + i] = 1;
  }
}

/* Gauss-Jordan elimination. Only the columns after the first `size` are of use afterwards. */
static void eliminate(float *system, int size, int columns) {
  for (int k = 0; k < size; k++) {
    float *pivot = system + k * columns;
    const float inverse = 1 / greater(pivot[k], JITTER / 2);
    const int first =
        k / 16 * 16; /* The same in many passes, so that loads match earlier stores. */
    SIMD
    for (int j = first; j < columns; j++) pivot[j] *= inverse;
    for (int i = 0; i < size; i++)
      if (i != k)
        add_scaled(system + i * columns + first, pivot + first, -system[i * columns + k],
                   columns - first);
  }
}

/* The ridge is at the start of `work`. */
static void fit_solve(const Fit *fit, float span, float *work) {
  const int size = fit->regressors, columns = size + fit->targets;
  const float *ridge = take(&work, (size_t)size);
  float *factors = take(&work, (size_t)size);
  equilibrate(fit->moments, size, columns, ridge, work, columns, factors);
  eliminate(work, size, columns);
  for (int m = 0; m < fit->targets; m++)
    for (int i = 0; i < size; i++)
      fit->weights[m * size + i] = known(factors[i] * work[i * columns + size + m]);
  forget(fit->moments, size * columns, span);
}
