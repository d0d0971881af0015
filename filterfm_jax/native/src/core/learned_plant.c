/* Learns how the known inputs drive each channel. See predictors/learned_plant.py. */
#ifndef FFM_LEARNED_PLANT_C
#define FFM_LEARNED_PLANT_C

#include "protocol.c"

enum { PLANT_X, PLANT_V, PLANT_CONSTANT, STIFFNESS, DAMPING, SQUARE, CUBE, DRAG, PLANT_OWN };
enum { BY_LEVEL, BY_CHANGE, BY_LAG, BY_SECOND_LAG, BY_COUPLING, BY_CURVE, BY_PUSH, PER_INPUT };
enum { PLANT_INPUTS = 4, MOST_PACES = 8, MOST_UNKNOWNS = 3 * BLOCK, MOVING = 3 };

typedef struct {
  float lags[2][PLANT_INPUTS][MOST_PACES];
  float scores[MOST_PACES], log_forcing[MOST_PACES], echo[MOST_PACES];
  float level[PLANT_INPUTS], from_mean[PLANT_INPUTS], spread[PLANT_INPUTS];
  float input_size[PLANT_INPUTS], centre, size;
} PlantState;

/* With no `inputs`, it has no state and no answer. Each signal has a belief for each pace: a row of
 * means, then the covariance, all `width` wide. */
typedef struct {
  float paces[MOST_PACES], usual[MOST_UNKNOWNS], stds[MOST_UNKNOWNS], powers[MOST_UNKNOWNS];
  float lag_pace, forcing[2], adaptation, drift, noise_share, size_padding, leeway[2], least_size;
  float least_readings, span, score_span, sharpness, furthest;
  int place, count, inputs, unknowns, width, belief;
  size_t states, beliefs;
} LearnedPlant;

static inline int plant_set_up(LearnedPlant *p, Setup *setup) {
  static const float own_powers[PLANT_OWN] = {-1, -1, -1, 0, 0, 1, 2, 1};
  float input_stds[PER_INPUT];
  setup->prefix = "LearnedPlant.";
  READ(p, lag_pace), READ_ALL(p, forcing), READ(p, adaptation), READ(p, drift);
  READ(p, noise_share), READ(p, size_padding), READ_ALL(p, leeway), READ(p, least_size);
  READ(p, least_readings), READ(p, span), READ(p, score_span), READ(p, sharpness);
  READ(p, furthest);
  p->count = read_some(setup, "paces", p->paces, 1, MOST_PACES);
  read_some(setup, "own_stds", p->stds, PLANT_OWN, PLANT_OWN);
  read_some(setup, "input_stds", input_stds, PER_INPUT, PER_INPUT);
  p->usual[STIFFNESS] = -1, p->usual[DAMPING] = -read_number(setup, "damping");
  p->inputs = setup->inputs * (setup->inputs <= read_count(setup, "most_inputs", 0, PLANT_INPUTS));
  p->unknowns = PLANT_OWN + PER_INPUT * p->inputs, p->width = padded(p->unknowns);
  p->belief = (1 + p->unknowns) * p->width;
  copy(p->powers, own_powers, PLANT_OWN);
  for (int i = 0; i < PER_INPUT * p->inputs; i++) {
    p->stds[PLANT_OWN + i] = input_stds[i / p->inputs];
    p->powers[PLANT_OWN + i] = -flag(i / p->inputs != BY_COUPLING);
  }
  if (!p->inputs) return 1;
  p->states = PER_CHANNEL(state, PlantState);
  p->beliefs = reserve(&setup->state, (double)setup->channels * p->count * p->belief);
  return 1;
}

