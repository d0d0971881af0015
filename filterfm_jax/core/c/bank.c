/* See bank.py. */

#define FAST_SCORE_SPAN 10.f
#define SLOW_SCORE_SPAN 250.f
#define SCORE_GROWTH 16.f
#define WORST_SCORE 1e3f
#define FAST_SCORE_SHARE 0.1f
#define FIRST_SHARPNESS 2.f
#define SHARPENING 0.5f
#define SHARPNESS 16.f
#define SLOW_SENSOR 1.55f
#define LARGEST_LEARNED 1e3f
#define SUDDEN_RESCALE 4.f
#define SKEW_SPAN 400.f
static const float SKEWED_TRENDS[] = {7, 9};

/* What one row finds in one channel. */
typedef struct {
  Sample sample, real; /* They differ while dropped rows are bridged. */
  Verdict verdict;
  Belief belief;
  float estimates[MOST_ESTIMATES], weights[TRENDS], features[MEMORY_FEATURES + 1];
  float blend, rate, growth, elapsed, low, high, repetition, tones;
} Findings;

typedef struct {
  Findings *found;
  Context *contexts;
  Reading *readings;
  float *observations, *scratch;
} Work;

/* A prediction's weight falls with a power of its score. */
static void blend_weights(const float *handicaps, int count, float readings, float *weights) {
  const float power = lesser(FIRST_SHARPNESS + SHARPENING * readings, SHARPNESS);
  const float least = least_of(handicaps, count);
  SIMD
  for (int k = 0; k < count; k++)
    weights[k] = exponential(greater(power * (least - handicaps[k]), -40));
  const float sum = total(weights, count);
  SIMD
  for (int k = 0; k < count; k++) weights[k] /= sum;
}

static void handicaps_of(const ffm_filter *f, const float *scores, float *handicaps) {
  const float *slow = scores + f->at.estimates;
  SIMD
  for (int k = 0; k < f->at.predictions; k++)
    handicaps[k] = logarithm(slow[k] + FAST_SCORE_SHARE * scores[k] + 1e-6f);
}

static void restart_channel(const ffm_filter *f, float *state, int n, const Sample *x) {
  Channel *c = channel_of(f, state, n);
  gate_restart(&c->gate, x), trends_restart(&c->trends, x);
  memset(&c->spectrum, 0, sizeof c->spectrum), memset(&c->moments, 0, sizeof c->moments);
  c->jumps.size = 0;
  fill(block(state, &f->scores, n), 1, 2 * f->at.estimates);
}

static void predict_trends(const ffm_filter *f, float *state, const Work *w, int n) {
  Channel *c = channel_of(f, state, n);
  Findings *found = w->found + n;
  const Sample *x = &found->sample;
  const float scale = gate_scale(&c->gate, x), margin = gate_margin(&c->gate, scale);
  float handicaps[MOST_ESTIMATES];
  found->low = c->gate.low - margin, found->high = c->gate.high + margin;
  trends_predict(&c->trends, x, found->low, found->high, &found->belief);
  found->elapsed = trends_are_even(&c->trends) ? c->trends.by_rows : c->trends.by_stamps;
  handicaps_of(f, block(state, &f->scores, n), handicaps);
  blend_weights(handicaps, TRENDS, c->gate.count, found->weights);
  found->growth = trends_growth(&c->trends, &found->belief, x, found->weights, c->gate.count);
  found->rate = dot(found->weights, found->belief.velocity, TRENDS);
  const Context context = {dot(found->weights, found->belief.level, TRENDS),
                           scale,
                           c->gate.count,
                           x->usual_change,
                           c->moments.mean,
                           c->moments.variance,
                           c->moments.baseline};
  w->contexts[n] = context;
  memcpy(found->estimates, found->belief.level, sizeof found->belief.level);
  fill(found->estimates + TRENDS, context.trend, MOST_ESTIMATES - TRENDS);
  fill(found->features, 0, MEMORY_FEATURES + 1);
}

