/* Takes the guarded estimate through the post-filter. See postfilter/refinement.py. */
#ifndef FFM_REFINEMENT_C
#define FFM_REFINEMENT_C

#include "bandwidth.c"
#include "guard.c"

typedef struct {
  Evidence evidence;
  float origin, residue, level, lively;
  Refined last;
  struct {
    float mean, size;
  } travel;
  LowPass low_pass;
} RefinementState;

/* What a token needs again, once the network has run on its block. */
typedef struct {
  Heard heard;
  Offers offers;
  Output out;
  float begun, unit, usual, room, count, elapsed, gradual, resting;
} Pending;

typedef struct {
  Postfilter postfilter;
  Bandwidth bandwidth;
  float room, overstated[2], coarse, lone_stair, spans[2], white_enough, larger[2], short_gap[2];
  float long_gap[3], quiet[2], smooth[2];
  size_t states;
} Refinement;

static inline void refinement_set_up(Refinement *p, Setup *setup, int tokens, int used) {
  bandwidth_set_up(&p->bandwidth, setup);
  p->room = read_number(setup, "ROOM_FOR_COLOUR"), p->coarse = read_number(setup, "COARSE");
  p->lone_stair = read_number(setup, "LONE_STAIR");
  read_some(setup, "SHORT_GAP", p->short_gap, 2, 2);
  read_some(setup, "LONG_GAP", p->long_gap, 3, 3), read_some(setup, "QUIET", p->quiet, 2, 2);
  read_some(setup, "SMOOTH_NOISE", p->smooth, 2, 2);
  p->white_enough = read_number(setup, "WHITE_ENOUGH");
  read_some(setup, "TRAVEL_SPANS", p->spans, 2, 2),
      read_some(setup, "LARGER_SIGNAL", p->larger, 2, 2);
  read_some(setup, "OVERSTATED", p->overstated, 2, 2);
  if (!used) return;
  postfilter_set_up(&p->postfilter, setup, tokens);
  p->states = PER_CHANNEL(state, RefinementState);
}

static inline void refinement_name(const Refinement *p, Naming *naming) {
#define NAME_IN(part, field, count)                                                          \
  name_part(naming, #field, "float32", p->states + FIELD_AT(RefinementState, part.field), 2, \
            count, 1, naming->channels, (int)FLOATS(RefinementState))
#define NAME_ONE(part, field)                                                                \
  name_part(naming, #field, "float32", p->states + FIELD_AT(RefinementState, part.field), 1, \
            naming->channels, (int)FLOATS(RefinementState))
#define NAME(field) NAME_VALUE(RefinementState, p->states, field)
  naming->prefix = "carry/watch/refinement/";
  NAME(origin), NAME(residue), NAME(level), NAME(lively);
#undef NAME
#define NAME(field) NAME_ONE(last, field)
  naming->prefix = "carry/watch/refinement/last/";
  NAME(level), NAME(rate), NAME(acceleration), NAME(below), NAME(above), NAME(rate_reach);
  NAME(noise), NAME(noise_time);
#undef NAME
  naming->prefix = "carry/watch/refinement/travel/";
  NAME_ONE(travel, mean), NAME_ONE(travel, size);
#define NAME(field) NAME_IN(evidence.trends, field, BLOCK)
  naming->prefix = "carry/watch/refinement/evidence/trends/";
  NAME(level), NAME(velocity), NAME(acceleration), NAME(ll), NAME(lv), NAME(la), NAME(vv), NAME(va),
      NAME(aa);
#undef NAME
#define NAME(field) NAME_IN(evidence, field, BLOCK)
  naming->prefix = "carry/watch/refinement/evidence/";
  NAME(misses), NAME(recent), NAME(bias), NAME_IN(evidence, resonators, 4 * BLOCK), NAME(bands);
  NAME(peaks), NAME_IN(evidence, tallies, 4);
#undef NAME
#define NAME(field) NAME_ONE(evidence, field)
  NAME(innovation), NAME(unit), NAME(count), NAME(elapsed), NAME(since), NAME(jumps);
#undef NAME
#define NAME(field) NAME_ONE(low_pass, field)
  naming->prefix = "carry/watch/refinement/low_pass/";
  NAME(bandwidth), NAME(real), NAME(imaginary), NAME(lag), NAME(noise), NAME(count);
#undef NAME
#undef NAME_ONE
#undef NAME_IN
}

INLINE void refinement_init(const Refinement *p, const Row *row) {
  for (int c = 0; c < row->channels; c++) {
    RefinementState *s = STATES(RefinementState, p->states) + c;
    s->origin = NAN, evidence_restart(&p->postfilter.analysis, &s->evidence);
  }
}

