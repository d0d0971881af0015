/* How a channel's jumps have turned out so far. See predictors/jumps.py. */
#ifndef FFM_JUMPS_C
#define FFM_JUMPS_C

#include "outlier_gate.c"

typedef struct {
  float steps, spikes, open, since, interval, size, latest, irregular[2], quantum, single;
} JumpState;

typedef struct {
  float span, duration, change_span, longest, irregular, young, glitchy[3];
  size_t states;
} JumpHistory;

static inline void jumps_set_up(JumpHistory *p, Setup *setup) {
  setup->prefix = "jumps.";
  READ(p, span), READ(p, duration), READ(p, change_span);
  p->longest = read_number(setup, "MOST_COUNTED");
  p->irregular = read_number(setup, "IRREGULAR"), p->young = read_number(setup, "YOUNG");
  read_some(setup, "GLITCHY", p->glitchy, 3, 3);
  p->states = PER_CHANNEL(state, JumpState);
}

static inline void jumps_name(const JumpHistory *p, Naming *naming) {
  naming->prefix = "carry/front_end/jumps/";
#define NAME(field) NAME_VALUE(JumpState, p->states, field)
  NAME(steps), NAME(spikes), NAME(open), NAME(since), NAME(interval), NAME(size), NAME(latest);
  NAME_VALUES(JumpState, p->states, irregular, 2), NAME(quantum), NAME(single);
#undef NAME
}

INLINE void jumps_init(const JumpHistory *p, JumpState *s) {
  memset(s, 0, sizeof *s);
  s->since = s->quantum = p->longest;
  fill(s->irregular, 1, 2);
}

INLINE void jumps_expect(const JumpHistory *p, const JumpState *s, Signal *signal) {
  const int at_random = s->irregular[0] > p->irregular;
  const int glitchy = at_random && s->spikes > p->glitchy[0] + 2 * s->steps;
  const int frequent = most(s->interval, s->since) < p->glitchy[1];
  signal->glitchy = flag(glitchy && frequent) * p->glitchy[2];
  signal->random_jumps =
      flag(glitchy || (at_random && s->steps <= s->spikes / 2 &&
                       (s->since > p->duration || signal->context.taken < p->young)));
}

INLINE float unlike(float a, float b) { return fabsf(a - b) / (fabsf(a) + fabsf(b) + 1e-20f); }

/* Leaves this row's features in the signal's `history`. */
INLINE void jumps_update(const JumpHistory *p, JumpState *s, Signal *signal, float dt) {
  const Centred *centred = &signal->centred;
  const float innovation = raw_innovation(signal), noise = sqrtf(signal->context.variance);
  const float since = least(s->since + dt, p->longest), change = fabsf(centred->step);
  const int wild = centred->fresh != 0 && signal->verdict.trust < 0.5f;
  const int begins = wild && since > p->duration,
            lasted = s->open > 0 && signal->verdict.shift != 0;
  const int passed = s->open > 0 && !lasted && since > p->duration;
  const int changed = signal->verdict.trusted != 0 && centred->repeat == 0 && change != 0;
  const int single = fabsf(change - s->quantum) < 0.02f * change;
  const float off = least(4 * unlike(since, s->interval), 1), seen = s->steps + s->spikes;
  float *features = signal->history;

  fill(features + 2, 0, 7);
  if (wild) {
    features[2] = 1, features[3] = flag(begins);
    features[4] = 1 - 2 * unlike(innovation, s->latest);
    features[5] = 1 - 2 * unlike(fabsf(innovation), fabsf(s->size));
    features[6] = sign(innovation * s->size);
    features[7] = logf(1 + fabsf(innovation) / noise) / 3;
    features[8] = 1 - 2 * off;
  }
  if (lasted || passed) {
    const float keep = 1 - 1 / p->span;
    s->steps = keep * s->steps + flag(lasted), s->spikes = keep * s->spikes + flag(passed);
    s->open = 0;
  }
  s->since = since;
  if (begins) s->open = 1;
  if (signal->verdict.sudden != 0 && since > p->duration) {
    const float rate = flag(seen > 0) / clip(seen, 2, p->span);
    s->irregular[0] += rate * (off - s->irregular[0]);
    s->irregular[1] += rate * (least(2 * unlike(innovation, s->size), 1) - s->irregular[1]);
    s->since = 0, s->interval = since, s->size = innovation;
  }
  if (centred->fresh != 0) s->latest = innovation - signal->verdict.shift;
  if (changed) {
    s->quantum = least(1.01f * s->quantum, change);
    s->single += (flag(single) - s->single) / p->change_span;
  }

  float logs[4] = {1 + s->steps, 1 + s->spikes, 1 + s->since, clip(s->quantum / noise, 0.05f, 20)};
  SIMD
  for (int i = 0; i < 4; i++) logs[i] = logarithm(logs[i]);
  features[0] = logs[0], features[1] = logs[1];
  features[9] = 2 - 2 * s->irregular[0], features[10] = 2 - 2 * s->irregular[1];
  features[11] = logs[2] / 4 - 1, features[12] = 1 - off;
  features[13] = 2 * s->single, features[14] = flag(changed && single), features[15] = logs[3] / 2;
}

#endif
