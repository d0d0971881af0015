/* Learns from the stream how to combine the predictions. See predictors/stacking.py. */
#ifndef FFM_STACKING_C
#define FFM_STACKING_C

#include "cross_channel_regression.c"
#include "least_squares.c"

enum { MOST_MISSES = 8, STACKING_REGRESSIONS = 2 };

typedef struct {
  float misses[MOST_MISSES];
} StackingState;

typedef struct {
  float ridge, relative_ridge, span, furthest;
  int place, misses, predictions, phase;
  Fit fit;
  size_t states, fits, pooled, work;
} Stacking;

static inline int stacking_set_up(Stacking *p, Setup *setup) {
  setup->prefix = "Stacking.";
  READ(p, ridge), READ(p, relative_ridge), READ(p, span), READ(p, furthest);
  p->phase = read_count(setup, "phase", 0, setup->patch - 1);
  p->misses = read_count(setup, "misses", 1, MOST_MISSES);
  p->predictions = p->place - CROSS_REGRESSIONS;
  demand(setup, p->predictions + p->misses < MOST_SCORED, "misses", "leaves too little room");
  fit_set_up(&p->fit, setup, p->predictions + p->misses, 1);
  p->states = PER_CHANNEL(state, StackingState);
  p->fits = reserve(&setup->state, (double)setup->channels * p->fit.size);
  p->pooled = reserve(&setup->state, MOST_SCORED);
  p->work = reserve(&setup->work, p->fit.size);
  return STACKING_REGRESSIONS;
}

static inline void stacking_name(const Stacking *p, Naming *naming) {
  naming->prefix = "carry/front_end/bank/predictors/7/";
  NAME_VALUES(StackingState, p->states, misses, p->misses);
  fit_name(&p->fit, naming, p->fits, naming->channels);
  name_part(naming, "pooled", "float32", p->pooled, 2, 1, 0, p->fit.regressors, 1);
}

INLINE float *stacking_fit(const Stacking *p, const Row *row, int c) {
  return row->state + p->fits + (size_t)c * (size_t)p->fit.size;
}

INLINE void stacking_update(const Stacking *p, const Row *row, int c) {
  StackingState *s = STATES(StackingState, p->states) + c;
  Signal *signal = row->per_channel + c;
  const float blend = signal->reading.blend, miss = signal->reading.value - blend;
  const float unit = sqrtf(signal->context.variance), inverse = 1 / unit;
  float x[MOST_SCORED], *fit = stacking_fit(p, row, c);
  SIMD
  for (int i = 0; i < MOST_SCORED; i++)
    x[i] = i < p->predictions ? within((signal->scored[i] - blend) * inverse, p->furthest) : 0;
  for (int i = p->misses - 1; i >= 0; i--) {
    x[p->predictions + i] = within(s->misses[i] * inverse, p->furthest);
    s->misses[i] = i ? s->misses[i - 1] : miss;
  }
  x[p->fit.regressors] = within(miss * inverse, p->furthest); /* Its weight is zero. */
  signal->scored[p->place] = blend + unit * fit_predict(&p->fit, fit, x, 0);
  signal->scored[p->place + 1] = blend + unit * dot(x, row->state + p->pooled, MOST_SCORED);
  fit_record(&p->fit, fit, x, signal->reading.trusted != 0, row->position);
}

static inline void stacking_solve(const Stacking *p, float *fit, float *work) {
  float ridge[MOST_SCORED];
  for (int i = 0; i < p->fit.regressors; i++)
    ridge[i] = p->ridge + p->relative_ridge * fit_mean_square(&p->fit, fit, i);
  fit_solve(&p->fit, fit, ridge, work);
}

static inline void stacking_refresh(const Stacking *p, const Row *row, int phase) {
  if (phase != p->phase) return;
  float *pooled = row->work + p->work;
  fill(pooled, 0, (size_t)p->fit.size);
  for (int c = 0; c < row->channels; c++) {
    float *fit = stacking_fit(p, row, c);
    fit_fold(&p->fit, fit, p->span);
    stacking_solve(p, fit, row->work);
    add_scaled(pooled, 1, fit, p->fit.pending);
    pooled[p->fit.rows] += fit[p->fit.rows];
  }
  if (row->channels > 1) stacking_solve(p, pooled, row->work);
  copy(row->state + p->pooled, pooled + p->fit.weights, (size_t)p->fit.regressors);
}

INLINE void stacking_restart(const Stacking *p, const Row *row, int c) {
  memset(STATES(StackingState, p->states) + c, 0, sizeof(StackingState));
  fill(stacking_fit(p, row, c), 0, (size_t)p->fit.size);
}

#endif
