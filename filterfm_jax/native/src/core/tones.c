/* Takes named tones and their harmonics off the readings. See predictors/tones.py. */
#ifndef FFM_TONES_C
#define FFM_TONES_C

#include "period.c"

enum { TONES = FFM_MOST_TONES, HARMONICS = 8, LINES = TONES * HARMONICS };

typedef struct {
  float frequency[TONES], phase[TONES], drift[TONES];
  float amplitudes[2][LINES], waves[3][2][LINES], weight[LINES], passed[2];
  float last, last_residue, count, elapsed, stride, change, usual, recent, peak;
} TonesState;

typedef struct {
  float memory[2], doubt, ridge, chance, drift, slowest_alias, most_counted;
  size_t states;
} Tones;

static inline void tones_set_up(Tones *p, Setup *setup, int used) {
  read_count(setup, "MOST_TONES", TONES, TONES),
      read_count(setup, "HARMONICS", HARMONICS, HARMONICS);
  read_some(setup, "TONE_MEMORY", p->memory, 2, 2);
  p->doubt = read_number(setup, "TONE_DOUBT"), p->ridge = read_number(setup, "TONE_RIDGE");
  p->chance = read_number(setup, "TONE_CHANCE"), p->drift = read_number(setup, "TONE_DRIFT");
  p->slowest_alias = read_number(setup, "SLOWEST_ALIAS");
  p->most_counted = 100 * read_number(setup, "MOST_COUNTED");
  if (used) p->states = PER_CHANNEL(state, TonesState);
}

static inline void tones_name(const Tones *p, Naming *naming) {
#define NAME(field) NAME_VALUE(TonesState, p->states, field)
#define NAME_ALL(field, count) NAME_VALUES(TonesState, p->states, field, count)
  naming->prefix = "carry/watch/tones/";
  NAME_ALL(frequency, TONES), NAME_ALL(phase, TONES), NAME_ALL(drift, TONES);
  NAME_ALL(amplitudes, 2 * LINES), NAME_ALL(waves, 6 * LINES), NAME_ALL(weight, LINES);
  NAME_ALL(passed, 2), NAME(last), NAME(last_residue), NAME(count), NAME(elapsed), NAME(stride);
  NAME(change), NAME(usual), NAME(recent), NAME(peak);
#undef NAME
#undef NAME_ALL
}

INLINE void tones_restart(TonesState *s) {
  memset(s->phase, 0, sizeof *s - offsetof(TonesState, phase));
}

INLINE float tones_pace(const Tones *p, const TonesState *s) {
  float pace = 0.5f;
  for (int n = 0; n < TONES; n++) {
    const float cycles = s->frequency[n] * s->stride, seen = fabsf(cycles - rintf(cycles));
    if (s->frequency[n] > 0)
      pace = least(pace, cycles > 0.5f && seen < p->slowest_alias ? 0.1f : seen);
  }
  return most(pace, 1e-5f);
}

/* Moves the phases on, and takes their phasors through the high-pass sections. */
INLINE void tones_turn(TonesState *s, float kept) {
  for (int n = 0; n < TONES; n++) {
    if (!(s->frequency[n] > 0)) continue;
    const float turns = s->frequency[n] * (1 + s->drift[n]) * s->elapsed;
    s->phase[n] += turns - rintf(turns), s->phase[n] -= floorf(s->phase[n]);
    const float cosine = cosf(6.28318531f * s->phase[n]), sine = sinf(6.28318531f * s->phase[n]);
    float now[2] = {cosine, sine};
    for (int i = n * HARMONICS; i < (n + 1) * HARMONICS; i++) {
      for (int k = 0; k < 2; k++) {
        const float once = s->count > 0 ? kept * s->waves[1][k][i] + now[k] - s->waves[0][k][i] : 0;
        s->waves[2][k][i] = kept * s->waves[2][k][i] + once - s->waves[1][k][i];
        s->waves[1][k][i] = once, s->waves[0][k][i] = now[k];
      }
      const float turned = now[0] * cosine - now[1] * sine;
      now[1] = now[0] * sine + now[1] * cosine, now[0] = turned;
    }
  }
}