static inline void plant_name(const LearnedPlant *p, Naming *naming) {
  if (!p->inputs) return;
  const int per_channel = naming->channels, signal = p->count * p->belief;
  naming->prefix = "carry/front_end/bank/predictors/4/";
  name_part(naming, "mean", "float32", p->beliefs, 3, p->unknowns, 1, p->count, p->belief,
            per_channel, signal);
  name_part(naming, "cov", "float32", p->beliefs + (size_t)p->width, 4, p->unknowns, p->width,
            p->unknowns, 1, p->count, p->belief, per_channel, signal);
  name_part(naming, "lags", "float32", p->states, 4, 2, PLANT_INPUTS * MOST_PACES, p->inputs,
            MOST_PACES, p->count, 1, per_channel, (int)FLOATS(PlantState));
  NAME_VALUES(PlantState, p->states, scores, p->count);
  NAME_VALUES(PlantState, p->states, log_forcing, p->count);
  NAME_VALUES(PlantState, p->states, echo, p->count);
  NAME_VALUE(PlantState, p->states, centre), NAME_VALUE(PlantState, p->states, size);
  NAME_VALUES(PlantState, p->states, level, p->inputs);
  NAME_VALUES(PlantState, p->states, from_mean, p->inputs);
  NAME_VALUES(PlantState, p->states, spread, p->inputs);
  NAME_VALUES(PlantState, p->states, input_size, p->inputs);
}

INLINE float *plant_belief(const LearnedPlant *p, const Row *row, int c, int pace) {
  return row->state + p->beliefs + (size_t)(c * p->count + pace) * (size_t)p->belief;
}

static inline void plant_forget(const LearnedPlant *p, float *mean) {
  fill(mean, 0, (size_t)p->belief);
  copy(mean, p->usual, (size_t)p->unknowns);
  for (int i = 0; i < p->unknowns; i++) mean[(1 + i) * p->width + i] = square(p->stds[i]);
}

static inline void plant_restart(const LearnedPlant *p, const Row *row, int c) {
  if (!p->inputs) return;
  PlantState *s = STATES(PlantState, p->states) + c;
  memset(s, 0, sizeof *s);
  s->size = 1;
  fill(s->input_size, p->least_size, PLANT_INPUTS);
  for (int n = 0; n < p->count; n++) plant_forget(p, plant_belief(p, row, c, n));
}

INLINE void plant_resize(const LearnedPlant *p, float *mean, const float *factors) {
  float *cov = mean + p->width, scale[MOST_UNKNOWNS] = {0}, total = 0;
  int sound = 1;
  for (int i = 0; i < p->unknowns; i++) {
    const float now = cov[i * (p->width + 1)];
    const float room = (i < PLANT_CONSTANT ? 4 : 1) * square(p->stds[i]);
    const float kept = room / most(now * square(factors[i]), room);
    sound &= now >= 0, total += mean[i] + now;
    mean[i] *= factors[i];
    if (i > DAMPING) mean[i] = within(kept * mean[i], 4 * p->stds[i]);
    scale[i] = factors[i] * sqrtf(kept);
  }
  if (!sound || !is_finite(total)) {
    plant_forget(p, mean);
    return;
  }
  for (int i = 0; i < p->unknowns; i++, cov += p->width) {
    OVER (j, 0, p->width) cov[j] *= scale[i] * scale[j];
    if (i >= PLANT_CONSTANT) cov[i] += square(p->stds[i]) * most(1 - square(factors[i]), 0);
  }
}