static void predict_learned(const ffm_filter *f, float *state, const Work *w, int phase) {
  const Input *inputs = (const Input *)block(state, &f->input, 0);
  const int together = f->vector_shape.together;
  float joint[CLASSES] = {0}, awake = 0;
  for (int n = 0; WHOLE && n < f->memory.count; n++) {
    const Memory m = memory_at(block(state, &f->memory, n), f->memory_rows);
    memory_add_joint(&m, w->contexts + n, joint), awake += (float)w->found[n].sample.awake;
  }
  for (int i = 0; WHOLE && f->memory.count && i < CLASSES; i++) joint[i] /= greater(awake, 1);
  for (int n = 0; n < f->channels; n++) {
    Findings *found = w->found + n;
    const Context *c = w->contexts + n;
    if (f->autoregression.count) {
      const Autoregression a = autoregression_at(block(state, &f->autoregression, n), f->lags);
      found->estimates[f->at.autoregression] = autoregression_predict(&a, c);
      found->repetition = repetition(&a, c);
    }
    if (WHOLE && f->memory.count) {
      const Memory m = memory_at(block(state, &f->memory, n), f->memory_rows);
      memory_predict(&m, c, joint, phase, found->estimates + f->at.memory, found->features);
    }
    if (WHOLE && f->vector.count && n % together == 0) {
      const VectorGroup g = vector_at(block(state, &f->vector, n / together), &f->vector_shape);
      vector_predict(&g, c, inputs, found->estimates + f->at.vector, FLOATS(Findings));
    }
    if (WHOLE && f->plant.count) {
      const Plant p = plant_at(block(state, &f->plant, n), f->inputs);
      found->estimates[f->at.plant] =
          plant_predict(&p, c, inputs, found->features + MEMORY_FEATURES);
    }
  }
}

static float held_in_range(const Findings *found, float level, float otherwise) {
  return is_finite(level) ? clipped(level, found->low, found->high) : otherwise;
}

/* Blends the predictions, judges the reading, and tames it for the predictors that learn. */
static void judge_reading(const ffm_filter *f, float *state, const Work *w, int n) {
  Channel *c = channel_of(f, state, n);
  Findings *found = w->found + n;
  const Sample *x = &found->sample;
  const Context *context = w->contexts + n;
  const int unread = !x->fresh && c->intake.rows_per_reading > SLOW_SENSOR;
  float handicaps[MOST_ESTIMATES], weights[MOST_ESTIMATES], *levels = found->estimates;
  for (int k = TRENDS; k < f->at.predictions; k++)
    levels[k] =
        unread || !x->awake ? context->trend : held_in_range(found, levels[k], context->trend);
  handicaps_of(f, block(state, &f->scores, n), handicaps);
  blend_weights(handicaps, f->at.predictions, c->gate.count, weights);
  const float blend = found->blend = dot(weights, levels, f->at.predictions);
  const Verdict v = found->verdict = gate_judge(&c->gate, x, blend, found->growth);

  float least = blend, most = blend;
  for (int k = TRENDS; k < f->at.predictions; k++)
    least = lesser(least, levels[k]), most = greater(most, levels[k]);
  Reading *r = w->readings + n;
  r->fresh = x->fresh, r->blend = blend, r->relative_noise = x->relative_noise;
  r->trusted = x->fresh && x->step >= least - v.limit && x->step <= most + v.limit;
  r->raw = blend + within(v.miss, greater(LARGEST_LEARNED * context->scale, v.limit));
  r->value = v.trusted ? r->raw : clipped(r->raw, least - v.limit, most + v.limit);
  r->innovation = (r->value - blend) / found->growth;
  r->origin_step = v.trusted ? r->value : 0;
}

static void regress(const ffm_filter *f, float *state, const Work *w, int phase) {
  for (int n = 0; f->at.cross && n < f->channels; n++)
    fill(w->found[n].estimates + f->at.cross, w->found[n].blend, CROSS_ESTIMATES);
  for (int k = 0; k < f->cross.count; k++) {
    const int first = k * f->group;
    const CrossGroup g = cross_at(block(state, &f->cross, k), f->group);
    cross_step(&g, w->contexts + first, w->readings + first, fewer(f->group, f->channels - first),
               phase, w->found[first].estimates + f->at.cross, FLOATS(Findings), w->scratch);
  }
  for (int n = 0; n < f->channels; n++) {
    Findings *found = w->found + n;
    float *levels = found->estimates;
    for (int k = f->at.predictions; k < f->at.estimates; k++) {
      if (k == f->at.stacking)
        levels[k] = stacking_step(block(state, &f->stacking, n), levels + TRENDS, k - TRENDS,
                                  w->contexts + n, w->readings + n, phase, w->scratch);
      levels[k] = held_in_range(found, levels[k], found->blend);
    }
  }
}

