/* The network's tokens. See network/streaming/tokens.py, whose factors are part of the revision. */
#ifndef FFM_TOKENS_C
#define FFM_TOKENS_C

#include "front_end.c"
#include "period.c"

enum { MOST_CANDIDATES = MOST_SCORED + BLOCK, MOST_BASIS = MOST_SCORED + BLOCK };
enum { SITUATION = 28, OWN_FEATURES = 7, SHARED = 4 };

typedef struct {
  float dt, moved, overstatement, hint, repeats, repeat, present;
} Cues;

typedef struct {
  float origin, residue, unit, blend, shift, rate, acceleration, innovation, jump;
  float variance_before, variance_after, period, random_jumps;
} Anchors;

/* Beyond their counts, the arrays hold anything finite. */
typedef struct {
  float candidates[MOST_CANDIDATES], prior_candidates[MOST_SCORED], rates[2 * BLOCK];
  float basis[MOST_BASIS], rate_basis[BLOCK], accelerations[BLOCK];
  float pace, scale, prior_scale;
  Anchors anchors;
  Cues cues;
  Sample sample;
  float padding[9];
} Token;

/* `stride` leaves room after the features, so that whole blocks can be written. */
typedef struct {
  float reach, hint_room[2];
  int candidates, rates, some_rates, basis, rate_basis, accelerations, features, stride;
} Tokeniser;

static inline void tokens_set_up(Tokeniser *p, Setup *setup, const Bank *bank) {
  p->reach = read_number(setup, "REACH");
  read_some(setup, "HINT_ROOM", p->hint_room, 2, 2);
  p->accelerations = read_count(setup, "ACCELERATING", 1, more(bank->trends.count, 1));
  p->candidates = bank->scored + 4;
  p->rates = bank->trends.count - bank->trends.still + 1, p->some_rates = (p->rates + 1) / 2;
  p->rate_basis = 2 + p->some_rates + 2, p->basis = p->candidates + p->some_rates + 2;
  p->features = SITUATION + 1 + p->candidates + 2 * bank->scored + 2 + p->some_rates + 2;
  p->features += bank->autoregression.gains_shown + 6 + 1 + BLOCK + OWN_FEATURES;
  p->features += bank->scored + SHARED + (p->accelerations + 1) / 2;
  p->stride = padded(p->features) + MOST_SCORED;
  demand(setup, p->rates <= BLOCK && p->basis <= MOST_BASIS, "TrendFilters", "are too many");
}

INLINE float squash(float x) { return copysignf(logarithm(1 + least(fabsf(x), 1e3f)), x); }
INLINE float bounded_log(float x) { return logarithm(clip(x, 1e-5f, 1e7f)); }

/* Everything that is known of one signal after one row. */
typedef struct {
  const Signal *signal;
  const CentringState *centring;
  const GateState *gate;
  const MomentsState *before, *after;
  const Scores *scores;
  float noise, size, speed, activity;
} Findings;

/* The features that many logs and squashes share one vector for. */
enum { LOG_HINT, LOG_GROWTH, LOG_EARLY, LOG_FAST, LOG_SLOW, LOG_CHANGE, LOG_SIZE, LOG_SPEED };
enum { LOG_BEST = 8, LOG_DOUBT = 10, LOG_RUN = 12, LOG_HOLD, LOG_TAKEN, LOG_ACTIVITY };

INLINE void take_logs(const Findings *f, const Token *token, const float *best, float *logs) {
  const Signal *signal = f->signal;
  const float precision = 1 / signal->reading.variance, unit = f->centring->unit;
  const int hinted = is_finite(signal->sample.noise_std) && unit > 0;
  logs[LOG_HINT] = hinted ? token->cues.hint / token->cues.overstatement / (unit * f->noise) : 1;
  logs[LOG_GROWTH] = signal->growth;
  logs[LOG_EARLY] = 1 + least(f->after->taken, 400);
  logs[LOG_FAST] = f->gate->variances[0] * precision;
  logs[LOG_SLOW] = f->gate->variances[2] * precision;
  logs[LOG_CHANGE] = signal->reading.variance / signal->context.variance;
  logs[LOG_SIZE] = f->size / f->noise, logs[LOG_SPEED] = f->speed / f->noise;
  for (int i = 0; i < 2; i++) {
    logs[LOG_BEST + i] = best[i];
    logs[LOG_DOUBT + i] =
        signal->dynamics_active != 0 ? signal->dynamics_variances[i] * precision : 0;
  }
  logs[LOG_RUN] = 1 + f->centring->run, logs[LOG_HOLD] = 1 + f->centring->hold;
  logs[LOG_TAKEN] = 1 + f->after->taken, logs[LOG_ACTIVITY] = 1 + f->activity;
  SIMD
  for (int i = 0; i < BLOCK; i++) logs[i] = bounded_log(logs[i]);
}

