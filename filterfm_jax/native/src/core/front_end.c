/* One row's way to the network. See predictors/front_end.py. */
#ifndef FFM_FRONT_END_C
#define FFM_FRONT_END_C

#include "bank.c"
#include "centring.c"
#include "inputs.c"
#include "jumps.c"
#include "moments.c"
#include "outlier_gate.c"

typedef struct {
  Centring centring;
  OutlierGate gate;
  RunningMoments moments;
  Bank bank;
  JumpHistory jumps;
  InputConditioning inputs;
  float runaway, foreseen;
  int most_skipped;
  size_t before, changes;
} FrontEnd;

static inline void front_end_set_up(FrontEnd *p, Setup *setup) {
  centring_set_up(&p->centring, setup);
  gate_set_up(&p->gate, setup);
  moments_set_up(&p->moments, setup);
  jumps_set_up(&p->jumps, setup);
  inputs_set_up(&p->inputs, setup);
  bank_set_up(&p->bank, setup);
  setup->prefix = "";
  p->runaway = read_number(setup, "RUNAWAY"), p->foreseen = read_number(setup, "FORESEEN");
  p->most_skipped = read_count(setup, "most_skipped", 1, 1 << 10);
  p->before = PER_CHANNEL(work, MomentsState);
  p->changes = reserve(&setup->work, MOST_INPUTS);
}

static inline void front_end_name(const FrontEnd *p, Naming *naming) {
  centring_name(&p->centring, naming);
  gate_name(&p->gate, naming);
  moments_name(&p->moments, naming);
  bank_name(&p->bank, naming);
  jumps_name(&p->jumps, naming);
  inputs_name(&p->inputs, naming);
}

static inline void front_end_restart(const FrontEnd *p, const Row *row, int c) {
  gate_init(STATES(GateState, p->gate.states) + c);
  moments_init(STATES(MomentsState, p->moments.states) + c);
  jumps_init(&p->jumps, STATES(JumpState, p->jumps.states) + c);
  bank_restart(&p->bank, row, c);
}

/* The state is all zeros before this. */
static inline void front_end_init(const FrontEnd *p, const Row *row, const unsigned char *wraps) {
  fill(STATES(InputState, p->inputs.state)->last, NAN, MOST_INPUTS);
  dynamics_init(&p->bank.dynamics, row);
  for (int c = 0; c < row->channels; c++) {
    centring_init(STATES(CentringState, p->centring.states) + c, wraps && wraps[c]);
    front_end_restart(p, row, c);
  }
}

static inline void set_contexts(const FrontEnd *p, const Row *row) {
  for (int c = 0; c < row->channels; c++) {
    const MomentsState *m = STATES(MomentsState, p->moments.states) + c;
    const GateState *gate = STATES(GateState, p->gate.states) + c;
    const float variance = gate_variance(&p->gate, gate);
    const float steady = sqrtf(variance) * sqrtf(gate->variances[2]);
    const Context context = {m->gap,   variance, steady,    m->baseline,
                             m->taken, m->mean,  m->spread, m->motion};
    row->per_channel[c].context = context;
  }
}

/* Turns each signal's centred reading and blend into a verdict and a conditioned reading. */
static inline void condition(const FrontEnd *p, const Row *row, float slack) {
  GateState *gates = STATES(GateState, p->gate.states);
  float all_surprise = 0, all_fresh = 0;
  for (int c = 0; c < row->channels; c++) {
    Signal *signal = row->per_channel + c;
    jumps_expect(&p->jumps, STATES(JumpState, p->jumps.states) + c, signal);
    const int foreseen = signal->glitchy == 0 && bank_nearest_miss(&p->bank, signal) <
                                                     p->foreseen * fabsf(raw_innovation(signal));
    signal->slack = foreseen ? 1e6f : slack;
    moments_expect(&p->moments, STATES(MomentsState, p->moments.states) + c, signal);
    signal->surprise = gate_surprise(gates + c, signal);
    all_surprise += least(signal->surprise, p->gate.shared_cap), all_fresh += signal->centred.fresh;
  }
  for (int c = 0; c < row->channels; c++) {
    Signal *signal = row->per_channel + c;
    Reading *reading = &signal->reading;
    const int seasoned = signal->context.taken >= p->centring.patience;
    const Verdict verdict = signal->verdict =
        gate_judge(&p->gate, gates + c, signal, all_surprise, all_fresh, seasoned);
    copy(signal->recent, gates[c].recent, 2);
    gate_update(&p->gate, gates + c, signal);
    reading->value = reading->blend + verdict.innovation;
    reading->fresh = signal->centred.fresh, reading->trusted = verdict.trusted;
    reading->variance = gate_variance(&p->gate, gates + c);
    reading->innovation = verdict.innovation / sqrtf(signal->growth);
    reading->origin_step =
        verdict.trusted * (verdict.shift == 0 ? signal->centred.step : reading->blend);
    reading->rejected = raw_innovation(signal) - verdict.innovation - verdict.shift;
  }
}

/* The per_channel hold the row's samples and contexts. It leaves all that the tokens need. */
static inline void front_end_step(const FrontEnd *p, Row *row, const double *inputs) {
  InputState *known_inputs = STATES(InputState, p->inputs.state);
  MomentsState *moments = STATES(MomentsState, p->moments.states);
  float slack = 1, *changes = row->work + p->changes;
  row->inputs = known_inputs->level, row->input_changes = changes;
  for (int n = (int)least(rintf(row->dt) - 1, (float)p->most_skipped); n > 0; n--)
    bank_skip(&p->bank, row);
  if (p->inputs.count) {
    const float fading = expf(-p->moments.baseline_bandwidth * row->dt);
    slack = inputs_update(&p->inputs, row, inputs, fading, changes);
  }
  for (int c = 0; c < row->channels; c++) {
    CentringState *s = STATES(CentringState, p->centring.states) + c;
    row->per_channel[c].centred = centre(&p->centring, s, &row->per_channel[c].sample);
  }
  bank_predict(&p->bank, row);
  condition(p, row, slack);
  bank_update(&p->bank, row);
  memcpy(row->work + p->before, moments, (size_t)row->channels * sizeof *moments);
  for (int c = 0; c < row->channels; c++) {
    moments_update(&p->moments, moments + c, row->per_channel + c, row->dt);
    jumps_update(&p->jumps, STATES(JumpState, p->jumps.states) + c, row->per_channel + c, row->dt);
  }
}

/* Once the tokens are made: moves the origins, and starts any signal that is lost again. */
static inline void front_end_close(const FrontEnd *p, const Row *row, int retimed) {
  for (int c = 0; c < row->channels; c++) {
    const Signal *signal = row->per_channel + c;
    CentringState *s = STATES(CentringState, p->centring.states) + c;
    const float true_step = gate_false_start(&p->gate, STATES(GateState, p->gate.states) + c);
    const int asleep = signal->centred.present != 0 && signal->centred.awake == 0;
    if (signal->verdict.trusted != 0)
      s->origin = signal->sample.value, s->origin_residue = signal->sample.residue;
    const int outgrown = is_outgrown(&p->centring, signal);
    if (outgrown) s->unit = 0;
    if (true_step > 0) s->unit *= true_step;
    if (retimed || signal->sample.retimed != 0 || asleep || outgrown || true_step > 0 ||
        !(fabsf(signal->reading.blend) < p->runaway))
      front_end_restart(p, row, c);
  }
}

#endif
