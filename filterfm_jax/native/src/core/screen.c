/* Keeps wild numbers out of the known inputs. See predictors/screen.py. */
#ifndef FFM_SCREEN_C
#define FFM_SCREEN_C

#include "protocol.c"

typedef struct {
  float last, last_residue, below, above, passed, latest, latest_residue, waited;
} ScreenState;

typedef struct {
  float wild[3], most_counted;
  int count;
  size_t states;
} Screen;

static inline void screen_set_up(Screen *p, Setup *setup) {
  read_some(setup, "WILD_INPUT", p->wild, 3, 3);
  p->most_counted = read_number(setup, "MOST_COUNTED");
  p->count = setup->inputs;
  p->states = reserve(&setup->state, MOST_INPUTS * FLOATS(ScreenState));
}

static inline void screen_name(const Screen *p, Naming *naming) {
  if (!p->count) return;
  naming->prefix = "carry/watch/screen/";
#define NAME(field)                                                                           \
  name_part(naming, #field, "float32", p->states + FIELD_AT(ScreenState, field), 2, p->count, \
            (int)FLOATS(ScreenState), naming->channels, 0)
  NAME(last), NAME(last_residue), NAME(below), NAME(above), NAME(passed), NAME(latest),
      NAME(latest_residue);
  NAME(waited);
#undef NAME
}

/* NaN repeats the latest value, and a withheld one becomes NaN. Returns whether the input's first
 * value proved wrong. */
INLINE int screen_step(const Screen *p, ScreenState *s, Sample *now) {
  if (!is_finite(now->value)) {
    if (s->passed == 0) return 0;
    now->value = s->latest, now->residue = s->latest_residue;
  }
  const float again = fabsf(apart(now->value, now->residue, s->latest, s->latest_residue, 0));
  s->latest = now->value, s->latest_residue = now->residue;
  const float change =
      s->passed > 0 ? apart(now->value, now->residue, s->last, s->last_residue, 0) : 0;
  const float size = fabsf(change), span = s->below + s->above;
  const int repeats = again == 0 && span > 0 && size > p->wild[1] * span * s->waited;
  if (size > p->wild[0] * span && (s->waited == 0 || repeats)) {
    s->waited = least(s->waited + 1, p->most_counted), now->value = NAN;
    return 0;
  }
  const int anew = s->passed == 1 && s->waited > 0 && size > p->wild[2] * again;
  const float kept = anew ? 0 : change;
  s->below = most(s->below + kept, 0), s->above = most(s->above - kept, 0);
  s->last = now->value, s->last_residue = now->residue;
  s->passed = least(s->passed + 1, 2), s->waited = 0;
  return anew;
}

#endif