/* Returns the feature of the acceleration, which belongs further on. */
INLINE float situation(const Findings *f, const Token *token, float reading, const float *logs,
                       float *to) {
  const Signal *signal = f->signal;
  const float from_mean = signal->reading.blend - f->before->mean, awake = signal->centred.awake;
  float squashed[BLOCK] = {signal->verdict.shared_surprise,
                           2 * logs[LOG_GROWTH],
                           token->cues.dt - 1,
                           f->before->gap,
                           from_mean / f->noise,
                           4 * signal->rate / token->scale,
                           10 * signal->rate / f->size,
                           f->before->skew,
                           20 * signal->acceleration / token->scale};
  SIMD
  for (int i = 0; i < BLOCK; i++) squashed[i] = squash(squashed[i]);
  const float features[SITUATION] = {within(reading, 4),
                                     least(square(reading), 16) / 4,
                                     signal->centred.present,
                                     signal->centred.fresh,
                                     signal->centred.repeat,
                                     awake,
                                     2 * f->before->repeats,
                                     1 - signal->verdict.trust,
                                     flag(signal->verdict.shift != 0),
                                     squashed[0],
                                     awake * flag(is_finite(signal->sample.noise_std)),
                                     clip(2 * logs[LOG_HINT], -5, 4),
                                     squashed[1],
                                     squashed[2],
                                     squashed[3] / 2,
                                     logs[LOG_EARLY] / 2 - 2,
                                     3 / (f->after->taken + 2),
                                     logs[LOG_FAST],
                                     within(logs[LOG_SLOW], 3),
                                     4 * within(logs[LOG_CHANGE], 1),
                                     logs[LOG_SIZE] / 2,
                                     within(from_mean / f->size, 5),
                                     squashed[4] / 2,
                                     squashed[5],
                                     squashed[6],
                                     squashed[7],
                                     logs[LOG_SPEED] / 2 + 1,
                                     within(signal->rate / f->speed, 4)};
  copy(to, features, SITUATION);
  return squashed[8];
}

INLINE void anchor(const Tokeniser *p, const Findings *f, Tick tick, Token *token) {
  const Signal *signal = f->signal;
  const Centred *centred = &signal->centred;
  const float unit = f->centring->unit, blend = signal->reading.blend;
  const float innovation = centred->present * (centred->step - blend);
  const float doubted =
      centred->awake != 0 ? centred->fresh * (1 - signal->verdict.trusted) : centred->present;
  float overstatement = 1;
  if (is_finite(signal->sample.noise_std) && is_finite(f->after->usual_hint) && unit > 0) {
    const float room = f->noise * (p->hint_room[0] + p->hint_room[1] / (f->after->taken + 1));
    overstatement = expf(clip(f->after->usual_hint - logf(unit) - logf(room), 0, 20));
  }
  const Anchors anchors = {f->centring->origin,
                           f->centring->origin_residue,
                           unit,
                           blend,
                           signal->verdict.shift,
                           signal->rate,
                           signal->acceleration,
                           innovation,
                           doubted * innovation,
                           signal->context.variance,
                           signal->reading.variance,
                           tick.period,
                           signal->random_jumps};
  const Cues cues = {tick.dt,
                     signal->verdict.trusted * centred->step * unit,
                     overstatement,
                     known(signal->sample.noise_std),
                     f->before->repeats,
                     centred->repeat,
                     centred->present};
  token->anchors = anchors, token->cues = cues, token->sample = signal->sample;
  token->scale = f->noise * (centred->fresh != 0 ? 1 : sqrtf(most(signal->growth, 1)));
  token->prior_scale = sqrtf(signal->context.variance * signal->growth);
  token->pace = clip(f->speed / token->scale, 0.05f, 1);
}

