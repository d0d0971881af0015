/* The post-filter's network. See postfilter/network.py, whose factors are part of the revision. */
#ifndef FFM_POSTFILTER_C
#define FFM_POSTFILTER_C

#include "evidence.c"
#include "modules.c"

enum { POST_FEATURES = 8 * BLOCK, POST_OUTPUTS = 4 * BLOCK, MOST_DEPTH = 4 };

/* What the outputs are measured from. `sizes` are in the evidence's unit. */
typedef struct {
  Partial offsets[3];
  float sizes[5];
} Offers;

/* `level` is an offset from the first network's estimate. */
typedef struct {
  float level, rate, acceleration, below, above, rate_reach, noise, noise_time;
} Refined;

typedef struct {
  Analysis analysis;
  Dense layers[MOST_DEPTH + 1];
  void *allocation;
  float leash, least_gate;
  int depth, stride;
  size_t rows[2];
} Postfilter;

/* `tokens` is the most that one block holds. */
static inline void postfilter_set_up(Postfilter *p, Setup *setup, int tokens) {
  analysis_set_up(&p->analysis, setup);
  setup->prefix = "postfilter.";
  READ(p, leash), READ(p, least_gate);
  const int width = read_count(setup, "width", BLOCK, MOST_WIDTH);
  p->depth = read_count(setup, "depth", 1, MOST_DEPTH),
  p->stride = more(padded(width), POST_FEATURES);
  size_t floats = BLOCK;
  for (int n = 0; n <= p->depth; n++) {
    p->layers[n] =
        dense_of(n ? width : (int)POST_FEATURES, n < p->depth ? width : (int)POST_OUTPUTS);
    floats += (size_t)((p->layers[n].inner + 1) * p->layers[n].columns);
  }
  demand(setup, width % BLOCK == 0, "width", "must be a multiple of 16");
  if (setup->message[0]) return;
  p->allocation = calloc(floats, sizeof(float));
  demand(setup, p->allocation != NULL, "The weights", "do not fit in memory");
  if (!p->allocation) return;
  float *next = aligned(p->allocation);
  setup->prefix = "postfilter/";
  for (int n = 0; n <= p->depth; n++) {
    Dense *layer = p->layers + n;
    char name[32];
    layer->kernel = next, next += (layer->inner + 1) * layer->columns;
    snprintf(name, sizeof name, "layer_%d/kernel", n);
    dense_load(setup, layer, name, 0, layer->inner, 0, layer->columns);
    snprintf(name, sizeof name, "layer_%d/bias", n);
    dense_load(setup, layer, name, layer->inner, 1, 0, layer->columns);
  }
  for (int i = 0; i < 2; i++) p->rows[i] = reserve(&setup->work, (double)tokens * p->stride);
}

INLINE float log_ratio(float a, float b) { return logarithm(clip(ratio(a, b), 1e-4f, 1e4f)); }
INLINE float relative(float a, float b) { return copysignf(ratio(fabsf(a), b), a); }

