/* The last line of defence, which holds for any weights. See guard/guard.py. */
#ifndef FFM_GUARD_C
#define FFM_GUARD_C

#include "glitches.c"
#include "output.c"
#include "roughness.c"

/* The guesses at the next reading. */
enum { READING, READING_AT_RATE, READING_CARRIED, MODEL_AT_RATE, PRIOR, LEVEL, GUESSES };

typedef struct {
  float origin, origin_residue, level, rate, model, agreed, elapsed, lowest, highest, mean,
      frontier, dwell, longest;
  float errors[GUESSES];
  RoughnessState roughness;
  GlitchState glitches;
} GuardState;

typedef struct {
  Roughness roughness;
  Glitches glitches;
  float allowance[2], span, skill[2], credit, noise_like[2], overshoot, wander[2], silence, margin;
  float far_out, overstaying[2], caution[3], band_deviations, longest_gap;
  size_t states;
} Guard;

static inline void guard_set_up(Guard *p, Setup *setup) {
  roughness_set_up(&p->roughness, setup);
  glitches_set_up(&p->glitches, setup);
  read_some(setup, "ALLOWANCE", p->allowance, 2, 2);
  p->span = read_number(setup, "SKILL_SPAN");
  read_some(setup, "SKILL", p->skill, 2, 2);
  p->credit = read_number(setup, "CREDIT"), p->overshoot = read_number(setup, "OVERSHOOT");
  read_some(setup, "NOISE_LIKE", p->noise_like, 2, 2);
  read_some(setup, "WANDER", p->wander, 2, 2);
  p->silence = read_number(setup, "SILENCE"), p->margin = read_number(setup, "RANGE_MARGIN");
  p->far_out = read_number(setup, "FAR_OUT");
  read_some(setup, "CAUTION", p->caution, 3, 3);
  read_some(setup, "OVERSTAYING", p->overstaying, 2, 2);
  p->band_deviations = read_number(setup, "BAND_DEVIATIONS");
  p->longest_gap = read_number(setup, "LONGEST_GAP");
  p->states = PER_CHANNEL(state, GuardState);
}

static inline void guard_name(const Guard *p, Naming *naming) {
#define NAME_IN(part, field)                                                            \
  name_part(naming, #field, "float32", p->states + FIELD_AT(GuardState, part.field), 1, \
            naming->channels, (int)FLOATS(GuardState))
#define NAME(field) NAME_VALUE(GuardState, p->states, field)
  naming->prefix = "carry/watch/guard/";
  NAME(origin), NAME(origin_residue), NAME(level), NAME(rate), NAME(model), NAME(agreed);
  NAME(elapsed), NAME(lowest), NAME(highest), NAME(mean), NAME(frontier);
  NAME(dwell), NAME(longest);
  NAME_VALUES(GuardState, p->states, errors, GUESSES);
#undef NAME
#define NAME(field) NAME_IN(roughness, field)
  naming->prefix = "carry/watch/guard/roughness/";
  NAME(changes), NAME(change), NAME(recent), NAME(first), NAME(second), NAME(stair), NAME(stairs);
  NAME(repeats), NAME(risen), NAME(stepwise), NAME(resting);
#undef NAME
#define NAME(field) NAME_IN(glitches, field)
  naming->prefix = "carry/watch/guard/glitches/";
  NAME(usual), NAME(latest), NAME(open), NAME(size), NAME(base), NAME(spikes), NAME(steps);
  NAME(since), NAME(interval), NAME(regular), NAME(frequency);
#undef NAME
#undef NAME_IN
}

INLINE void guard_init(const Guard *p, const Row *row) {
  for (int c = 0; c < row->channels; c++) STATES(GuardState, p->states)[c].origin = NAN;
}

INLINE float between(float x, float a, float b, float slack) {
  return clip(x, least(a, b) - slack, most(a, b) + slack);
}

INLINE void follow_origin(GuardState *s, const Anchors *a, float reading, float wraps) {
  if (isnan(s->origin)) {
    s->level = s->model = s->lowest = s->highest = s->mean = reading;
  } else {
    const float moved = apart(a->origin, a->residue, s->origin, s->origin_residue, wraps);
    float *levels[] = {&s->level, &s->model, &s->lowest, &s->highest, &s->mean, &s->glitches.base};
    for (int i = 0; i < 6; i++) *levels[i] = bounded(*levels[i] - moved);
  }
  s->origin = a->origin, s->origin_residue = a->residue;
}

