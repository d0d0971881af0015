/* See features.py. */

#define SAMPLE_FEATURES 37
#define POOLED_FEATURES (TRENDS + 4)
#define MISS_GAIN 0.7f
#define FAST_SCORE_GAIN 2.f
#define SLOW_SCORE_GAIN 10.f

static int count_features(const ffm_filter *f) {
  return 3 * f->at.estimates + SAMPLE_FEATURES + JUMP_FEATURES + SPECTRUM_FEATURES +
         (f->lags ? 1 : 0) + (f->at.memory ? MEMORY_FEATURES : 0) + (f->at.plant ? 1 : 0) +
         f->pooled * POOLED_FEATURES;
}

/* Gives the logs of the best fast and slow scores, which the features are measured from. */
static void estimate_features(const ffm_filter *f, const float *scores, const Findings *found,
                              const Observation *o, float *to, float *best) {
  const int count = f->at.estimates;
  const float target = o->fresh > 0 ? o->reading : o->blend, unit = 1 / (o->scale * o->growth);
  SIMD
  for (int k = 0; k < count; k++)
    to[k] = MISS_GAIN * squashed((target - found->estimates[k]) * unit);
  SIMD
  for (int k = 0; k < 2 * count; k++) to[count + k] = logarithm(scores[k] + 0.01f);
  for (int span = 0; span < 2; span++) {
    float *logs = to + (1 + span) * count;
    const float least = best[span] = least_of(logs, f->at.predictions);
    const float gain = span ? SLOW_SCORE_GAIN : FAST_SCORE_GAIN;
    SIMD
    for (int k = 0; k < count; k++) logs[k] = MISS_GAIN * squashed(gain * (logs[k] - least));
  }
}

static void sample_features(const Channel *c, const Findings *found, const Observation *o,
                            const float *best, float *to) {
  const Sample *x = &found->sample;
  const Intake *s = &c->intake;
  const Gate *g = &c->gate;
  const float unit = 1 / o->scale, miss = found->verdict.miss * unit / o->growth;
  const float middle = (g->high + g->low) / 2, span = g->high - g->low + o->scale;
  const float sizes[] = {1 + s->run,
                         o->elapsed + 0.05f,
                         o->dt + 0.02f,
                         greater(s->rows_per_reading, 1),
                         squared(o->growth),
                         (1 + g->count) / 100,
                         squared(g->fast * unit + 0.02f),
                         squared(g->slow * unit + 0.02f),
                         squared(x->usual_change * unit + 0.02f),
                         (g->high - g->low) * unit / 30 + 0.02f,
                         squared(1 + g->wild_run),
                         x->hint < 0 ? 1 : squared(squared(clipped(x->hint * unit, 0.05f, 100))),
                         x->relative_noise};
  const float signed_sizes[] = {miss, fabsf(miss), x->change * unit, fabsf(x->change * unit)};
  const float rest[] = {o->fresh,
                        (float)x->repeat,
                        (float)(s->hold > 0),
                        2 * s->repeats,
                        s->coarse,
                        3 * s->turning,
                        (float)trends_are_even(&c->trends),
                        o->wild,
                        (float)found->verdict.shift,
                        3 * g->echo,
                        squashed(6 * c->moments.skew[0]),
                        squashed(6 * c->moments.skew[1]),
                        best[0],
                        best[1],
                        (float)(x->hint >= 0),
                        greater(c->traits.outliers, 0),
                        greater(-c->traits.outliers, 0),
                        c->traits.on_change,
                        within(2 * (o->blend - middle) / span, 3),
                        within(2 * (o->blend - x->step) / span, 3)};
  SIMD
  for (size_t k = 0; k < FLOATS(sizes); k++) to[k] = within(logarithm(sizes[k]) / 2, 6);
  to += FLOATS(sizes);
  SIMD
  for (size_t k = 0; k < FLOATS(signed_sizes); k++) to[k] = MISS_GAIN * squashed(signed_sizes[k]);
  memcpy(to + FLOATS(signed_sizes), rest, sizeof rest);
}

/* What the series' other channels show. It comes last among the features. */
static void pooled_features(const ffm_filter *f, const Work *w) {
  const int slow = 2 * f->at.estimates, miss = 3 * f->at.estimates + 14;
  float scores[TRENDS] = {0}, awake = 0, fresh = 0, misses = 0, wild = 0;
  for (int n = 0; n < f->channels; n++) {
    Observation *o = observation_of(f, w->observations, n);
    const float counted = (float)w->found[n].sample.awake, *features = features_of(f, o);
    add_scaled(scores, features + slow, counted, TRENDS);
    awake += counted, fresh += o->fresh, misses += features[miss], wild += o->wild;
  }
  for (int n = 0; n < f->channels; n++) {
    Observation *o = observation_of(f, w->observations, n);
    float *features = features_of(f, o), *to = features + f->features - POOLED_FEATURES;
    const float others = greater(fresh - o->fresh, 1);
    for (int k = 0; k < TRENDS; k++) to[k] = scores[k] / greater(awake, 1) - features[slow + k];
    to[TRENDS] = (misses - features[miss]) / others, to[TRENDS + 1] = 2 * (wild - o->wild) / others;
    to[TRENDS + 2] = logarithm(clipped(awake, 1, LARGEST_GROUP)) / 2;
    to[TRENDS + 3] = (float)(f->inputs > 0);
  }
}