INLINE void post_tokenise(const Evidence *s, const Heard *row, float *features, Offers *offers) {
  const TrendState *trends = &s->trends;
  const float unit = s->unit, stride = row->stride, usual = most(s->misses[MIDDLE], unit / 100);
  const float rate = row->rate * stride, acceleration = row->acceleration * stride * stride;
  OVER (i, 0, BLOCK) {
    const float miss = most(s->misses[i], unit / 100);
    offers->offsets[0][i] = relative(trends->level[i], unit);
    offers->offsets[1][i] = relative(trends->velocity[i] * stride - rate, unit);
    offers->offsets[2][i] =
        relative(trends->acceleration[i] * stride * stride - acceleration, unit);
    features[i] = squash(relative(trends->level[i], usual));
    features[BLOCK + i] = log_ratio(miss, unit);
    features[2 * BLOCK + i] = 2 * log_ratio(most(s->recent[i], miss / 100), miss);
    features[3 * BLOCK + i] = within(relative(s->bias[i], miss), 4);
    features[4 * BLOCK + i] = logarithm(clip(s->bands[i], 1e-4f, 1e4f)) * (1 / 1.5f) + 1.5f;
    features[5 * BLOCK + i] = 2 * logarithm(most(s->peaks[i], 0.5f) * (1 / 1.6f));
  }
  const float sizes[5] = {row->below, row->above, row->noise, s->misses[SLOWEST], usual};
  for (int i = 0; i < 5; i++) offers->sizes[i] = ratio(sizes[i], unit);

  /* The first 26 scalars are logarithms, which are taken together. */
  const float *velocities = offers->offsets[1], noise = row->noise;
  const Partial over = {
      row->below,    row->above,      noise,         row->roughness,
      s->tallies[0], s->tallies[1],   s->tallies[2], row->hint > 0 ? row->hint : unit,
      row->residual, row->innovation, rate,          acceleration,
      row->motion,   velocities[7],   velocities[9], velocities[13]};
  const Partial rest = {1 + least(ratio(fabsf(row->residual), noise), 1e3f),
                        1 + least(ratio(fabsf(row->innovation), noise), 1e3f),
                        1 + least(ratio(fabsf(rate), noise), 1e3f),
                        1 + s->count,
                        1 + s->since,
                        1 + 1e3f * s->jumps,
                        1 + s->elapsed / stride,
                        stride,
                        clip(trends->ll[2], 1e-4f, 1e4f),
                        clip(trends->ll[MIDDLE], 1e-4f, 1e4f),
                        3 * s->tallies[3],
                        8 / (s->count + 4),
                        row->rejected,
                        row->repeats,
                        row->fresh,
                        flag(row->hint > 0)};
  static const Partial factors = {1, 1, 1, 1 / 3.f, 1 / 3.f, 1 / 3.f, 0.5f, 0.5f, 1 / 3.f, 1 / 3.f};
  OVER (i, 0, BLOCK) {
    const float size = ratio(fabsf(over[i]), i < 13 ? unit : 1);
    const float found = logarithm(i < 8 ? clip(size, 1e-4f, 1e4f) : 1 + least(size, 1e3f));
    features[6 * BLOCK + i] = i < 8 ? found / 2 : copysignf(found, over[i]);
    features[7 * BLOCK + i] = i < 10 ? factors[i] * logarithm(most(rest[i], 1e-4f)) : rest[i];
  }
}

/* The tokens' features are in the first of the two areas. It returns their outputs. */
static inline const float *postfilter_run(const Postfilter *p, const Row *row, int tokens) {
  float *x = row->work + p->rows[0], *y = row->work + p->rows[1];
  for (int n = 0; n <= p->depth; n++) {
    float *next = y;
    apply(p->layers + n, x, p->stride, y, p->stride, tokens);
    for (int t = 0; n < p->depth && t < tokens; t++)
      rectify(y + t * p->stride, p->layers[n].columns);
    y = x, x = next;
  }
  return x;
}

/* In the evidence's unit, and per stride. The first three are corrections. */
INLINE Refined post_judge(const Postfilter *p, const Offers *offers, const float *outputs) {
  Partial odds[2], weights[2], gains, totals[3];
  OVER (i, 0, BLOCK) odds[0][i] = -2 * outputs[i], odds[1][i] = -2 * outputs[2 * BLOCK + i];
  const float best[2] = {minimum(odds[0], BLOCK), minimum(odds[1], BLOCK)};
  OVER (i, 0, BLOCK) {
    const float head = outputs[3 * BLOCK + i];
    weights[0][i] = exponential(best[0] - odds[0][i]),
    weights[1][i] = exponential(best[1] - odds[1][i]);
    totals[0][i] = weights[0][i] * (1 + outputs[BLOCK + i]) * offers->offsets[0][i];
    totals[1][i] = weights[1][i] * offers->offsets[1][i];
    totals[2][i] = weights[1][i] * offers->offsets[2][i];
    gains[i] = exponential(i < 3 ? 2 - 2 * head : clip(head, -12, 8));
  }
  float found[3];
  for (int n = 0; n < 3; n++) {
    const float gate = 1 / (1 + gains[n]);
    found[n] =
        least(gate, most(2 * gate - p->least_gate, 0)) * sum(totals[n]) / sum(weights[n > 0]);
  }
  const float *g = gains + 3, *sizes = offers->sizes, spread = sizes[3];
  const float reading = offers->offsets[0][AT_READING], slack = p->leash * sizes[4];
  const Refined refined = {
      clip(found[0], least(reading, 0) - slack, most(reading, 0) + slack),
      found[1],
      found[2],
      g[0] * sizes[0] + square(g[1]) / 20 + square(g[2]) * spread / 400,
      g[3] * sizes[1] + square(g[4]) / 20 + square(g[5]) * spread / 400,
      g[6] * (sizes[0] + sizes[1]) / 6 + square(g[7]) / 50 + g[8] * spread / 1e3f,
      g[9] * sizes[2] + square(g[10]) / 50,
      g[11]};
  return refined;
}

#endif
