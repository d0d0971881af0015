/* Running least-squares autoregression, as a lattice. See predictors/autoregression.py. */
#ifndef FFM_AUTOREGRESSION_C
#define FFM_AUTOREGRESSION_C

#include "protocol.c"

enum { MOST_STAGES = 32, MOST_LOW_ORDERS = 4 };
typedef float Stages[MOST_STAGES];

typedef struct {
  Stages backward_error, forward_gain, backward_gain, forward_energy, backward_energy;
} Lattice;

typedef struct {
  float forgetting, ridge, shrinkage, largest_gain, furthest;
  int place, order, low_orders[MOST_LOW_ORDERS], count, gains_shown;
  size_t states;
} Autoregression;

static inline int autoregression_set_up(Autoregression *p, Setup *setup) {
  float orders[MOST_LOW_ORDERS];
  setup->prefix = "Autoregression.";
  READ(p, forgetting), READ(p, ridge), READ(p, shrinkage), READ(p, largest_gain);
  p->furthest = read_number(setup, "FURTHEST_GUESS");
  p->order = read_count(setup, "order", 1, MOST_STAGES);
  p->gains_shown = read_count(setup, "gains_shown", 0, fewer(p->order, BLOCK));
  read_count(setup, "free_running", 1, 1);
  p->count = read_some(setup, "low_orders", orders, 0, MOST_LOW_ORDERS) + 1;
  for (int i = 0; i + 1 < p->count; i++)
    p->low_orders[i] = as_count(setup, "low_orders", orders[i], 0, p->order);
  p->states = PER_CHANNEL(state, Lattice);
  return p->count;
}

static inline void autoregression_name(const Autoregression *p, Naming *naming) {
  naming->prefix = "carry/front_end/bank/predictors/1/";
#define NAME(field) NAME_VALUES(Lattice, p->states, field, p->order)
  NAME(backward_error), NAME(forward_gain), NAME(backward_gain);
  NAME(forward_energy), NAME(backward_energy);
#undef NAME
}

INLINE float shrunk_guess(const Autoregression *p, const Lattice *s, float variance) {
  const float precision = 1 / variance;
  Partial total = {0};
  OVER (i, 0, MOST_STAGES) {
    const float significance =
        square(square(s->forward_gain[i]) * s->backward_energy[i] * precision);
    const float kept = 1 - p->shrinkage / (p->shrinkage + significance);
    OWN(total) += s->forward_gain[i] * s->backward_error[i] * kept;
  }
  return sum(total);
}

INLINE void autoregression_predict(const Autoregression *p, const Row *row, int c) {
  const Lattice *s = STATES(Lattice, p->states) + c;
  Signal *signal = row->per_channel + c;
  float *levels = signal->scored + p->place;
  for (int n = 0; n + 1 < p->count; n++) {
    float total = 0;
    for (int i = 0; i < p->low_orders[n]; i++) total += s->forward_gain[i] * s->backward_error[i];
    levels[n] = signal->context.baseline + total;
  }
  levels[p->count - 1] = signal->context.baseline + shrunk_guess(p, s, signal->context.variance);
  copy(signal->gains, s->forward_gain, BLOCK);
}

INLINE float own_guess(const Autoregression *p, const Lattice *s, const Context *context) {
  const float limit = p->furthest * sqrtf(context->spread + context->variance);
  return within(shrunk_guess(p, s, context->variance), limit);
}

static inline void lattice_shift(const Autoregression *p, Lattice *s, float value, float fresh,
                                 float variance) {
  const float ridge = p->ridge * variance, keep = fresh != 0 ? p->forgetting : 1;
  Stages terms, leverage, forwards, levers, backwards;
  SIMD
  for (int i = 0; i < MOST_STAGES; i++) {
    const float old = s->backward_error[i];
    terms[i] = s->forward_gain[i] * old;
    leverage[i] = least(old * old / (p->forgetting * s->backward_energy[i] + ridge), 1e12f);
  }
  float left = value, lever = 1;
  for (int i = 0; i < MOST_STAGES; i++) {
    forwards[i] = left, levers[i] = lever;
    left -= terms[i], lever += leverage[i];
  }
  SIMD
  for (int i = 0; i < MOST_STAGES; i++) {
    const float old = s->backward_error[i], forward = forwards[i], weight = fresh / levers[i];
    const float backward = old - s->backward_gain[i] * forward;
    s->forward_energy[i] = keep * s->forward_energy[i] + weight * forward * forward;
    s->backward_energy[i] = keep * s->backward_energy[i] + weight * old * old;
    const float ahead = weight * old * (forward - terms[i]) / (s->backward_energy[i] + ridge);
    const float behind = weight * forward * backward / (s->forward_energy[i] + ridge);
    s->forward_gain[i] = within(s->forward_gain[i] + ahead, p->largest_gain);
    s->backward_gain[i] = within(s->backward_gain[i] + behind, p->largest_gain);
    backwards[i] = i + 1 < p->order ? backward : 0;
  }
  s->backward_error[0] = value;
  copy(s->backward_error + 1, backwards, MOST_STAGES - 1);
}

INLINE void autoregression_skip(const Autoregression *p, const Row *row, int c) {
  Lattice *s = STATES(Lattice, p->states) + c;
  const Context *context = &row->per_channel[c].context;
  lattice_shift(p, s, own_guess(p, s, context), 0, context->variance);
}

INLINE void autoregression_update(const Autoregression *p, const Row *row, int c) {
  Lattice *s = STATES(Lattice, p->states) + c;
  const Signal *signal = row->per_channel + c;
  const Reading *reading = &signal->reading;
  const float value = reading->fresh != 0 || signal->sample.slow != 0
                          ? reading->value - signal->context.baseline
                          : own_guess(p, s, &signal->context);
  lattice_shift(p, s, value, reading->fresh, reading->variance);
}

INLINE void autoregression_restart(const Autoregression *p, const Row *row, int c) {
  memset(STATES(Lattice, p->states) + c, 0, sizeof(Lattice));
}

#endif
