/* See predictors/cross_channel_regression.py. */

#define CROSS_ESTIMATES 4
#define LARGEST_GROUP 128
#define CROSS_SPAN 768.f
#define CROSS_PHASE 12
#define RIDGE_PER_ROW 0.03f
#define RIDGE_PER_CHANNEL 3.f
#define SHARED_EVENT 0.15f
#define SLOPE_SPAN 128.f
#define SLOPE_DOUBT 1e-3f
#define STEEPEST_SLOPE 2.f
static const float OFFSET_SPANS[] = {16, 4};

/* Each array has the levels' part, and then the innovations'. */
typedef struct {
  int size;
  float *moments, *weights, *agreement, *power, *offsets, *rows;
} CrossGroup;

static size_t cross_floats(int size) { return (size_t)size * (4 * (size_t)size + 6) + 1; }
static size_t cross_work_floats(int size) { return (size_t)size * (2 * (size_t)size + 2); }

static CrossGroup cross_at(float *next, int size) {
  const size_t n = (size_t)size;
  CrossGroup g;
  g.size = size, g.moments = take(&next, 2 * n * n), g.weights = take(&next, 2 * n * n);
  g.agreement = take(&next, 2 * n), g.power = take(&next, 2 * n);
  g.offsets = take(&next, 2 * n), g.rows = next;
  return g;
}

/* A channel's weights on the others are its row of the inverse, over its own entry there. */
static void cross_solve(const CrossGroup *g, int part, const Context *c, int count, float *work) {
  const int n = g->size;
  float *moments = g->moments + part * n * n, *weights = g->weights + part * n * n;
  float *ridge = take(&work, (size_t)n), *factors = take(&work, (size_t)n);
  for (int i = 0; i < n; i++)
    ridge[i] = (i < count ? squared(c[i].scale) : 1) * (float)n *
               (RIDGE_PER_ROW * *g->rows + RIDGE_PER_CHANNEL);
  equilibrate(moments, n, n, ridge, work, 2 * n, factors);
  for (int i = 0; i < n; i++) fill(work + (2 * i + 1) * n, 0, n), work[(2 * i + 1) * n + i] = 1;
  eliminate(work, n, 2 * n);
  for (int i = 0; i < n; i++) {
    const float *inverse = work + (2 * i + 1) * n, own = -1 / (inverse[i] * factors[i]);
    SIMD
    for (int j = 0; j < n; j++) weights[i * n + j] = known(own * inverse[j] * factors[j]);
    weights[i * n + i] = 0;
  }
  forget(moments, n * n, CROSS_SPAN);
}

/* The group has `count` channels, whose estimates go `stride` floats apart. */
static void cross_step(const CrossGroup *g, const Context *c, const Reading *r, int count,
                       int phase, float *estimates, size_t stride, float *work) {
  const int n = g->size;
  int wild = 0;
  float misses = 0;
  for (int i = 0; i < count; i++) wild += r[i].raw != r[i].value;
  const int shared = wild > 1 && wild > SHARED_EVENT * (float)count;
  for (int i = 0; i < count; i++)
    misses += squared(((shared ? r[i].raw : r[i].value) - r[i].blend) / (OUTSIZED * c[i].scale));
  *g->rows += 1;
  for (int part = 0; part < 2; part++) {
    for (int i = 0; i < n; i++)
      work[i] = i >= count ? 0 : (shared ? r[i].raw : r[i].value) - (part ? r[i].blend : c[i].mean);
    for (int i = 0; i < count; i++) {
      float *agreement = g->agreement + part * n + i, *power = g->power + part * n + i;
      float *out = estimates + (size_t)i * stride;
      const float guess = dot(g->weights + (part * n + i) * n, work, n);
      const float doubt = SLOPE_DOUBT * squared(c[i].scale);
      const float found =
          guess * clipped((*agreement + doubt) / (*power + doubt), 0, STEEPEST_SLOPE);
      if (r[i].trusted) {
        *agreement = averaged(*agreement, guess * work[i], c[i].count, SLOPE_SPAN);
        *power = averaged(*power, guess * guess, c[i].count, SLOPE_SPAN);
      }
      if (part) {
        out[3] = r[i].blend + found;
        continue;
      }
      out[0] = c[i].mean + found;
      for (int k = 0; k < 2; k++) {
        float *offset = g->offsets + k * n + i;
        out[1 + k] = out[0] + *offset;
        if (r[i].fresh)
          *offset = averaged(*offset, r[i].value - out[0], c[i].count, OFFSET_SPANS[k]);
      }
    }
    add_row(g->moments + part * n * n, n, n, work, 1 / (1 + misses / (float)count));
    if (phase == CROSS_PHASE) cross_solve(g, part, c, count, work);
  }
  if (phase == CROSS_PHASE) *g->rows *= 1 - PATCH / CROSS_SPAN;
}
