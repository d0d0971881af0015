/* See predictors/vector_autoregression.py. */

#define MOST_TOGETHER 16
#define MOST_TAPS 15
#define SHARED_TAPS 64
#define MOST_INPUT_TAPS 14
#define SHARED_INPUT_TAPS 56
#define ECHOES 4
#define TAP_GROWTH 1.18f
#define INPUT_TAP_GROWTH 1.3f
#define TAP_RIDGE 24.f
#define INPUT_RIDGE 12.f
#define VECTOR_SPAN 2048.f
#define VECTOR_PHASE 8

/* `together` channels form one regression, or none do if it is zero. */
typedef struct {
  int together, taps, echoes, inputs, input_taps, regressors;
} VectorShape;

/* Each channel has its trend, its taps and its echoes among the `regressors`. The inputs follow. */
typedef struct {
  const VectorShape *shape;
  Fit fit;
  float *regressors, *guesses, *rows;
} VectorGroup;

static VectorShape vector_shape(int channels, int inputs) {
  VectorShape s = {channels <= MOST_TOGETHER ? channels : inputs > 0, 0, 0, inputs, 0, 0};
  if (!s.together) return s;
  s.taps = fewer(MOST_TAPS, SHARED_TAPS / s.together), s.echoes = inputs ? ECHOES : 0;
  s.input_taps = inputs ? fewer(MOST_INPUT_TAPS, SHARED_INPUT_TAPS / inputs) : 0;
  s.regressors = s.together * (1 + s.taps + s.echoes) + inputs * s.input_taps;
  return s;
}

static size_t vector_floats(const VectorShape *s) {
  return fit_floats(s->regressors, s->together) + (size_t)(s->regressors + s->together + 1);
}

static VectorGroup vector_at(float *next, const VectorShape *s) {
  VectorGroup g = {s, fit_at(&next, s->regressors, s->together), NULL, NULL, NULL};
  g.regressors = take(&next, (size_t)s->regressors);
  g.guesses = take(&next, (size_t)s->together), g.rows = next;
  return g;
}

/* Each tap follows the one before it, more slowly than that one does. */
static void chain(float *taps, int count, float value, float growth) {
  float rate = 1;
  for (int k = 0; k < count; k++) {
    const float before = taps[k];
    taps[k] += rate * (value - before), value = before;
    if (k > 1) rate /= growth;
  }
}

static void vector_predict(const VectorGroup *g, const Context *c, const Input *inputs,
                           float *levels, size_t stride) {
  const VectorShape *s = g->shape;
  const int own = 1 + s->taps + s->echoes;
  for (int i = 0; i < s->together; i++) g->regressors[i * own] = c[i].trend - c[i].baseline;
  for (int k = 0; k < s->inputs; k++)
    chain(g->regressors + s->together * own + k * s->input_taps, s->input_taps,
          inputs[k].from_baseline, INPUT_TAP_GROWTH);
  for (int i = 0; i < s->together; i++) {
    const float reach = OUTSIZED * sqrtf(c[i].variance + squared(c[i].scale));
    g->guesses[i] = c[i].trend + within(fit_predict(&g->fit, i, g->regressors), reach);
    levels[(size_t)i * stride] = g->guesses[i];
  }
}

static void vector_solve(const VectorGroup *g, const Context *c, float *ridge) {
  const VectorShape *s = g->shape;
  const int own = 1 + s->taps + s->echoes, diagonal = s->regressors + s->together + 1;
  float share = 0;
  for (int i = 0; i < s->together; i++) {
    const float noise = squared(c[i].scale);
    fill(ridge + i * own, TAP_RIDGE * noise, own);
    share += noise / (c[i].variance + noise) / (float)s->together;
  }
  for (int k = 0; k < s->inputs; k++) {
    const int first = s->together * own + k * s->input_taps;
    for (int j = first; j < first + s->input_taps; j++)
      ridge[j] = INPUT_RIDGE * share / greater(*g->rows, 1) *
                 (g->fit.moments[j * diagonal] + g->fit.moments[first * diagonal]);
  }
  fit_solve(&g->fit, VECTOR_SPAN, ridge);
  *g->rows *= 1 - PATCH / VECTOR_SPAN;
}

static void vector_update(const VectorGroup *g, const Context *c, const Reading *r, int phase,
                          float *work) {
  const VectorShape *s = g->shape;
  const int own = 1 + s->taps + s->echoes;
  int counted = 0;
  float misses = 0;
  memcpy(work, g->regressors, (size_t)s->regressors * sizeof(float));
  for (int i = 0; i < s->together; i++) {
    float *taps = g->regressors + i * own + 1;
    work[s->regressors + i] = (r[i].fresh ? r[i].value : g->guesses[i]) - c[i].trend;
    counted |= r[i].fresh, misses += squared(r[i].innovation / (OUTSIZED * c[i].scale));
    chain(taps, s->taps, r[i].value - c[i].baseline, TAP_GROWTH);
    chain(taps + s->taps, s->echoes, g->guesses[i] - c[i].baseline, 1);
  }
  add_row(g->fit.moments, s->regressors, s->regressors + s->together, work,
          (float)counted / (1 + misses));
  *g->rows += (float)counted;
  if (phase == VECTOR_PHASE) vector_solve(g, c, work);
}
