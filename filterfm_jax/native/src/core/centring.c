/* Turns raw readings into steps from the last trusted one. See predictors/centring.py. */
#ifndef FFM_CENTRING_C
#define FFM_CENTRING_C

#include "protocol.c"

typedef struct {
  float wraps, origin, origin_residue, unit, last, last_residue, run, last_run, hold;
} CentringState;

typedef struct {
  float longest_hold, patience, largest_step, least_variance;
  size_t states;
} Centring;

static inline void centring_set_up(Centring *p, Setup *setup) {
  setup->prefix = "centring.";
  READ(p, longest_hold), READ(p, patience);
  p->largest_step = read_number(setup, "LARGEST_STEP");
  p->least_variance = read_number(setup, "LEAST_VARIANCE");
  demand(setup, p->patience > 0, "patience", "must be positive");
  p->states = PER_CHANNEL(state, CentringState);
}

static inline void centring_name(const Centring *p, Naming *naming) {
  naming->prefix = "carry/front_end/";
  name_part(naming, "wraps", "bool", p->states, 1, naming->channels, (int)FLOATS(CentringState));
  naming->prefix = "carry/front_end/centring/";
#define NAME(field) NAME_VALUE(CentringState, p->states, field)
  NAME(origin), NAME(origin_residue), NAME(unit), NAME(last), NAME(last_residue);
  NAME(run), NAME(last_run), NAME(hold);
#undef NAME
}

INLINE void centring_init(CentringState *s, int wraps) {
  s->wraps = flag(wraps), s->origin = s->last = NAN;
}

INLINE Centred centre(const Centring *p, CentringState *s, const Sample *sample) {
  const float value = sample->value, residue = sample->residue;
  const int present = is_finite(value), first = present && isnan(s->origin);
  if (first) s->origin = value, s->origin_residue = residue;
  const float step =
      present ? wrapped((value - s->origin) + (residue - s->origin_residue), s->wraps) : 0;
  if (s->unit == 0 && step != 0 && s->run < p->patience)
    s->unit = most(fabsf(step), 1.41421356f * known(sample->noise_std));

  const int awake = s->unit > 0, repeat = value == s->last && residue == s->last_residue;
  const int fresh = present && awake && sample->held == 0;
  const int leap = least(fabsf(step), fabsf(value - s->last)) > p->largest_step * s->unit;
  if (present && !repeat && !first) {
    const float shorter = least(s->run, s->last_run), longer = most(s->run, s->last_run);
    const int steady =
        longer <= p->longest_hold && (longer - shorter <= 1 || longer == 2 * shorter);
    s->hold = steady ? shorter : 0, s->last_run = s->run, s->run = 1;
  } else {
    s->run = least(s->run + flag(present), p->longest_hold + 1);
  }
  if (present) s->last = value, s->last_residue = residue;
  const Centred centred = {within(awake ? step / s->unit : step, p->largest_step),
                           flag(present),
                           flag(repeat && present),
                           flag(fresh),
                           flag(awake),
                           flag(fresh && leap)};
  return centred;
}

INLINE int is_outgrown(const Centring *p, const Signal *signal) {
  return signal->verdict.trusted != 0 &&
         (signal->centred.leap != 0 || signal->reading.variance < p->least_variance);
}

#endif
