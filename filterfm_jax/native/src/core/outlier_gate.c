/* Keeps spikes and level shifts from the predictors. See predictors/outlier_gate.py. */
#ifndef FFM_OUTLIER_GATE_C
#define FFM_OUTLIER_GATE_C

#include "protocol.c"

typedef struct {
  float age, variances[3], wild_run, recent[2], peak, calm_run, calm_total;
} GateState;

typedef struct {
  float spans[3], fastest_fall, threshold, early_slack, shared_cap, shared_onset, wild_run;
  float shift_agreement, settling_age, calm_run, calm_ratio, most_counted;
  size_t states;
} OutlierGate;

static inline void gate_set_up(OutlierGate *p, Setup *setup) {
  setup->prefix = "gate.";
  READ_ALL(p, spans), READ(p, fastest_fall), READ(p, threshold), READ(p, early_slack);
  READ(p, shared_cap), READ(p, shared_onset), READ(p, wild_run), READ(p, shift_agreement);
  READ(p, settling_age), READ(p, calm_run), READ(p, calm_ratio);
  p->most_counted = read_number(setup, "MOST_COUNTED");
  p->states = PER_CHANNEL(state, GateState);
}

static inline void gate_name(const OutlierGate *p, Naming *naming) {
  naming->prefix = "carry/front_end/gate/";
#define NAME(field) NAME_VALUE(GateState, p->states, field)
  NAME(age), NAME_VALUES(GateState, p->states, variances, 3), NAME(wild_run);
  NAME_VALUES(GateState, p->states, recent, 2), NAME(peak), NAME(calm_run), NAME(calm_total);
#undef NAME
}

INLINE void gate_init(GateState *s) {
  memset(s, 0, sizeof *s);
  fill(s->variances, 1, 3);
}

INLINE float gate_variance(const OutlierGate *p, const GateState *s) {
  return least(s->variances[1], p->fastest_fall * s->variances[0]);
}

INLINE float raw_innovation(const Signal *signal) {
  return signal->centred.fresh != 0 ? signal->centred.step - signal->reading.blend : 0;
}

INLINE float gate_surprise(const GateState *s, const Signal *signal) {
  const float expected = signal->growth * most(s->variances[0], s->variances[1]);
  return least(square(raw_innovation(signal)) / expected, 1e12f);
}

/* `all_surprise` and `all_fresh` are sums over the series' per_channel, this one included. */
INLINE Verdict gate_judge(const OutlierGate *p, const GateState *s, const Signal *signal,
                          float all_surprise, float all_fresh, int seasoned) {
  const float innovation = raw_innovation(signal), step = signal->centred.step;
  Verdict verdict;
  verdict.shared_surprise = (1 - signal->copied) *
                            (all_surprise - least(signal->surprise, p->shared_cap)) /
                            (all_fresh - signal->centred.fresh + 1);
  const float plain = square(p->threshold + p->early_slack / most(s->age, 1));
  const float limit = plain * most(verdict.shared_surprise / p->shared_onset, signal->slack);
  verdict.sudden = flag(signal->centred.fresh != 0 && signal->surprise > plain);
  verdict.trust = s->age < 2 && !seasoned ? 1 : 1 / (1 + square(signal->surprise / limit));
  const int believed = verdict.trust < 0.5f && s->wild_run >= p->wild_run + signal->glitchy;
  const float jump = least(fabsf(innovation), fabsf(step));
  const int shifted = believed && fabsf(step - s->recent[0]) < p->shift_agreement * jump;
  verdict.innovation = shifted ? 0 : believed ? innovation : verdict.trust * innovation;
  verdict.shift = shifted ? innovation : 0;
  verdict.trusted = flag(signal->centred.fresh != 0 && (believed || verdict.trust >= 0.5f));
  return verdict;
}

INLINE void gate_update(const OutlierGate *p, GateState *s, const Signal *signal) {
  const Verdict *verdict = &signal->verdict;
  const float step = signal->centred.step, size = fabsf(step);
  s->variances[1] = gate_variance(p, s);
  if (signal->centred.fresh == 0) return;
  if (signal->centred.repeat == 0) {
    const float resolved = 1e-8f * square(verdict->trust * step) + 1e-20f;
    const float squared = most(square(verdict->innovation) / signal->growth, resolved);
    for (int i = 0; i < 3; i++) {
      const float rate = 1 / least(s->age + 1.5f, p->spans[i]);
      s->variances[i] = (1 - rate) * s->variances[i] + rate * squared;
    }
    s->age = least(s->age + 1, p->most_counted);
    if (verdict->trusted != 0) {
      const float calm = flag(size < s->peak / p->calm_ratio);
      s->calm_run = calm * (s->calm_run + 1), s->calm_total = calm * (s->calm_total + size);
      s->peak = most(s->peak, size);
    }
  }
  s->wild_run = verdict->trust < 0.5f && verdict->shift == 0 ? s->wild_run + 1 : 0;
  s->recent[1] = s->recent[0] - verdict->trusted * step;
  s->recent[0] = step - verdict->trusted * step;
}

/* The true size of a step, if the first readings held a spike; otherwise zero. */
INLINE float gate_false_start(const OutlierGate *p, const GateState *s) {
  const int spoiled = s->age <= p->settling_age && s->calm_run >= p->calm_run;
  return spoiled ? most(s->calm_total / p->calm_run, 1e-37f) : 0;
}

#endif