static void update_learned(const ffm_filter *f, float *state, const Work *w, int phase) {
  const int together = f->vector_shape.together;
  for (int n = 0; n < f->channels; n++) {
    const Context *c = w->contexts + n;
    const Reading *r = w->readings + n;
    if (f->autoregression.count) {
      const Autoregression a = autoregression_at(block(state, &f->autoregression, n), f->lags);
      autoregression_update(&a, c, r, phase, w->scratch);
    }
    if (WHOLE && f->memory.count) {
      const Memory m = memory_at(block(state, &f->memory, n), f->memory_rows);
      memory_update(&m, r, phase);
    }
    if (WHOLE && f->vector.count && n % together == 0) {
      const VectorGroup g = vector_at(block(state, &f->vector, n / together), &f->vector_shape);
      vector_update(&g, c, r, phase, w->scratch);
    }
    if (WHOLE && f->plant.count) {
      const Plant p = plant_at(block(state, &f->plant, n), f->inputs);
      plant_update(&p, c, r);
    }
  }
}

static void search_memories(const ffm_filter *f, float *state, const Work *w) {
  float *joint = w->scratch, *recent = joint + f->memory_rows, lags[CLASSES];
  const Memory first = memory_at(block(state, &f->memory, 0), f->memory_rows);
  fill(joint, 0, memory_reach(&first));
  for (int n = 0; n < f->channels; n++) {
    const Memory m = memory_at(block(state, &f->memory, n), f->memory_rows);
    memory_search(&m, &f->fading, w->contexts + n, joint, recent);
  }
  best_of_classes(joint, memory_reach(&first), lags);
  for (int n = 0; n < f->channels; n++) {
    const Memory m = memory_at(block(state, &f->memory, n), f->memory_rows);
    memory_adopt(&m, &f->fading, lags);
  }
}

static void update_channel(const ffm_filter *f, float *state, const Work *w, int n) {
  Channel *c = channel_of(f, state, n);
  Findings *found = w->found + n;
  const Sample *x = &found->sample;
  const Verdict *v = &found->verdict;
  const Reading *r = w->readings + n;
  const float scale = gate_scale(&c->gate, x), count = c->gate.count;
  const float unit = 1 / (scale * found->growth), value = r->value;
  Moments *m = &c->moments;
  if (r->trusted) {
    float *fast = block(state, &f->scores, n), *slow = fast + f->at.estimates;
    SIMD
    for (int k = 0; k < f->at.estimates; k++) {
      const float most = lesser(SCORE_GROWTH * (1 + slow[k]), WORST_SCORE);
      const float error = lesser(squared((value - found->estimates[k]) * unit), most);
      fast[k] = averaged(fast[k], error, count + 1, FAST_SCORE_SPAN);
      slow[k] = averaged(slow[k], error, count + 1, SLOW_SCORE_SPAN);
    }
    for (int i = 0; i < 2; i++) {
      const int k = (int)SKEWED_TRENDS[i];
      const float miss = within((value - found->estimates[k]) * unit / sqrtf(slow[k] + 1e-6f), 4);
      m->skew[i] = averaged(m->skew[i], miss * fabsf(miss) - 1.6f * miss, count + 16, SKEW_SPAN);
    }
  }
  if (x->fresh) {
    const float level = found->blend + within(v->miss, v->limit);
    spectrum_update(&c->spectrum, &f->bands, level, scale, count);
    c->spectrum.level = v->trusted ? 0 : level;
    m->variance = averaged(m->variance, squared(value - m->mean), count + 1, MOMENTS_SPAN);
    m->mean = averaged(m->mean, value, count + 1, MOMENTS_SPAN);
  }
  m->baseline += BASELINE_RATE * (value - m->baseline);
  m->mean -= r->origin_step, m->baseline -= r->origin_step;
  trends_update(&c->trends, &found->belief, x, v, w->contexts[n].scale, count);
}

/* Takes every predictor through the samples in `w`. */
static void bank_step(const ffm_filter *f, float *state, const Work *w) {
  float *position = block(state, &f->phase, 0);
  const int phase = (int)*position;
  for (int n = 0; n < f->channels; n++) predict_trends(f, state, w, n);
  predict_learned(f, state, w, phase);
  for (int n = 0; n < f->channels; n++) judge_reading(f, state, w, n);
  if (WHOLE) regress(f, state, w, phase);
  update_learned(f, state, w, phase);
  if (WHOLE && f->memory.count && phase == PATCH - 1) search_memories(f, state, w);
  for (int n = 0; n < f->channels; n++) update_channel(f, state, w, n);
  *position = (float)((phase + 1) % PATCH);
}