/* Fills the token's arrays, and `offsets` and `slopes` with the numbers that become features: the
 * candidates, and some rates and accelerations. */
INLINE void offer(const Tokeniser *p, const Bank *bank, const Findings *f, Token *token,
                  float *offsets, float *slopes) {
  const Signal *signal = f->signal;
  const float blend = signal->reading.blend, inverse = 1 / token->scale;
  const float prior_inverse = 1 / token->prior_scale, unshifted = flag(signal->verdict.shift == 0);
  const int learned = signal->dynamics_active != 0;
  float *tail = offsets + bank->scored, *rates = token->rates;
  SIMD
  for (int i = 0; i < MOST_SCORED; i++) {
    offsets[i] = unshifted * (signal->scored[i] - blend) * inverse;
    const float scaled = within(offsets[i] / sqrtf(f->scores->slow[i] + 0.1f), 4);
    token->basis[i] = i < bank->scored ? scaled : 0;
    token->prior_candidates[i] = within((signal->scored[i] - blend) * prior_inverse, p->reach);
  }
  fill(offsets + MOST_SCORED, 0, MOST_CANDIDATES - MOST_SCORED);
  for (int i = 0; i < 2; i++) tail[i] = unshifted * (signal->recent[i] - blend) * inverse;
  tail[2] = learned ? unshifted * (signal->dynamics_level - blend) * inverse : 0;
  tail[3] = unshifted * token->anchors.innovation * inverse;
  SIMD
  for (int i = 0; i < MOST_CANDIDATES; i++) token->candidates[i] = within(offsets[i], p->reach);

  fill(rates, 0, BLOCK), fill(slopes, 0, 2 * BLOCK), fill(token->accelerations, 0, BLOCK);
  for (int i = 0; i + 1 < p->rates; i++)
    rates[i] = (signal->velocities[bank->trends.still + i] - signal->rate) * inverse;
  rates[p->rates - 1] = learned ? (signal->dynamics_rate - signal->rate) * inverse : 0;
  for (int i = 0; i < p->accelerations; i++) {
    const float own = signal->accelerations[bank->trends.count - p->accelerations + i];
    token->accelerations[i] = within((own - signal->acceleration) * inverse, p->reach);
    if (i % 2 == 0) slopes[BLOCK + i / 2] = 30 * token->accelerations[i];
  }

  float *basis = token->basis + bank->scored, *by_rate = basis + 4;
  fill(token->basis + MOST_SCORED, 0, MOST_BASIS - MOST_SCORED), fill(token->rate_basis, 0, BLOCK);
  for (int i = 0; i < 4; i++) basis[i] = within(tail[i], 4);
  for (int i = 0; i < p->some_rates; i++)
    slopes[i] = 8 * rates[2 * i], by_rate[i] = within(3 * rates[2 * i], 4);
  by_rate[p->some_rates] = within((blend - f->before->mean) / f->size, 4);
  by_rate[p->some_rates + 1] = within(signal->rate / f->speed, 4);
  for (int i = 0; i < p->rate_basis; i++) token->rate_basis[i] = basis[2 + i];
  SIMD
  for (int i = 0; i < BLOCK; i++) rates[i] = within(rates[i], p->reach);
}

/* `shared` gathers what the series' per_channel average: a ranking, and SHARED more after
 * MOST_SCORED. */