/* Steps the pace number `n`. `shift` is the constant's row of the Jacobian. */
INLINE void plant_step(const LearnedPlant *p, PlantState *s, int n, float *mean,
                       const float *changes, const float *shift) {
  const int inputs = p->inputs, width = p->width;
  const float pace = p->paces[n], rate = least(p->lag_pace * pace, 0.5f);
  const float x = within(mean[PLANT_X], p->furthest), v = within(mean[PLANT_V], p->furthest);
  float terms[MOST_UNKNOWNS] = {0,     0,         1,           mean[PLANT_X], mean[PLANT_V],
                                x * x, x * x * x, v * fabsf(v)};
  float direct[MOST_UNKNOWNS] = {1}, rows[MOVING][MOST_UNKNOWNS] = {{0}}, *cov = mean + width;
  float slope = mean[STIFFNESS] + x * (2 * mean[SQUARE] + 3 * x * mean[CUBE]);
  for (int k = 0; k < inputs; k++) {
    const float old = s->lags[0][k][n], first = old - rate * old, inverse = 1 / s->input_size[k];
    const float second = s->lags[1][k][n] + rate * (old - s->lags[1][k][n]);
    const float u = s->level[k] * inverse, push = within(u, p->furthest);
    const float given[BY_PUSH] = {
        u,        changes[k] * inverse, first * inverse, (second - first) * inverse,
        x * push, push * push};
    for (int i = 0; i < BY_PUSH; i++) terms[PLANT_OWN + i * inputs + k] = given[i];
    direct[PLANT_OWN + BY_PUSH * inputs + k] = pace * (changes[k] - first) * inverse;
    slope += mean[PLANT_OWN + BY_COUPLING * inputs + k] * push;
    s->lags[0][k][n] = first - changes[k], s->lags[1][k][n] = second - changes[k];
  }
  const float velocity = mean[PLANT_V] + pace * dot(terms, mean, width);
  const float position = dot(direct, mean, width) + pace * velocity - shift[STIFFNESS];
  const float constant = dot(shift, mean, width);
  OVER (i, 0, width) terms[i] *= pace;
  terms[PLANT_X] = pace * slope;
  terms[PLANT_V] = 1 + pace * (mean[DAMPING] + 2 * mean[DRAG] * fabsf(v));
  add_scaled(direct, pace, terms, width);
  mean[PLANT_X] = within(position, 10), mean[PLANT_V] = within(velocity, 10);
  mean[PLANT_CONSTANT] = constant;

  const float *jacobian[MOVING] = {direct, terms, shift};
  for (int i = 0; i < p->unknowns; i++)
    for (int r = 0; r < MOVING; r++) add_scaled(rows[r], jacobian[r][i], cov + i * width, width);
  for (int r = 0; r < MOVING; r++) {
    for (int i = MOVING; i < p->unknowns; i++) cov[r * width + i] = cov[i * width + r] = rows[r][i];
    for (int i = 0; i <= r; i++)
      cov[r * width + i] = cov[i * width + r] =
          (dot(rows[r], jacobian[i], width) + dot(rows[i], jacobian[r], width)) / 2;
  }
  for (int i = 0; i < p->unknowns; i++) cov[i * (width + 1)] += square(p->drift * p->stds[i]);
  for (int i = 0; i < 2; i++)
    cov[(PLANT_V + i) * (width + 1)] +=
        square(p->forcing[i]) * pace * exponential(s->log_forcing[n]);
}

INLINE float beyond(float x, float limit) { return x - within(x, limit); }

static inline void plant_advance(const LearnedPlant *p, const Row *row, int c,
                                 const float *changes) {
  PlantState *s = STATES(PlantState, p->states) + c;
  const Context *context = &row->per_channel[c].context;
  const float count = context->taken + 1, share = 1 / least(count, p->span);
  const float own =
      sqrtf(context->spread + context->steady_variance * (1 + p->size_padding / count));
  const float size = clip(s->size, own, p->leeway[1] * own), grown = logf(size / s->size);
  float factors[MOST_UNKNOWNS], shift[MOST_UNKNOWNS] = {0, 0, 1};
  OVER (i, 0, p->width) factors[i] = p->powers[i] * grown;
  s->size = size;
  shift[STIFFNESS] = beyond((context->mean - s->centre) / size, p->leeway[0]);
  for (int k = 0; k < p->inputs; k++) {
    const float offset = s->from_mean[k] + changes[k], before = s->input_size[k];
    s->spread[k] += share * (square(offset) - s->spread[k]);
    s->from_mean[k] = (1 - share) * offset;
    const float smallest = sqrtf(s->spread[k] + square(p->least_size));
    s->input_size[k] = clip(before, smallest, p->leeway[1] * smallest);
    const float wider = logf(s->input_size[k] / before);
    for (int i = 0; i < PER_INPUT; i++)
      factors[PLANT_OWN + i * p->inputs + k] += (i == BY_CURVE ? 2 : 1) * wider;
    const float astray = (s->level[k] + changes[k] - s->from_mean[k]) / s->input_size[k];
    shift[PLANT_OWN + k] = beyond(astray, p->leeway[0]);
  }
  OVER (i, 0, p->width) factors[i] = exponential(within(factors[i], 15));
  for (int n = 0; n < p->count; n++) {
    plant_resize(p, plant_belief(p, row, c, n), factors);
    plant_step(p, s, n, plant_belief(p, row, c, n), changes, shift);
  }
  s->centre += size * shift[STIFFNESS];
  for (int k = 0; k < p->inputs; k++)
    s->level[k] = s->level[k] + changes[k] - s->input_size[k] * shift[PLANT_OWN + k];
}

