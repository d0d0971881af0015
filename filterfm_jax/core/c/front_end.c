/* See front_end.py. */

#define CLEARLY_WILD 3.f

/* One row as the core takes it. Arrays that are null count as NaN. */
typedef struct {
  float dt;
  const ffm_real *y, *noise_std, *inputs;
} Row;

static float halves(const ffm_real *values, int index, float *residue) {
  const ffm_real x = values ? values[index] : NAN;
  const float value = x >= -FLT_MAX && x <= FLT_MAX ? (float)x : NAN;
  *residue = known((float)(x - value));
  return value;
}

static void step_inputs(const ffm_filter *f, float *state, const ffm_real *values) {
  for (int k = 0; WHOLE && k < f->inputs; k++) {
    float residue;
    const float value = halves(values, k, &residue);
    input_step((Input *)block(state, &f->input, k), value, residue);
  }
}

/* Takes the predictors through the rows that a regular clock has dropped, as empty ones. */
static void bridge(const ffm_filter *f, float *state, const Work *w, int dropped) {
  for (int n = 0; n < f->channels; n++) {
    const Channel *c = channel_of(f, state, n);
    Sample *x = &w->found[n].sample, *real = &w->found[n].real;
    x->fresh = 0, x->stamps_rescale = x->rows_rescale = x->relative_noise = 1;
    x->by_stamps = x->by_rows = (1 - c->traits.on_change) / greater(c->intake.rows_per_reading, 1);
    real->by_stamps = greater(real->by_stamps - (float)dropped * x->by_stamps, 0);
    real->by_rows = greater(real->by_rows - (float)dropped * x->by_rows, 0);
  }
  for (int row = 0; row < dropped; row++) step_inputs(f, state, NULL), bank_step(f, state, w);
  for (int n = 0; n < f->channels; n++) w->found[n].sample = w->found[n].real;
}

static void observe_channel(const ffm_filter *f, float *state, const Work *w, int n) {
  Channel *c = channel_of(f, state, n);
  const Findings *found = w->found + n;
  const Sample *x = &found->sample;
  const Verdict *v = &found->verdict;
  Observation *o = observation_of(f, w->observations, n);
  o->origin = c->intake.origin, o->origin_residue = c->intake.origin_residue;
  o->unit = c->intake.unit, o->stride = c->intake.stride, o->restart = (float)x->asleep;
  const int doubted =
      c->traits.outliers > 0 && !v->trusted && fabsf(v->miss) > CLEARLY_WILD * v->limit;
  o->standing = (float)(doubted || (!x->fresh && x->by_stamps == 0));
  o->fresh = (float)x->fresh, o->wild = (float)v->wild, o->reading = x->step;
  o->blend = found->blend, o->trend = dot(found->weights, found->belief.level, TRENDS);
  o->rate = dot(found->weights, found->belief.velocity, TRENDS);
  o->scale = gate_scale(&c->gate, x), o->growth = found->growth, o->elapsed = found->elapsed;
  o->low = found->low, o->high = found->high, o->origin_step = v->trusted ? x->step : 0;
  memcpy(o->rates, found->belief.velocity + FIRST_MOVING, sizeof o->rates);
  memcpy(o->accelerations, found->belief.acceleration + FIRST_ACCELERATING,
         sizeof o->accelerations);
  memcpy(levels_of(o), found->estimates, (size_t)f->at.estimates * sizeof(float));
  memcpy(levels_of(o), found->belief.level, sizeof found->belief.level);

  float best[2], *next = features_of(f, o);
  estimate_features(f, block(state, &f->scores, n), found, o,
                    take(&next, 3 * (size_t)f->at.estimates), best);
  sample_features(c, found, o, best, take(&next, SAMPLE_FEATURES));
  jumps_step(&c->jumps, x, v, o->blend, found->rate * lesser(o->dt, 1), o->dt, o->scale,
             c->traits.outliers > 0, take(&next, JUMP_FEATURES));
  spectrum_features(&c->spectrum, take(&next, SPECTRUM_FEATURES));
  if (f->lags) *next++ = found->repetition;
  if (f->at.memory)
    memcpy(take(&next, MEMORY_FEATURES), found->features, MEMORY_FEATURES * sizeof(float));
  if (f->at.plant) *next = found->features[MEMORY_FEATURES];

  c->gate.low -= o->origin_step, c->gate.high -= o->origin_step, c->jumps.before -= o->origin_step;
  if (v->trusted)
    c->intake.origin = c->intake.last, c->intake.origin_residue = c->intake.last_residue;
  if (gate_is_lost(&c->gate, x, v)) c->intake.unit = 0;
}

/* Fills the observations of `w` from one row. */
static Tick observe(const ffm_filter *f, float *state, const Work *w, const Row *row) {
  const Tick tick = clock_tick((Clock *)block(state, &f->clock, 0), row->dt);
  for (int n = 0; n < f->channels; n++) {
    Channel *c = channel_of(f, state, n);
    Findings *found = w->found + n;
    Observation *o = observation_of(f, w->observations, n);
    float residue, unused, value = halves(row->y, n, &residue);
    found->tones = 0;
    if (WHOLE && f->tones.count)
      found->tones = tones_step((Tones *)block(state, &f->tones, n), &value, &residue,
                                tick.interval, c->traits.wraps > 0);
    const Sample x = found->sample = found->real = intake_step(
        &c->intake, &c->traits, &tick, value, residue, halves(row->noise_std, n, &unused));
    if (x.asleep) restart_channel(f, state, n, &x);
    if (x.stamps_rescale > SUDDEN_RESCALE) trends_restart(&c->trends, &x);
    const int even = trends_are_even(&c->trends);
    o->dt = even ? x.by_rows : x.by_stamps, o->rescale = even ? x.rows_rescale : x.stamps_rescale;
  }
  if (tick.dropped) bridge(f, state, w, tick.dropped);
  step_inputs(f, state, row->inputs), bank_step(f, state, w);
  for (int n = 0; n < f->channels; n++) observe_channel(f, state, w, n);
  if (WHOLE && f->pooled) pooled_features(f, w);
  return tick;
}
