/* Runs the predictors side by side, scores them and blends them. See predictors/bank.py. */
#ifndef FFM_BANK_C
#define FFM_BANK_C

#include "autoregression.c"
#include "cross_channel_regression.c"
#include "lagged_regression.c"
#include "learned_dynamics.c"
#include "learned_plant.c"
#include "long_memory.c"
#include "outlier_gate.c"
#include "stacking.c"
#include "trend_filters.c"

/* The places are those of each predictor's first entry in a signal's `scored`. The ones before the
 * memory's always have an answer. */
typedef struct {
  TrendFilters trends;
  Autoregression autoregression;
  LongMemory memory;
  LaggedRegression lagged;
  LearnedPlant plant;
  LearnedDynamics dynamics;
  CrossChannelRegression cross;
  Stacking stacking;
  float spans[2], worst, fast_share, sharpness, first_sharpness, sharpening;
  float furthest_prediction, furthest, copied, hidden, recent_share;
  int memory_place, lagged_place, plant_place, dynamics_place, predictions, stacking_place, scored;
  size_t scores;
} Bank;

static inline void bank_set_up(Bank *p, Setup *setup) {
  trends_set_up(&p->trends, setup);
  autoregression_set_up(&p->autoregression, setup);
  memory_set_up(&p->memory, setup);
  lagged_set_up(&p->lagged, setup);
  plant_set_up(&p->plant, setup);
  dynamics_set_up(&p->dynamics, setup);
  cross_set_up(&p->cross, setup);
  p->memory_place = p->trends.count + p->autoregression.count;
  p->lagged_place = p->memory_place + MEMORY_PREDICTIONS;
  p->plant_place = p->lagged_place + 1;
  p->dynamics_place = p->plant_place + 1;
  p->predictions = p->dynamics_place + 1;
  p->stacking_place = p->predictions + CROSS_REGRESSIONS;
  p->scored = p->stacking_place + STACKING_REGRESSIONS;
  stacking_set_up(&p->stacking, setup, p->predictions);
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
  trends_name(&p->trends, naming);
  autoregression_name(&p->autoregression, naming);
  memory_name(&p->memory, naming);
  lagged_name(&p->lagged, naming);
  plant_name(&p->plant, naming);
  dynamics_name(&p->dynamics, naming);
  cross_name(&p->cross, naming);
  stacking_name(&p->stacking, naming);
  naming->prefix = "carry/front_end/bank/";
  name_part(naming, "scores", "float32", p->scores, 3, 2, MOST_SCORED, p->scored, 1,
            naming->channels, (int)FLOATS(Scores));
}

static inline void bank_restart(const Bank *p, const Row *row, int c) {
  Scores *scores = STATES(Scores, p->scores) + c;
  STATES(TrendState, p->trends.states)[c] = p->trends.blank;
  memset(STATES(Lattice, p->autoregression.states) + c, 0, sizeof(Lattice));
  memory_restart(&p->memory, row, c);
  lagged_restart(&p->lagged, row, c);
  plant_restart(&p->plant, row, c);
  dynamics_restart(&p->dynamics, row, c);
  cross_restart(&p->cross, row, c);
  stacking_restart(&p->stacking, row, c);
  fill(scores->fast, 1, MOST_SCORED), fill(scores->slow, 1, MOST_SCORED);
}

/* Takes the predictors that count rows through one period that had none. */
static inline void bank_skip(const Bank *p, const Row *row) {
  Lattice *lattices = STATES(Lattice, p->autoregression.states);
  for (int c = 0; c < row->channels; c++)
    autoregression_skip(&p->autoregression, lattices + c, &row->per_channel[c].context);
  memory_skip(&p->memory, row, p->memory_place);
  lagged_skip(&p->lagged, row, p->lagged_place);
  plant_skip(&p->plant, row);
}