INLINE float plant_mixed(const LearnedPlant *p, const PlantState *s, const float *values) {
  float best = INFINITY, total = 0, weights = 0;
  for (int n = 0; n < p->count; n++) best = least(best, s->scores[n]);
  for (int n = 0; n < p->count; n++) {
    const float weight = exponential(p->sharpness * (best - s->scores[n]));
    total += weight * values[n], weights += weight;
  }
  return total / weights;
}

static inline void plant_predict(const LearnedPlant *p, const Row *row, int c) {
  Signal *signal = row->per_channel + c;
  signal->plant_active = signal->plant_gain = 0;
  if (!p->inputs) return;
  const PlantState *s = STATES(PlantState, p->states) + c;
  float positions[MOST_PACES];
  plant_advance(p, row, c, row->input_changes);
  for (int n = 0; n < p->count; n++) positions[n] = plant_belief(p, row, c, n)[PLANT_X];
  const float level = signal->scored[p->place] = s->centre + s->size * plant_mixed(p, s, positions);
  signal->plant_active = flag(signal->context.taken >= p->least_readings && is_finite(level));
}

static inline void plant_skip(const LearnedPlant *p, const Row *row) {
  const float none[PLANT_INPUTS] = {0};
  for (int c = 0; p->inputs && c < row->channels; c++) plant_advance(p, row, c, none);
}

static inline void plant_update(const LearnedPlant *p, const Row *row, int c) {
  if (!p->inputs) return;
  PlantState *s = STATES(PlantState, p->states) + c;
  Signal *signal = row->per_channel + c;
  const Reading *reading = &signal->reading;
  const float noise = p->noise_share * reading->relative_noise * signal->context.steady_variance;
  float gains[MOST_PACES], errors[MOST_PACES], root[MOST_UNKNOWNS];
  for (int n = 0; n < p->count; n++) {
    float *mean = plant_belief(p, row, c, n), *cov = mean + p->width;
    const float precision = 1 / (fabsf(cov[0]) + most(noise / square(s->size), 1e-4f));
    const float miss = reading->value - s->centre - s->size * mean[PLANT_X];
    const float scale = reading->trusted * sqrtf(precision), standard = miss / s->size * scale;
    gains[n] = fabsf(cov[0]) * precision;
    errors[n] = least(square(miss) / signal->context.variance, 25);
    OVER (i, 0, p->width) root[i] = cov[i] * scale;
    add_scaled(mean, standard, root, p->width);
    for (int i = 0; i < p->unknowns; i++) add_scaled(cov + i * p->width, -root[i], root, p->width);
    mean[STIFFNESS] = clip(mean[STIFFNESS], -2 / square(p->paces[n]), 0.5f);
    mean[DAMPING] = clip(mean[DAMPING], -1.8f / p->paces[n], 0.1f);
    const float bounded = standard == standard ? within(standard, 3) : 0;
    s->log_forcing[n] = within(s->log_forcing[n] + p->adaptation * bounded * s->echo[n], 5);
    s->echo[n] = 0.7f * s->echo[n] + 0.5f * bounded;
  }
  signal->plant_gain = known(3 * plant_mixed(p, s, gains));
  for (int n = 0; n < p->count; n++)
    s->scores[n] += reading->trusted * (errors[n] - s->scores[n] / p->score_span);
  s->centre -= reading->origin_step;
}

#endif
