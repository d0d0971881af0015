/* See predictors/autoregression.py. */

#define MOST_LAGS 64
#define AUTOREGRESSION_SPAN 1000.f
#define AUTOREGRESSION_PHASE 4
#define LAG_RIDGE 6.f
#define RIDGE_PER_LAG 1.5f
#define OUTSIZED 8.f
#define REPEATED_ROWS 6
#define SHORTEST_PERIOD 3

/* `regressors` holds the latest differences, and then the trend's lead on the last value. */
typedef struct {
  int lags;
  Fit fit;
  float *regressors, *last;
} Autoregression;

static size_t autoregression_floats(int lags) { return fit_floats(lags + 1, 1) + (size_t)lags + 2; }

static Autoregression autoregression_at(float *next, int lags) {
  Autoregression a = {lags, fit_at(&next, lags + 1, 1), NULL, NULL};
  a.regressors = take(&next, (size_t)lags + 1), a.last = next;
  return a;
}

static float autoregression_predict(const Autoregression *a, const Context *c) {
  a->regressors[a->lags] = c->trend - *a->last;
  return c->trend + fit_predict(&a->fit, 0, a->regressors);
}

static float repetition(const Autoregression *a, const Context *c) {
  const float *d = a->regressors;
  const int last = fewer(a->lags, (int)clipped(c->count, 0, MOST_LAGS)) - REPEATED_ROWS;
  float size = 0.01f * c->scale, least = FLT_MAX;
  if (last < SHORTEST_PERIOD) return 0;
  for (int i = 0; i < REPEATED_ROWS; i++) size += fabsf(d[i]);
  SIMD_REDUCING(min : least)
  for (int period = SHORTEST_PERIOD; period <= last; period++) {
    float distance = 0;
    for (int i = 0; i < REPEATED_ROWS; i++) distance += fabsf(d[i] - d[i + period]);
    least = distance < least ? distance : least;
  }
  return -logarithm(clipped(least / size, 0.01f, 1));
}

static void autoregression_update(const Autoregression *a, const Context *c, const Reading *r,
                                  int phase, float *work) {
  const int size = a->lags + 1;
  memcpy(work, a->regressors, (size_t)size * sizeof(float));
  work[size] = r->value - c->trend;
  const float usual = OUTSIZED * greater(c->scale, c->usual_change);
  const float largest = greater(most_of(work, size + 1), -least_of(work, size + 1));
  const float weight = (float)r->fresh / (squared(c->scale) * (1 + squared(largest / usual)));
  add_row(a->fit.moments, size, size + 1, work, weight);
  memcpy(a->regressors + 1, work, (size_t)(a->lags - 1) * sizeof(float));
  a->regressors[0] = r->value - *a->last, *a->last = r->value - r->origin_step;
  if (phase != AUTOREGRESSION_PHASE) return;
  for (int k = 0; k < size; k++) work[k] = LAG_RIDGE + RIDGE_PER_LAG * (float)(k % a->lags);
  fit_solve(&a->fit, AUTOREGRESSION_SPAN, work);
}