INLINE void blend(const Bank *p, const Scores *scores, Signal *signal, float lateness) {
  const int trends = p->trends.count, steady = p->memory_place;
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
    const int counts_rows = (i >= trends) & (i < p->dynamics_place);
    const int extrapolates = (i >= p->lagged_place) & (i < p->predictions);
    levels[i] += counts_rows ? late : 0;
    levels[i] = extrapolates ? clip(levels[i], lowest, highest) : levels[i];
    levels[i] = counts_rows & between ? trend : levels[i];
    OWN(steady_weights) += i < steady ? weights[i] : 0;
    OWN(steady_levels) += i < steady ? weights[i] * levels[i] : 0;
  }
  const float fallback = sum(steady_levels) / sum(steady_weights);
  float beyond = 0;
  if (signal->memory_active == 0) fill(levels + p->memory_place, fallback, MEMORY_PREDICTIONS);
  if (signal->lagged_active == 0) levels[p->lagged_place] = fallback;
  if (signal->plant_active == 0) levels[p->plant_place] = fallback;
  if (signal->dynamics_active == 0) levels[p->dynamics_place] = fallback;
  for (int i = steady; i < p->predictions; i++) beyond += weights[i] * (levels[i] - fallback);
  signal->reading.blend = fallback + beyond / sum(all);

  float regressed = INFINITY;
  for (int i = p->predictions; i < p->stacking_place; i++)
    regressed = least(regressed, scores->fast[i]);
  const float copy_below = p->copied * minimum(scores->fast, p->predictions);
  signal->copied = signal->centred.fresh * flag(regressed < copy_below);
}

static inline void bank_predict(const Bank *p, const Row *row) {
  for (int c = 0; c < row->channels; c++) {
    Signal *signal = row->per_channel + c;
    fill(signal->scored, 0, MOST_SCORED);
    trends_predict(&p->trends, STATES(TrendState, p->trends.states) + c, signal, row->dt);
    autoregression_predict(&p->autoregression, STATES(Lattice, p->autoregression.states) + c,
                           signal, signal->scored + p->trends.count);
    plant_predict(&p->plant, row, c, p->plant_place);
  }
  memory_predict(&p->memory, row, p->memory_place);
  lagged_predict(&p->lagged, row, p->lagged_place);
  dynamics_predict(&p->dynamics, row, p->dynamics_place);
  const float lateness = row->dt - most(rintf(row->dt), 1);
  for (int c = 0; c < row->channels; c++)
    blend(p, STATES(Scores, p->scores) + c, row->per_channel + c, lateness);
}

/* How close the predictors that can vouch for a wild reading came to it. */
INLINE float bank_nearest_miss(const Bank *p, const Signal *signal) {
  float missed = INFINITY;
  for (int i = p->memory_place; i < p->dynamics_place; i++)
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
  for (int i = p->predictions; i < p->stacking_place; i++)
    signal->scored[i] = signal->reading.blend, shown->fast[i] = p->hidden * fast,
    shown->slow[i] = p->hidden * slow;
}

static inline void bank_update(const Bank *p, const Row *row) {
  lagged_update(&p->lagged, row);
  dynamics_update(&p->dynamics, row);
  cross_update(&p->cross, row, p->predictions);
  for (int c = 0; c < row->channels; c++) {
    Signal *signal = row->per_channel + c;
    trends_update(&p->trends, STATES(TrendState, p->trends.states) + c, signal);
    autoregression_update(&p->autoregression, STATES(Lattice, p->autoregression.states) + c,
                          signal);
    memory_update(&p->memory, row, c);
    plant_update(&p->plant, row, c);
    stacking_update(&p->stacking, row, c, p->stacking_place);
    bound_regressions(p, signal);
    score(p, STATES(Scores, p->scores) + c, signal);
    hide_copies(p, signal);
    signal->rate = dot(signal->velocity_weights, signal->velocities, MOST_FILTERS);
    signal->acceleration = dot(signal->velocity_weights, signal->accelerations, MOST_FILTERS);
  }
}

/* `phase` is the row of the patch, or zero after its last. */
static inline void bank_refresh(const Bank *p, const Row *row, int phase) {
  memory_refresh(&p->memory, row, phase);
  if (phase == p->lagged.phase) lagged_refresh(&p->lagged, row);
  if (phase == 0) dynamics_refresh(&p->dynamics, row);
  if (phase == p->cross.phase) cross_refresh(&p->cross, row);
  if (phase == p->stacking.phase) stacking_refresh(&p->stacking, row);
}

#endif