/* The half before the network. */
INLINE void refinement_observe(const Refinement *p, RefinementState *s, const Token *token,
                               const RoughnessState *rough, float is_gradual, float wraps,
                               Pending *pending, float *features) {
  const Anchors *a = &token->anchors;
  const Sample *sample = &token->sample;
  const Output *out = &pending->out;
  pending->begun = flag(!isnan(a->origin) && !isnan(sample->last) && sample->on_change == 0);
  if (pending->begun == 0) {
    fill(features, 0, POST_FEATURES);
    return;
  }
  const float value = out->posterior[1];
  const float reading = apart(sample->last, sample->last_residue, a->origin, a->residue, wraps);
  const float motion =
      isnan(s->origin)
          ? 0
          : apart(a->origin, a->residue, s->origin, s->residue, wraps) + (value - s->level);
  const Heard heard = {wrapped(bounded(motion), wraps),
                       bounded(reading - value),
                       bounded(reading - known(out->prior)),
                       value - out->posterior[0],
                       out->posterior[2] - value,
                       known(out->rate),
                       known(out->acceleration),
                       known(out->noise),
                       out->rejected,
                       rough->first,
                       rough->repeats,
                       sample->stride,
                       known(sample->noise_std),
                       token->cues.dt,
                       flag(is_finite(sample->value) && sample->held == 0)};
  pending->heard = heard, s->origin = a->origin, s->residue = a->residue, s->level = value;
  evidence_step(&p->postfilter.analysis, &s->evidence, &heard);
  post_tokenise(&s->evidence, &heard, features, &pending->offers);
  pending->unit = s->evidence.unit, pending->count = s->evidence.count;
  pending->elapsed = s->evidence.elapsed, pending->gradual = is_gradual;
  pending->resting = rough->resting;
  pending->room =
      bounded(p->room * rough->first) * flag(fabsf(rough->stair) / p->lone_stair < rough->first);
  pending->usual = s->evidence.misses[MIDDLE] + s->evidence.unit / 100;
}

INLINE void refined_mix(Refined *a, const Refined *b, float share) {
#define MIX(field) a->field = (1 - share) * a->field + share * b->field
  if (!(share > 0)) return;
  MIX(level), MIX(rate), MIX(acceleration), MIX(below), MIX(above), MIX(rate_reach), MIX(noise);
  MIX(noise_time);
#undef MIX
}

/* The half after it. */
INLINE void refine(const Refinement *p, RefinementState *s, const Token *token,
                   const float *outputs, Pending *pending) {
  const Heard *row = &pending->heard;
  Output *out = &pending->out;
  out->rate_reach = 0, out->noise_time = token->sample.stride;
  if (pending->begun == 0) return;
  const float unit = pending->unit, stride = row->stride;
  const float room = pending->room, present = token->cues.present;
  Refined found = {0,          0,     0, row->below, row->above, (row->below + row->above) / stride,
                   row->noise, stride};
  const Refined x = post_judge(&p->postfilter, &pending->offers, outputs);
  const Refined proposed = {between(bounded(unit * x.level), 0, row->residual, room),
                            within(bounded(unit * x.rate), room) / stride,
                            within(bounded(unit * x.acceleration), room) / stride / stride,
                            bounded(unit * x.below),
                            bounded(unit * x.above),
                            bounded(unit * x.rate_reach / stride),
                            bounded(unit * x.noise),
                            x.noise_time * stride};
  const float count = most(pending->count, 1),
              gain = row->fresh / least(count / 3 + 1, p->spans[1]);
  s->travel.mean = bounded(s->travel.mean - row->motion);
  s->travel.mean += row->fresh / least(count, p->spans[0]) * (proposed.level - s->travel.mean);
  s->travel.size += gain * (fabsf(proposed.level - s->travel.mean) - s->travel.size);
  s->travel.size *= flag(count > 1);
  const float colour = most(proposed.noise - p->white_enough * row->noise, 0) + unit / 1e4f;
  const float trust =
      row->hint > 0 ? ramp(ratio(row->hint, pending->usual), p->overstated[0], p->overstated[1])
                    : ramp(ratio(s->travel.size, colour), p->larger[0], p->larger[1]);
  const float belied = flag(!(row->hint > 0)) * ramp(pending->resting, p->quiet[0], p->quiet[1]) *
                       ramp(x.noise_time, p->smooth[0], p->smooth[1]);
  refined_mix(&found, &proposed, flag(unit > 0 && count >= 3) * trust * (1 - belied));
  const float recent = ramp(pending->elapsed / stride, p->long_gap[0], p->long_gap[1]);
  const float slack = recent * room + p->long_gap[2] * found.noise;
  found.level = pending->gradual * between(found.level, 0, row->residual, slack);
  const float slope =
      row->rate + found.rate - row->dt / 2 * (row->acceleration + found.acceleration);
  const float pull = bounded(s->last.level - row->motion + bounded(row->dt * slope) - found.level);
  const float coasting = (1 - present) * most(1 - pending->elapsed / stride / p->short_gap[0], 0);
  const float reach = p->short_gap[1] * row->noise;
  found.level += pending->gradual * coasting * within(pull, most(2 * reach - fabsf(pull), 0));
  refined_mix(&found, &s->last, (1 - present) * (1 - row->dt));
  found.level += row->rejected * (s->last.level - found.level);
  const float stuck = s->lively * present * flag(token->sample.change == 0);
  found.below = most(found.below, stuck * s->last.below);
  found.above = most(found.above, stuck * s->last.above);
  if (row->fresh != 0 && token->sample.change != 0) s->lively = flag(row->repeats < p->coarse);

  const float motion = row->motion + found.level - s->last.level, period = token->anchors.period;
  const float residual = (1 - row->rejected) * (row->residual - found.level);
  s->last = found, found.rate = bounded(row->rate + found.rate);
  found.acceleration = bounded(row->acceleration + found.acceleration);
  if (s->low_pass.bandwidth > 0)
    bandwidth_step(&p->bandwidth, &s->low_pass, &found, motion, residual, row, period);
  const float level = out->posterior[1] + found.level, most_rate = token->sample.max_rate;
  out->posterior[0] = level - found.below, out->posterior[1] = level,
  out->posterior[2] = level + found.above;
  out->rate = most_rate >= 0 ? within(found.rate, most_rate * period) : found.rate;
  out->acceleration = found.acceleration, out->noise = found.noise;
  out->rate_reach = found.rate_reach, out->noise_time = found.noise_time;
}

#endif