INLINE float skill(const Guard *p, const GuardState *s) {
  const RoughnessState *rough = &s->roughness;
  const float plain =
      least(least(s->errors[READING], s->errors[READING_AT_RATE]), s->errors[READING_CARRIED]);
  const float gain = square(ratio(plain, least(s->errors[MODEL_AT_RATE], s->errors[PRIOR]))) - 1;
  const float noisy = ramp(ratio(rough->second, rough->first), p->noise_like[0], p->noise_like[1]);
  const float credit = p->credit / clip(rough->changes, 1, 2 * p->span);
  const float leeway = p->skill[0] * ramp(rough->repeats, 0.1f, 0);
  const float unproven = 1 - least(rough->changes / p->roughness.span, 1);
  return ramp(gain + credit + leeway, 0, p->skill[1] + leeway) * (1 - unproven * (1 - noisy));
}

INLINE float dwelt(const Guard *p, const GuardState *s, float level, float dt) {
  const float offset = level - s->mean;
  const float side = sign(offset) * flag(fabsf(offset) > p->far_out * (s->highest - s->lowest));
  return side * least(most(side * s->dwell, 0) + dt, p->longest_gap);
}

/* For a fresh reading. Returns the model's share, and leaves the estimate in the state. */
INLINE float guard_reading(const Guard *p, GuardState *s, const Sample *sample, float reading,
                           float model, float dt, const Output *out) {
  RoughnessState *rough = &s->roughness;
  const GlitchState *jump = &s->glitches;
  const float hint = known(sample->noise_std), change = sample->change, before = rough->change;
  const float drift = bounded(s->rate * s->elapsed), prior = bounded(known(out->prior));
  const float still = reading - s->level, moving = still - drift;
  const int was_open = jump->open > 0;
  if (sample->first == 0) {
    glitches_update(&p->glitches, &s->glitches, reading,
                    fabsf(moving) < fabsf(still) ? moving : still, most_noise(rough), hint,
                    rough->changes + 1, sample->stride);
    const float misses[GUESSES] = {
        change,          change - drift, change - (prior - s->model), reading - s->model - drift,
        reading - prior, still};
    const float gain = 1 / least(rough->changes / 2 + 1, p->span);
    const float limit =
        was_open || jump->open > 0 ? p->glitches.sudden * most_noise(rough) : INFINITY;
    for (int i = 0; i < GUESSES; i++)
      s->errors[i] = averaged_size(s->errors[i], within(misses[i], limit), gain);
    const int young = rough->changes < p->roughness.young;
    roughness_update(&p->roughness, rough, change, s->elapsed > p->glitches.slow);
    for (int i = 0; young && i < GUESSES; i++)
      s->errors[i] = least(s->errors[i], p->glitches.sudden * rough->first);
  }
  const float noise = most_noise(rough), coarse = rounding(&p->roughness, rough);
  const float room = p->allowance[0] + p->allowance[1] / most(rough->changes, 1);
  const float allowed =
      bounded(most(room * most(clip(jump->usual, noise, 2 * noise), hint), coarse));
  const int doubted = may_doubt(&p->glitches, jump);
  const float moving_on = gradual(&p->roughness, rough);
  const float earned = coarse > 0 || hint > 0 ? 1 : moving_on * skill(p, s);
  const float near = doubted ? 1 : ramp(ratio(fabsf(model - reading), allowed), 1.5f, 1);
  const float share = doubted ? 1 : earned * near;
  s->level = doubted     ? between(model, reading, jump->base, allowed)
             : share < 1 ? reading + share * (model - reading)
                         : model;
  const float slope =
      s->elapsed > 0 ? bounded(between(change, 0, before, 0) / s->elapsed) : s->rate;
  const int followed = jump->open > 0 && fabsf(s->level - reading) <= fabsf(s->level - jump->base);
  const float fastest =
      bounded(allowed + 2 * most(fabsf(change), fabsf(before))) / most(s->elapsed, 1);
  s->rate = slope + near * (within(known(out->rate), fastest) - slope);
  s->agreed = followed ? 0 : moving_on * near, s->elapsed = 0, s->model = model;
  s->dwell = dwelt(p, s, s->level, dt), s->longest = most(s->longest, fabsf(s->dwell));
  s->lowest = least(s->lowest, s->level), s->highest = most(s->highest, s->level);
  const float edge = p->margin * (s->highest - s->lowest);
  const float at_edge = flag(s->level > s->highest - edge) - flag(s->level < s->lowest + edge);
  s->frontier += (at_edge - s->frontier) / least(rough->changes + 1, p->roughness.span);
  s->mean += (s->level - s->mean) / least(rough->changes + 1, p->span);
  return share;
}

