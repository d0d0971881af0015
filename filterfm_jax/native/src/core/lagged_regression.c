/* Every channel regressed on the past of all, and on inputs. See predictors/lagged_regression.py.
 */
#ifndef FFM_LAGGED_REGRESSION_C
#define FFM_LAGGED_REGRESSION_C

#include "least_squares.c"
#include "protocol.c"

enum { MOST_TAPS = 16, MOST_ECHOES = 16, MOST_TOGETHER = 64 };

typedef struct {
  float taps[MOST_TAPS], echoes[MOST_ECHOES];
} LaggedState;

/* With no `problems`, it has no state and no answer. */
typedef struct {
  float rates[MOST_TAPS], input_rates[MOST_TAPS], ridge, input_ridge, span, furthest;
  int place, together, problems, taps, echoes, input_taps, inputs, phase;
  Fit fit;
  size_t states, input_states, fits, work;
} LaggedRegression;

/* The delays start at one row, and grow by the ratio from 1 to 4 that best spans `reach`. */
static inline void set_chain(float *rates, int taps, float reach) {
  double best = INFINITY;
  for (int n = 0; n <= 600; n++) {
    double delays[MOST_TAPS], total = 0;
    for (int i = 0; i < taps; i++) {
      delays[i] = i <= taps / 4 ? 1 : delays[i - 1] * (1 + n / 200.0);
      total += delays[i];
    }
    if (!(fabs(total - reach) < best)) continue;
    best = fabs(total - reach);
    for (int i = 0; i < taps; i++) rates[i] = 1 / (float)delays[i];
  }
}

static inline int lagged_set_up(LaggedRegression *p, Setup *setup) {
  setup->prefix = "LaggedRegression.";
  READ(p, ridge), READ(p, input_ridge), READ(p, span), READ(p, furthest);
  p->phase = read_count(setup, "phase", 0, setup->patch - 1);
  const int most_channels = read_count(setup, "most_channels", 1, MOST_TOGETHER);
  p->inputs = setup->inputs, p->together = setup->channels <= most_channels ? setup->channels : 1;
  p->problems = setup->channels <= most_channels || p->inputs ? setup->channels / p->together : 0;
  p->taps = fewer(read_count(setup, "most_taps", 1, MOST_TAPS),
                  read_count(setup, "shared_taps", most_channels, 1 << 20) / p->together);
  p->echoes = read_count(setup, "echoes", 0, MOST_ECHOES) * (p->inputs > 0);
  p->input_taps = read_count(setup, "input_taps", 1, MOST_TAPS);
  set_chain(p->rates, p->taps, read_number(setup, "reach"));
  set_chain(p->input_rates, p->input_taps, read_number(setup, "input_reach"));
  const int regressors = p->together * (p->taps + p->echoes) + p->inputs * p->input_taps;
  fit_set_up(&p->fit, setup, regressors, p->together);
  p->states = p->problems ? PER_CHANNEL(state, LaggedState) : 0;
  p->input_states = reserve(&setup->state, p->inputs * p->input_taps);
  p->fits = reserve(&setup->state, (double)p->problems * p->fit.size);
  p->work = reserve(&setup->work, p->fit.columns);
  return 1;
}

static inline void lagged_name(const LaggedRegression *p, Naming *naming) {
  if (!p->problems) return;
  naming->prefix = "carry/front_end/bank/predictors/3/";
  NAME_VALUES(LaggedState, p->states, taps, p->taps);
  NAME_VALUES(LaggedState, p->states, echoes, p->echoes);
  name_part(naming, "input_taps", "float32", p->input_states, 3, p->input_taps, p->inputs,
            p->inputs, 1, naming->channels, 0);
  fit_name(&p->fit, naming, p->fits, p->problems);
}

INLINE float *lagged_fit(const LaggedRegression *p, const Row *row, int problem) {
  return row->state + p->fits + (size_t)problem * (size_t)p->fit.size;
}

INLINE void chain(float *taps, int count, int stride, const float *rates, float newest) {
  for (int i = 0; i < count; i++) {
    const float old = taps[i * stride];
    taps[i * stride] += rates[i] * (newest - old);
    newest = old;
  }
}

