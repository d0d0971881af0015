/* Runs the predictors side by side, scores them and blends them. See predictors/bank.py. */
#ifndef FFM_BANK_C
#define FFM_BANK_C

#include "outlier_gate.c"
#include "predictors.c"

typedef struct {
  PREDICTORS(AS_MEMBER)
  float spans[2], worst, fast_share, sharpness, first_sharpness, sharpening;
  float furthest_prediction, furthest, copied, hidden, recent_share;
  int predictions, scored;
  size_t scores;
} Bank;

static inline void bank_set_up(Bank *p, Setup *setup) {
  PREDICTORS(DO_SET_UP)
  p->predictions = p->cross.place;
  setup->prefix = "scoring.";
  READ_ALL(p, spans), READ(p, worst), READ(p, fast_share), READ(p, sharpness);
  READ(p, first_sharpness), READ(p, sharpening);
  p->furthest_prediction = read_number(setup, "FURTHEST_PREDICTION");
  p->hidden = read_number(setup, "HIDDEN_SCORE");
  p->recent_share = read_number(setup, "RECENT_SHARE");
  p->furthest = read_number(setup, "FURTHEST_REGRESSION"), p->copied = read_number(setup, "COPIED");
  lookup(setup, "muted_handicap"); /* No predictor is muted here. */
  demand(setup, p->scored <= MOST_SCORED, "", "has more predictions than the core has room for");
  p->scores = PER_CHANNEL(state, Scores);
}

static inline void bank_name(const Bank *p, Naming *naming) {
  PREDICTORS(DO_NAME)
  naming->prefix = "carry/front_end/bank/";
  name_part(naming, "scores", "float32", p->scores, 3, 2, MOST_SCORED, p->scored, 1,
            naming->channels, (int)FLOATS(Scores));
}

static inline void bank_restart(const Bank *p, const Row *row, int c) {
  Scores *scores = STATES(Scores, p->scores) + c;
  PREDICTORS(DO_RESTART)
  fill(scores->fast, 1, MOST_SCORED), fill(scores->slow, 1, MOST_SCORED);
}

/* Takes the predictors that count rows through one period that had none. */
static inline void bank_skip(const Bank *p, const Row *row){PREDICTORS(DO_SKIP)}

INLINE void blend(const Bank *p, const Scores *scores, Signal *signal, float lateness) {
  const int trends = p->trends.count, steady = p->memory.place;
  const float power =
      least(p->first_sharpness + p->sharpening * signal->context.taken, p->sharpness);
  float weights[MOST_SCORED], *levels = signal->scored, *by_velocity = signal->velocity_weights;
  Partial all = {0}, steady_weights = {0}, steady_levels = {0};
  OVER (i, 0, MOST_SCORED)
    weights[i] = logarithm(scores->slow[i] + p->fast_share * scores->fast[i] + 1e-6f);
  const float best = minimum(weights, steady);
  OVER (i, 0, MOST_SCORED) {
    const float weight = exponential(power * least(best - weights[i], 1)) + 1e-20f;
    OWN(all) += weights[i] = i < p->predictions ? weight : 0;
  }
  OVER (i, 0, MOST_FILTERS) by_velocity[i] = i < trends ? weights[i] : 0;
  const float share = 1 / sum(by_velocity);
  OVER (i, 0, MOST_FILTERS) by_velocity[i] *= share;
  signal->reading.rate = dot(by_velocity, signal->velocities, MOST_FILTERS);
  signal->relative_variance = dot(by_velocity, signal->relative_variances, MOST_FILTERS);

  const float late = signal->reading.rate * lateness;
  const float trend = dot(by_velocity, levels, MOST_FILTERS);
  const float reach =
      p->furthest_prediction * sqrtf(signal->context.spread + signal->context.variance);
  const float lowest = least(trend, signal->context.mean) - reach;
  const float highest = most(trend, signal->context.mean) + reach;
  const int between = signal->sample.slow != 0 && signal->centred.fresh == 0;
  OVER (i, 0, MOST_SCORED) {
    const int counts_rows = (i >= trends) & (i < p->dynamics.place);
    const int extrapolates = (i >= p->lagged.place) & (i < p->predictions);
    levels[i] += counts_rows ? late : 0;
    levels[i] = extrapolates ? clip(levels[i], lowest, highest) : levels[i];
    levels[i] = counts_rows & between ? trend : levels[i];
    OWN(steady_weights) += i < steady ? weights[i] : 0;
    OWN(steady_levels) += i < steady ? weights[i] * levels[i] : 0;
  }
  const float fallback = sum(steady_levels) / sum(steady_weights);
  float beyond = 0;
  if (signal->memory_active == 0) fill(levels + p->memory.place, fallback, MEMORY_PREDICTIONS);
  if (signal->lagged_active == 0) levels[p->lagged.place] = fallback;
  if (signal->plant_active == 0) levels[p->plant.place] = fallback;
  if (signal->dynamics_active == 0) levels[p->dynamics.place] = fallback;
  for (int i = steady; i < p->predictions; i++) beyond += weights[i] * (levels[i] - fallback);
  signal->reading.blend = fallback + beyond / sum(all);

  float regressed = INFINITY;
  for (int i = p->predictions; i < p->stacking.place; i++)
    regressed = least(regressed, scores->fast[i]);
  const float copy_below = p->copied * minimum(scores->fast, p->predictions);
  signal->copied = signal->centred.fresh * flag(regressed < copy_below);
}

