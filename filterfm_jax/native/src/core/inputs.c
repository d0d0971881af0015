/* Conditions the known inputs, once for the whole series. See predictors/inputs.py. */
#ifndef FFM_INPUTS_C
#define FFM_INPUTS_C

#include "screen.c"

typedef struct {
  float last[MOST_INPUTS], last_residue[MOST_INPUTS], unit[MOST_INPUTS], level[MOST_INPUTS];
  float power[MOST_INPUTS], activity;
} InputState;

typedef struct {
  float span, stir_kept, excuse, largest_step;
  Screen screen;
  int count;
  size_t state;
} InputConditioning;

static inline void inputs_set_up(InputConditioning *p, Setup *setup) {
  screen_set_up(&p->screen, setup);
  setup->prefix = "inputs.";
  READ(p, span), READ(p, stir_kept), READ(p, excuse);
  p->largest_step = read_number(setup, "LARGEST_STEP");
  p->count = setup->inputs;
  p->state = reserve(&setup->state, FLOATS(InputState));
}

static inline void inputs_name(const InputConditioning *p, Naming *naming) {
  if (!p->count) return;
  naming->prefix = "carry/front_end/inputs/";
#define NAME(field)                                                                            \
  name_part(naming, #field, "float32", p->state + FIELD_AT(InputState, field), 2, p->count, 1, \
            naming->channels, 0)
  NAME(last), NAME(last_residue), NAME(unit), NAME(level), NAME(power);
#undef NAME
  name_part(naming, "activity", "float32", p->state + FIELD_AT(InputState, activity), 1,
            naming->channels, 0);
}

/* Float32's two halves of a number. One that is too large for it is infinite. */
INLINE Sample halved(double x) {
  Sample sample;
  memset(&sample, 0, sizeof sample);
  sample.value = sample.residue = sample.noise_std = NAN;
  if (fabs(x) < 3.4028235e38) sample.value = (float)x, sample.residue = (float)(x - (float)x);
  return sample;
}

/* Returns the outlier gate's slack. `fading` is what a row leaves of the level. */
static inline float inputs_update(const InputConditioning *p, const Row *row, const double *inputs,
                                  float fading, float *changes) {
  InputState *s = STATES(InputState, p->state);
  s->activity *= p->stir_kept;
  for (int k = 0; k < p->count; k++) {
    Sample now = halved(inputs ? inputs[k] : NAN);
    if (screen_step(&p->screen, STATES(ScreenState, p->screen.states) + k, &now)) s->last[k] = NAN;
    float change = 0;
    if (is_finite(now.value)) {
      if (is_finite(s->last[k]))
        change = (now.value - s->last[k]) + (now.residue - s->last_residue[k]);
      s->last[k] = now.value, s->last_residue[k] = now.residue;
    }
    if (s->unit[k] == 0) s->unit[k] = fabsf(change);
    change = within(s->unit[k] > 0 ? change / s->unit[k] : change, p->largest_step);
    changes[k] = change;
    s->power[k] += (square(change) - s->power[k]) / p->span;
    s->level[k] = s->level[k] * fading + change;
    s->activity = most(s->activity, square(change) / (s->power[k] + 1e-20f));
  }
  return clip(s->activity / 4, 1, p->excuse);
}

#endif