static inline float *lagged_regressors(const LaggedRegression *p, const Row *row, int problem) {
  const LaggedState *s = STATES(LaggedState, p->states) + problem * p->together;
  float *x = row->work + p->work, *to = x;
  for (int c = 0; c < p->together; c++, to += p->taps + p->echoes) {
    copy(to, s[c].taps, (size_t)p->taps);
    copy(to + p->taps, s[c].echoes, (size_t)p->echoes);
  }
  copy(to, row->state + p->input_states, (size_t)(p->inputs * p->input_taps));
  fill(x + p->fit.regressors, 0, (size_t)(p->fit.columns - p->fit.regressors));
  return x;
}

/* Fills each signal's level, its bounded guess, and whether it is active. */
static inline void lagged_predict(const LaggedRegression *p, const Row *row) {
  for (int c = 0; c < row->channels; c++) row->per_channel[c].lagged_active = 0;
  for (int k = 0; k < p->inputs; k++)
    chain(row->state + p->input_states + k, p->input_taps, p->inputs, p->input_rates,
          row->inputs[k]);
  for (int problem = 0; problem < p->problems; problem++) {
    const float *x = lagged_regressors(p, row, problem);
    for (int c = 0; c < p->together; c++) {
      Signal *signal = row->per_channel + problem * p->together + c;
      const Context *context = &signal->context;
      const float guess = fit_predict(&p->fit, lagged_fit(p, row, problem), x, c);
      signal->scored[p->place] = context->baseline + guess;
      signal->lagged_guess =
          within(guess, p->furthest * sqrtf(context->spread + context->variance));
      signal->lagged_active = flag(context->taken > 2 * (float)p->fit.patch);
    }
  }
}

INLINE void lagged_shift(const LaggedRegression *p, const Row *row, int c, float value) {
  LaggedState *s = STATES(LaggedState, p->states) + c;
  chain(s->taps, p->taps, 1, p->rates, value);
  for (int i = p->echoes - 1; i >= 0; i--)
    s->echoes[i] = i ? s->echoes[i - 1] : row->per_channel[c].lagged_guess;
}

static inline void lagged_skip(const LaggedRegression *p, const Row *row) {
  lagged_predict(p, row);
  for (int c = 0; c < p->problems * p->together; c++)
    lagged_shift(p, row, c, row->per_channel[c].lagged_guess);
}

static inline void lagged_update(const LaggedRegression *p, const Row *row) {
  for (int problem = 0; problem < p->problems; problem++) {
    float *x = lagged_regressors(p, row, problem), *targets = x + p->fit.regressors;
    int counted = 0;
    for (int c = 0; c < p->together; c++) {
      const Signal *signal = row->per_channel + problem * p->together + c;
      const int fresh = signal->reading.fresh != 0;
      targets[c] = fresh ? signal->reading.value - signal->context.baseline : signal->lagged_guess;
      counted |= fresh;
      lagged_shift(p, row, problem * p->together + c, targets[c]);
    }
    fit_record(&p->fit, lagged_fit(p, row, problem), x, counted, row->position);
  }
}

static inline void lagged_refresh(const LaggedRegression *p, const Row *row, int phase) {
  if (phase != p->phase) return;
  const int own = p->taps + p->echoes;
  float *ridge = row->work + p->work;
  for (int problem = 0; problem < p->problems; problem++) {
    float *fit = lagged_fit(p, row, problem), share = 0;
    fit_fold(&p->fit, fit, p->span);
    for (int c = 0; c < p->together; c++) {
      const Context *context = &row->per_channel[problem * p->together + c].context;
      fill(ridge + c * own, p->ridge * context->steady_variance, (size_t)own);
      share += context->steady_variance / (context->spread + context->steady_variance);
    }
    for (int first = p->together * own, i = first; i < p->fit.regressors; i++) {
      const float newest = fit_mean_square(&p->fit, fit, first + (i - first) % p->inputs);
      const float size = fit_mean_square(&p->fit, fit, i) + newest;
      ridge[i] = p->input_ridge * share / (float)p->together * size;
    }
    fit_solve(&p->fit, fit, ridge, row->work);
  }
}

static inline void lagged_restart(const LaggedRegression *p, const Row *row, int c) {
  if (!p->problems) return;
  LaggedState *s = STATES(LaggedState, p->states) + c;
  int moved = 0;
  for (int i = 0; i < p->taps; i++) moved |= s->taps[i] != 0;
  if (moved) fill(lagged_fit(p, row, c / p->together), 0, (size_t)p->fit.size);
  memset(s, 0, sizeof *s);
}

#endif
