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

/* The places are those of each predictor's first entry in a lane's `scored`. The ones before the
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
  p->scores = PER_LANE(state, Scores);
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
    autoregression_skip(&p->autoregression, lattices + c, &row->lanes[c].context);
  memory_skip(&p->memory, row, p->memory_place);
  lagged_skip(&p->lagged, row, p->lagged_place);
  plant_skip(&p->plant, row);
}

INLINE void blend(const Bank *p, const Scores *scores, Lane *lane, float lateness) {
  const int trends = p->trends.count, steady = p->memory_place;
  const float power = least(p->first_sharpness + p->sharpening * lane->context.taken, p->sharpness);
  float weights[MOST_SCORED], *levels = lane->scored, *by_velocity = lane->velocity_weights;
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
  lane->reading.rate = dot(by_velocity, lane->velocities, MOST_FILTERS);
  lane->relative_variance = dot(by_velocity, lane->relative_variances, MOST_FILTERS);

  const float late = lane->reading.rate * lateness;
  const float trend = dot(by_velocity, levels, MOST_FILTERS);
  const float reach = p->furthest_prediction * sqrtf(lane->context.spread + lane->context.variance);
  const float lowest = least(trend, lane->context.mean) - reach;
  const float highest = most(trend, lane->context.mean) + reach;
  const int between = lane->sample.slow != 0 && lane->centred.fresh == 0;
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
  if (lane->memory_active == 0) fill(levels + p->memory_place, fallback, MEMORY_PREDICTIONS);
  if (lane->lagged_active == 0) levels[p->lagged_place] = fallback;
  if (lane->plant_active == 0) levels[p->plant_place] = fallback;
  if (lane->dynamics_active == 0) levels[p->dynamics_place] = fallback;
  for (int i = steady; i < p->predictions; i++) beyond += weights[i] * (levels[i] - fallback);
  lane->reading.blend = fallback + beyond / sum(all);

  float regressed = INFINITY;
  for (int i = p->predictions; i < p->stacking_place; i++)
    regressed = least(regressed, scores->fast[i]);
  const float copy_below = p->copied * minimum(scores->fast, p->predictions);
  lane->copied = lane->centred.fresh * flag(regressed < copy_below);
}

static inline void bank_predict(const Bank *p, const Row *row) {
  for (int c = 0; c < row->channels; c++) {
    Lane *lane = row->lanes + c;
    fill(lane->scored, 0, MOST_SCORED);
    trends_predict(&p->trends, STATES(TrendState, p->trends.states) + c, lane, row->dt);
    autoregression_predict(&p->autoregression, STATES(Lattice, p->autoregression.states) + c, lane,
                           lane->scored + p->trends.count);
    plant_predict(&p->plant, row, c, p->plant_place);
  }
  memory_predict(&p->memory, row, p->memory_place);
  lagged_predict(&p->lagged, row, p->lagged_place);
  dynamics_predict(&p->dynamics, row, p->dynamics_place);
  const float lateness = row->dt - most(rintf(row->dt), 1);
  for (int c = 0; c < row->channels; c++)
    blend(p, STATES(Scores, p->scores) + c, row->lanes + c, lateness);
}

/* How close the predictors that can vouch for a wild reading came to it. */
INLINE float bank_nearest_miss(const Bank *p, const Lane *lane) {
  float missed = INFINITY;
  for (int i = p->memory_place; i < p->dynamics_place; i++)
    missed = least(missed, fabsf(lane->centred.step - lane->scored[i]));
  return missed;
}

INLINE void score(const Bank *p, Scores *scores, Lane *lane) {
  const Reading *reading = &lane->reading;
  const float precision = 1 / (reading->variance * lane->growth), value = reading->value;
  const float fast = averaging(reading, p->spans[0]);
  const float recent = lane->sample.pace > 1 ? 1 + p->recent_share * reading->taken : INFINITY;
  const float slow = averaging(reading, least(p->spans[1], recent));
  SIMD
  for (int i = 0; i < MOST_SCORED; i++) {
    const float error = least(square(value - lane->scored[i]) * precision, p->worst);
    scores->fast[i] += fast * (error - scores->fast[i]);
    scores->slow[i] += slow * (error - scores->slow[i]);
  }
  lane->scores = *scores;
}

INLINE void bound_regressions(const Bank *p, Lane *lane) {
  const float blend = lane->reading.blend, read = lane->centred.fresh * raw_innovation(lane);
  const float reach = p->furthest * sqrtf(lane->context.variance * lane->growth);
  for (int i = p->predictions; i < p->scored; i++)
    lane->scored[i] =
        clip(lane->scored[i], blend + least(read, 0) - reach, blend + most(read, 0) + reach);
}

INLINE void hide_copies(const Bank *p, Lane *lane) {
  Scores *shown = &lane->scores;
  if (lane->copied == 0) return;
  const float fast = minimum(shown->fast, p->predictions);
  const float slow = minimum(shown->slow, p->predictions);
  for (int i = p->predictions; i < p->stacking_place; i++)
    lane->scored[i] = lane->reading.blend, shown->fast[i] = p->hidden * fast,
    shown->slow[i] = p->hidden * slow;
}

static inline void bank_update(const Bank *p, const Row *row) {
  lagged_update(&p->lagged, row);
  dynamics_update(&p->dynamics, row);
  cross_update(&p->cross, row, p->predictions);
  for (int c = 0; c < row->channels; c++) {
    Lane *lane = row->lanes + c;
    trends_update(&p->trends, STATES(TrendState, p->trends.states) + c, lane);
    autoregression_update(&p->autoregression, STATES(Lattice, p->autoregression.states) + c, lane);
    memory_update(&p->memory, row, c);
    plant_update(&p->plant, row, c);
    stacking_update(&p->stacking, row, c, p->stacking_place);
    bound_regressions(p, lane);
    score(p, STATES(Scores, p->scores) + c, lane);
    hide_copies(p, lane);
    lane->rate = dot(lane->velocity_weights, lane->velocities, MOST_FILTERS);
    lane->acceleration = dot(lane->velocity_weights, lane->accelerations, MOST_FILTERS);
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