static inline void bank_predict(const Bank *p, const Row *row) {
  for (int c = 0; c < row->channels; c++) fill(row->per_channel[c].scored, 0, MOST_SCORED);
  PREDICTORS(DO_PREDICT)
  const float lateness = row->dt - most(rintf(row->dt), 1);
  for (int c = 0; c < row->channels; c++)
    blend(p, STATES(Scores, p->scores) + c, row->per_channel + c, lateness);
}

/* How close the predictors that can vouch for a wild reading came to it. */
INLINE float bank_nearest_miss(const Bank *p, const Signal *signal) {
  float missed = INFINITY;
  for (int i = p->memory.place; i < p->dynamics.place; i++)
    missed = least(missed, fabsf(signal->centred.step - signal->scored[i]));
  return missed;
}

INLINE void score(const Bank *p, Scores *scores, Signal *signal) {
  const Reading *reading = &signal->reading;
  const float precision = 1 / (reading->variance * signal->growth), value = reading->value;
  const float fast = averaging(reading, p->spans[0]);
  const float recent = signal->sample.pace > 1 ? 1 + p->recent_share * reading->taken : INFINITY;
  const float slow = averaging(reading, least(p->spans[1], recent));
  SIMD
  for (int i = 0; i < MOST_SCORED; i++) {
    const float error = least(square(value - signal->scored[i]) * precision, p->worst);
    scores->fast[i] += fast * (error - scores->fast[i]);
    scores->slow[i] += slow * (error - scores->slow[i]);
  }
  signal->scores = *scores;
}

INLINE void bound_regressions(const Bank *p, Signal *signal) {
  const float blend = signal->reading.blend, read = signal->centred.fresh * raw_innovation(signal);
  const float reach = p->furthest * sqrtf(signal->context.variance * signal->growth);
  for (int i = p->predictions; i < p->scored; i++)
    signal->scored[i] =
        clip(signal->scored[i], blend + least(read, 0) - reach, blend + most(read, 0) + reach);
}

INLINE void hide_copies(const Bank *p, Signal *signal) {
  Scores *shown = &signal->scores;
  if (signal->copied == 0) return;
  const float fast = minimum(shown->fast, p->predictions);
  const float slow = minimum(shown->slow, p->predictions);
  for (int i = p->predictions; i < p->stacking.place; i++)
    signal->scored[i] = signal->reading.blend, shown->fast[i] = p->hidden * fast,
    shown->slow[i] = p->hidden * slow;
}

static inline void bank_update(const Bank *p, const Row *row) {
  PREDICTORS(DO_UPDATE)
  for (int c = 0; c < row->channels; c++) {
    Signal *signal = row->per_channel + c;
    bound_regressions(p, signal);
    score(p, STATES(Scores, p->scores) + c, signal);
    hide_copies(p, signal);
    signal->rate = dot(signal->velocity_weights, signal->velocities, MOST_FILTERS);
    signal->acceleration = dot(signal->velocity_weights, signal->accelerations, MOST_FILTERS);
  }
}

/* `phase` is the row of the patch, or zero after its last. */
static inline void bank_refresh(const Bank *p, const Row *row, int phase) { PREDICTORS(DO_REFRESH) }

#endif