static inline float tones_read(const Tones *p, TonesState *s, float change) {
  const float stride = s->count > 2 ? least(s->elapsed, 2 * s->stride) : s->elapsed;
  s->stride += (stride - s->stride) / clip(s->count - 1, 1, 16);
  const float pace = tones_pace(p, s), kept = most(1 - 3.14159265f * pace, 0);
  tones_turn(s, kept);
  if (s->count > 2)
    change = within(change, s->change > 0 ? bounded(6 * s->change) : 1e-6f * fabsf(change));
  const float first = bounded(kept * s->passed[0] + change);
  const float second = bounded(kept * s->passed[1] + first - s->passed[0]);
  float (*twice)[LINES] = s->waves[2], gains[LINES], total = 1, tones = 0;
  const float miss = bounded(second - dot(s->amplitudes[0], twice[0], LINES) -
                             dot(s->amplitudes[1], twice[1], LINES));

  const float memory = least(most(p->memory[0] / pace, p->memory[1]), s->count / 4 + 2);
  const int young = s->count < 4 + 1 / pace;
  const float size = young ? fabsf(miss) : least(fabsf(miss), 4 * s->usual + 0.02f * fabsf(miss));
  s->usual += (size - s->usual) * least(2 / memory, 1);
  s->recent = most(fabsf(miss), s->recent * (1 - pace));
  s->peak = most(fabsf(second), s->peak * (1 - pace / 2));
  const float trust = 1 / (1 + square(square(ratio(s->recent, s->usual) / p->doubt)));
  for (int i = 0; i < LINES; i++) {
    const float order = (float)(i % HARMONICS + 1),
                power = (square(twice[0][i]) + square(twice[1][i])) / 2;
    s->weight[i] = s->weight[i] * (1 - 1 / memory) + trust * power;
    gains[i] = trust / (s->weight[i] + p->ridge * memory * square(least(order, 3)));
    if (order * s->frequency[i / HARMONICS] * s->stride > 0.5f) gains[i] /= square(order);
    total += gains[i] * power;
  }
  const float unit = s->usual > 0 ? most(s->usual, 1e-4f * s->peak) : 1;
  for (int n = 0; n < TONES; n++) {
    float turning = 0, strengths = 0;
    if (!(s->frequency[n] > 0)) continue;
    for (int i = n * HARMONICS; i < (n + 1) * HARMONICS; i++) {
      float sized[2], moved[2];
      for (int k = 0; k < 2; k++) {
        const float step = gains[i] * twice[k][i] * (miss / total);
        s->amplitudes[k][i] = within(s->amplitudes[k][i] + step, bounded(3 * s->peak));
        sized[k] = within(s->amplitudes[k][i] / unit, 1e6f), moved[k] = within(step / unit, 1e6f);
      }
      const float strength = square(sized[0]) + square(sized[1]);
      const float shown =
          1 - square(least(p->chance / (s->weight[i] + 1e-3f) / (strength + 1e-12f), 1));
      turning += (sized[1] * moved[0] - sized[0] * moved[1]) / (float)(i % HARMONICS + 1);
      strengths += strength;
      tones += shown *
               (s->amplitudes[0][i] * s->waves[0][0][i] + s->amplitudes[1][i] * s->waves[0][1][i]);
    }
    const float chance = p->chance / (s->weight[n * HARMONICS] + 1e-3f);
    const float locked = young ? 0 : ramp(strengths / chance, 0.5f, 1.5f);
    const float cycles = most(s->frequency[n] * s->stride, 1e-5f);
    s->drift[n] += locked * turning / (strengths + chance / 6) / (6.28318531f * memory * cycles);
    s->drift[n] = within(s->drift[n] * (1 - (1 - locked) / (4 * memory)), p->drift);
  }
  s->passed[0] = first, s->passed[1] = second, s->elapsed = 0;
  s->change += (fabsf(change) - s->change) / clip(s->count, 1, 16);
  s->count = least(s->count + 1, p->most_counted);
  return bounded(tones);
}

/* Leaves the tones' part in the sample, and takes it off the reading. */
INLINE void tones_step(const Tones *p, TonesState *s, Sample *sample, float wraps, Tick tick) {
  if (!(s->frequency[0] > 0)) return;
  s->elapsed = s->count > 0 ? bounded(s->elapsed + tick.dt * tick.period) : 0;
  if (!is_finite(sample->value)) return;
  float change =
      s->count > 0 ? apart(sample->value, sample->residue, s->last, s->last_residue, wraps) : 0;
  if (s->count < 6 && s->change / 100 > fabsf(change)) tones_restart(s), change = 0;
  sample->tones = tones_read(p, s, change);
  s->last = sample->value, s->last_residue = sample->residue;
  const float value = sample->value - sample->tones;
  sample->residue += (sample->value - value) - sample->tones, sample->value = value;
}

#endif
