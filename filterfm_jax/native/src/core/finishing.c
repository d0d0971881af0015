/* The small recursions after the network. See network/streaming/finishing.py. */
#ifndef FFM_FINISHING_C
#define FFM_FINISHING_C

#include "output.c"

typedef struct {
  float level, rate, acceleration, sides[2], kept, slack, usual[2], floor[2], log_scale;
} FinishState;

typedef struct {
  float smoothing, most_lag, band_span, most_repeats, continuation, bend, agreement, horizon, alarm,
      alarm_rate, alarm_step, largest_log;
  size_t states;
} Finishing;

static inline void finishing_set_up(Finishing *p, Setup *setup) {
  setup->prefix = "finishing.";
  READ(p, smoothing), READ(p, most_lag), READ(p, band_span), READ(p, most_repeats);
  READ(p, continuation), READ(p, bend), READ(p, agreement), READ(p, horizon), READ(p, alarm),
      READ(p, alarm_rate), READ(p, alarm_step);
  p->largest_log = logf(read_number(setup, "largest_scale"));
  p->states = PER_CHANNEL(state, FinishState);
}

static inline void finishing_name(const Finishing *p, Naming *naming) {
#define NAME(field) NAME_VALUE(FinishState, p->states, field)
#define NAME_SIDES(field) NAME_VALUES(FinishState, p->states, field, 2)
  naming->prefix = "carry/finish/last/";
  NAME(level), NAME(rate), NAME(acceleration), NAME_SIDES(sides);
  naming->prefix = "carry/finish/";
  NAME(kept), NAME(slack), NAME_SIDES(usual), NAME_SIDES(floor), NAME(log_scale);
#undef NAME
#undef NAME_SIDES
}

INLINE void finish(const Finishing *p, FinishState *s, const Cues *cues, Output *out) {
  const int present = cues->present != 0;
  const float dt = cues->dt;
  float level = out->posterior[1], widening = 1;
  float sides[2] = {level - out->posterior[0], out->posterior[2] - level};
  if (present) {
    s->kept = cues->overstatement > 1 ? 1 - powf(cues->overstatement, -p->smoothing) : 0;
    s->slack = p->most_lag * cues->hint;
  }
  if (s->kept > 0) {
    const float share = powf(s->kept, most(dt, 1));
    widening = powf(1 - s->kept, -0.5f / p->smoothing);
    level += within(share * (s->level + dt * s->rate - level), s->slack);
    out->rate += share * (s->rate - out->rate);
    out->acceleration += share * (s->acceleration - out->acceleration);
  }
  for (int i = 0; i < 2; i++) {
    sides[i] *= widening;
    if (cues->repeat != 0) {
      sides[i] = most(sides[i], s->floor[i]);
    } else if (present) {
      s->usual[i] += (sides[i] - s->usual[i]) / p->band_span;
      s->floor[i] = cues->repeats < p->most_repeats ? most(sides[i], s->usual[i]) : 0;
    }
  }
  if (!present) {
    const float bend = 1 + (p->bend - 1) * clip(dt - 1, 0, 1);
    const float reached = s->level + dt * (s->rate + dt * bend * s->acceleration / 2);
    const float reach = (sides[0] + sides[1]) / 2, distance = fabsf(reached - level) / reach;
    const float later = distance < 10
                            ? clip(dt - 1, 0, 1) / (1 + square(dt / p->horizon)) * p->continuation /
                                  (1 + square(square(distance / p->agreement)))
                            : 0;
    const float soon = most(1 - dt, 0);
    if (later + soon > 0) level += (later + soon) * (reached - level);
    out->rate += soon * (s->rate + least(dt, 1) * s->acceleration - out->rate);
    out->acceleration += soon * (s->acceleration - out->acceleration);
    for (int i = 0; i < 2; i++) sides[i] += soon * (s->sides[i] - sides[i]);
  }
  copy(s->sides, sides, 2);
  s->level = level - cues->moved, s->rate = out->rate, s->acceleration = out->acceleration;
  out->posterior[0] = level - s->sides[0], out->posterior[2] = level + s->sides[1];
  out->posterior[1] = level;

  out->surprise = present ? known(out->surprise) * expf(-s->log_scale) : NAN;
  if (present) {
    s->log_scale += p->alarm_step * (flag(fabsf(out->surprise) > p->alarm) - p->alarm_rate);
    s->log_scale = clip(s->log_scale, 0, p->largest_log);
  }
}

#endif