INLINE float guard_silence(const Guard *p, GuardState *s, float reading, float model, float dt,
                           const Sample *sample) {
  const float stride = sample->stride;
  const float strides = s->elapsed / stride;
  const float drift = bounded(p->overshoot * s->rate * s->elapsed);
  const float wander = bounded(least(s->errors[LEVEL], 4 * s->roughness.recent) * strides *
                               least(p->wander[0] * strides, p->wander[1]));
  const float margin = p->margin * (s->highest - s->lowest) + 3 * most_noise(&s->roughness);
  float level = s->level + s->agreed * between(model - s->model, 0, drift, wander);
  const float lasting = square(most(s->frontier * sign(drift), 0));
  const float beyond = s->level + drift * most(1 / most(strides, 1), lasting);
  level = clip(level, least(s->lowest - margin, beyond), most(s->highest + margin, beyond));
  const float age = least(s->roughness.changes / 2 + 1, p->span);
  const float trend = s->level + bounded((s->level - s->mean) * (strides / age));
  s->dwell = dwelt(p, s, level, dt);
  const float stay = fabsf(s->dwell) / (s->longest + p->silence * stride);
  level += ramp(stay, p->overstaying[0], p->overstaying[1]) *
           (between(level, trend, s->mean, 0) - level);
  const float roaming = s->longest / (stride * (s->roughness.changes + 1));
  const float caution = p->caution[0] * ramp(roaming, p->caution[1] / 2, p->caution[1]) *
                        ramp(strides, p->caution[2] / 4, p->caution[2]) * (1 - sample->held);
  level += caution * (s->level + square(s->frontier) * (trend - s->level) / 2 - level);
  const float stands = flag(s->glitches.open > 0) * ramp(strides, p->silence, 2 * p->silence);
  return level + stands * (reading - level);
}

INLINE void guard(const Guard *p, GuardState *s, const Token *token, float wraps, Output *out) {
  const Anchors *a = &token->anchors;
  const Sample *sample = &token->sample;
  out->rejected = most(out->rejected, sample->refused);
  if (isnan(a->origin) || isnan(sample->last)) return;
  const float reading = apart(sample->last, sample->last_residue, a->origin, a->residue, wraps);
  const float model = is_finite(out->posterior[1]) ? bounded(out->posterior[1]) : reading;
  const int fresh = is_finite(sample->value) && sample->held == 0;
  float level, sides[2] = {model - out->posterior[0], out->posterior[2] - model};
  for (int i = 0; i < 2; i++) sides[i] = bounded(most(known(sides[i]), 0));
  follow_origin(s, a, reading, wraps);
  s->elapsed = least(s->elapsed + token->cues.dt, p->longest_gap);
  if (fresh) {
    const float share = guard_reading(p, s, sample, reading, model, token->cues.dt, out);
    const float plain = bounded(p->band_deviations * known(out->noise));
    for (int i = 0; i < 2; i++) sides[i] += (1 - share) * most(plain - sides[i], 0);
    level = s->level, out->rate = s->rate, out->rejected *= share;
  } else {
    level = guard_silence(p, s, reading, model, token->cues.dt, sample);
    sides[0] = most(sides[0], level - model), sides[1] = most(sides[1], model - level);
    out->rate = s->rate + s->agreed * (bounded(known(out->rate)) - s->rate);
  }
  if (sample->on_change != 0) {
    level = reading, out->rate = out->acceleration = 0, out->rejected = sample->refused;
    sides[0] = sides[1] = p->band_deviations * known(sample->noise_std);
  }
  if (sample->max_rate >= 0) out->rate = within(out->rate, sample->max_rate * a->period);
  out->posterior[0] = level - sides[0], out->posterior[2] = level + sides[1];
  out->posterior[1] = level;
}

#endif