INLINE void tokenise(const Tokeniser *p, const Bank *bank, const Findings *f, int has_inputs,
                     Token *token, float *to, float *shared) {
  const Signal *signal = f->signal;
  const float awake = signal->centred.awake;
  float offsets[MOST_CANDIDATES], slopes[2 * BLOCK], logs[BLOCK], best[2];
  offer(p, bank, f, token, offsets, slopes);
  best[0] = minimum(f->scores->fast, bank->predictions) + 1e-3f;
  best[1] = minimum(f->scores->slow, bank->predictions) + 1e-3f;
  take_logs(f, token, best, logs);
  const float reading = (token->anchors.innovation - signal->verdict.shift) / token->scale;
  const float acceleration = situation(f, token, reading, logs, to);
  const int stated = signal->dynamics_active != 0 && signal->dynamics_variances[0] > 0;
  to += SITUATION;
  *to++ = flag(stated);
  SIMD
  for (int i = 0; i < MOST_CANDIDATES; i++) to[i] = squash(2 * offsets[i]);
  to += p->candidates;
  for (int n = 0; n < 2; n++, to += bank->scored) {
    const float *scores = n ? f->scores->slow : f->scores->fast, inverse = 1 / best[n];
    SIMD
    for (int i = 0; i < MOST_SCORED; i++) {
      to[i] = squash(8 * ((scores[i] + 1e-3f) * inverse - 1)) / 2 - 0.5f;
      shared[i] += (float)n * awake * to[i];
    }
  }
  SIMD
  for (int i = 0; i < 2 * BLOCK; i++) slopes[i] = squash(slopes[i]);
  *to++ = 2 * logs[LOG_BEST], *to++ = 2 * logs[LOG_BEST + 1];
  copy(to, slopes, BLOCK), to += p->some_rates;
  *to++ = stated ? logs[LOG_DOUBT] + 1.5f : 0;
  *to++ = signal->dynamics_active != 0 ? logs[LOG_DOUBT + 1] + 1.5f : 0;
  copy(to, signal->gains, BLOCK), to += bank->autoregression.gains_shown;
  copy(to, signal->memory_features, 6), to += 6;
  *to++ = signal->plant_gain;
  copy(to, signal->history, BLOCK), to += BLOCK;
  const float own[OWN_FEATURES] = {
      logs[LOG_RUN] / 2,      logs[LOG_HOLD] / 2, logs[LOG_TAKEN] / 3 - 2, 0, flag(has_inputs),
      logs[LOG_ACTIVITY] / 2, acceleration};
  copy(to, own, OWN_FEATURES), to += OWN_FEATURES;
  copy(to + bank->scored + SHARED, slopes + BLOCK, BLOCK);

  shared += MOST_SCORED;
  shared[0] += awake * square(within(offsets[p->candidates - 1], 4)) / 2;
  shared[1] += awake * least(logs[LOG_SIZE] / 2, bounded_log(INFINITY) / 4);
  shared[2] += awake * flag(signal->verdict.trust < 0.5f);
  shared[3] += awake * signal->centred.fresh;
}

/* Makes a token and a row of features for each signal. */
static inline void make_tokens(const Tokeniser *p, const FrontEnd *front, const Row *row, Tick tick,
                               Token *tokens, float *features) {
  const Bank *bank = &front->bank;
  float shared[MOST_SCORED + BLOCK] = {0}, awake = 0;
  for (int c = 0; c < row->channels; c++) {
    Findings f;
    f.signal = row->per_channel + c;
    f.centring = STATES(CentringState, front->centring.states) + c;
    f.gate = STATES(GateState, front->gate.states) + c;
    f.before = (const MomentsState *)(row->work + front->before) + c;
    f.after = STATES(MomentsState, front->moments.states) + c;
    f.scores = &f.signal->scores;
    f.noise = sqrtf(f.signal->reading.variance);
    f.size = sqrtf(f.after->spread + f.signal->reading.variance);
    f.speed = sqrtf(f.after->motion + 1e-4f * f.signal->reading.variance);
    f.activity = STATES(InputState, front->inputs.state)->activity;
    anchor(p, &f, tick, tokens + c);
    tokenise(p, bank, &f, front->inputs.count > 0, tokens + c, features + (ptrdiff_t)c * p->stride,
             shared);
    awake += f.signal->centred.awake;
  }
  awake = most(awake, 1);
  memmove(shared + bank->scored, shared + MOST_SCORED, SHARED * sizeof(float));
  for (int i = 0; i < MOST_SCORED + BLOCK; i++) shared[i] /= awake;
  const int means = p->features - (p->accelerations + 1) / 2 - SHARED - bank->scored;
  for (int c = 0; c < row->channels; c++, features += p->stride) {
    features[means - 4] = 1 / sqrtf(awake);
    copy(features + means, shared, (size_t)bank->scored + SHARED);
  }
}

#endif
