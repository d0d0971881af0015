/* See predictors/trend_filters.py. */

#define TRENDS 16
#define FIRST_MOVING 4
#define FIRST_ACCELERATING 11
#define BY_STAMPS 5
#define BY_ROWS 6
#define LEAST_HORIZON 2.f
#define HORIZON 2.5f
#define LONGEST_DOUBT 3.f
#define EVEN_SPAN 64.f
#define EVEN_VOTE 0.08f
#define BURST_VOTE 0.3f
#define IN_A_BURST 0.1f
#define VARIANCE_SPAN 32.f
#define LEAST_GROWTH 0.7f
static const float WINDOWS[] = {2,  7,  30,  200,  1,    2.2f, 2.2f, 5,
                                12, 32, 110, 1.1f, 2.3f, 5,    11,   28};

/* The covariance's entries are named by their row and column: level, velocity, acceleration. */
typedef struct {
  float level[TRENDS], velocity[TRENDS], acceleration[TRENDS];
  float ll[TRENDS], lv[TRENDS], la[TRENDS], vv[TRENDS], va[TRENDS], aa[TRENDS];
} Belief;

typedef struct {
  Belief belief;
  float by_stamps, by_rows, even_vote, log_variance;
} Trends;

static void trends_restart(Trends *t, const Sample *x) {
  memset(t, 0, sizeof *t);
  for (int k = 0; k < TRENDS; k++) {
    const float speed = 1 / squared(WINDOWS[k]);
    t->belief.ll[k] = 1 / greater(x->equal_readings, 1);
    t->belief.vv[k] = k >= FIRST_MOVING ? 0.05f + 3 * speed : 0;
    t->belief.aa[k] = k >= FIRST_ACCELERATING ? 5e-4f + speed * speed : 0;
  }
}

static int trends_are_even(const Trends *t) { return t->even_vote > EVEN_VOTE; }

static void trends_predict(Trends *t, const Sample *x, float low, float high, Belief *prior) {
  Belief *b = &t->belief;
  const int even = trends_are_even(t);
  const float stamps = t->by_stamps = x->asleep ? 1 : lesser(t->by_stamps + x->by_stamps, 1e6f);
  const float rows = t->by_rows = x->asleep ? 1 : lesser(t->by_rows + x->by_rows, 1e6f);
  const float stamps_rescale = x->stamps_rescale, rows_rescale = x->rows_rescale;
  SIMD
  for (int k = 0; k < TRENDS; k++) {
    const int by_rows = (k == BY_ROWS) | (even & (k != BY_STAMPS));
    const float elapsed = by_rows ? rows : stamps,
                rescale = by_rows ? rows_rescale : stamps_rescale;
    const float velocity = b->velocity[k] = within(b->velocity[k] * rescale, LARGEST_STEP);
    const float acceleration = b->acceleration[k] =
        within(b->acceleration[k] * rescale * rescale, LARGEST_STEP);
    const float horizon = LEAST_HORIZON + HORIZON * WINDOWS[k], speed = 1 / squared(WINDOWS[k]);
    const float fade = 1 / sqrtf(sqrtf(1 + squared(squared(greater(elapsed - 1, 0) / horizon))));
    const float s = elapsed * fade, half = s * s / 2;
    const float level = b->level[k] + s * velocity + half * acceleration;
    const float kept = (level >= low) & (level <= high) ? fade * squared(squared(fade)) : 0;
    prior->level[k] = clipped(level, low, high);
    prior->velocity[k] = kept * (velocity + s * acceleration);
    prior->acceleration[k] = kept * acceleration;

    const float h = lesser(elapsed, LONGEST_DOUBT * horizon), h2 = h * h, h3 = h2 * h;
    const float first = k < FIRST_MOVING ? speed : 0;
    const float third = k >= FIRST_ACCELERATING ? speed * speed * speed : 0;
    const float second = (k >= FIRST_MOVING) & (k < FIRST_ACCELERATING) ? speed * speed : 0;
    const float la = b->la[k] + s * b->va[k] + half * b->aa[k], va = b->va[k] + s * b->aa[k];
    const float lv = b->lv[k] + s * b->vv[k] + half * b->va[k];
    prior->ll[k] = b->ll[k] + s * b->lv[k] + half * b->la[k] + s * lv + half * la + first * h +
                   second * h3 / 3 + third * h3 * h2 / 20;
    prior->lv[k] = lv + s * la + second * h2 / 2 + third * h2 * h2 / 8;
    prior->la[k] = la + third * h3 / 6;
    prior->vv[k] = b->vv[k] + s * b->va[k] + s * va + second * h + third * h3 / 3;
    prior->va[k] = va + third * h2 / 2;
    prior->aa[k] = b->aa[k] + third * h;
  }
}

/* How much larger than usual this row's innovation is expected to be. */
static float trends_growth(Trends *t, const Belief *prior, const Sample *x, const float *weights,
                           float count) {
  float logs[TRENDS];
  const float noise = x->relative_noise;
  SIMD
  for (int k = 0; k < TRENDS; k++) logs[k] = logarithm(greater(prior->ll[k], 0) + noise);
  const float now = dot(weights, logs, TRENDS) / total(weights, TRENDS);
  const float growth = count > 0 ? exponential((now - t->log_variance) / 2) : 1;
  if (x->fresh) t->log_variance = averaged(t->log_variance, now, count + 1, VARIANCE_SPAN);
  return greater(growth, LEAST_GROWTH);
}

/* Turns the prior into the posterior, and keeps that, if the reading is trusted. */
static void trends_update(Trends *t, Belief *b, const Sample *x, const Verdict *v, float scale,
                          float count) {
  if (!v->trusted) return;
  const float stamps = squared(x->step - b->level[BY_STAMPS]);
  const float rows = squared(x->step - b->level[BY_ROWS]);
  float vote = (stamps - rows) / (stamps + rows + scale * scale);
  if (trends_are_even(t) && x->by_stamps < IN_A_BURST) vote += BURST_VOTE;
  t->even_vote = averaged(t->even_vote, vote, count + 8, EVEN_SPAN);
  const float step = x->step, noise = x->relative_noise, shifted = (float)v->shift;
  SIMD
  for (int k = 0; k < TRENDS; k++) {
    const float miss = step - b->level[k];
    const float ll = greater(b->ll[k], 0) + shifted * squared(within(miss / scale, 1e6f));
    const float gain = 1 / (ll + noise), lv = b->lv[k], la = b->la[k];
    b->level[k] = step - miss * noise * gain;
    b->velocity[k] += lv * gain * miss, b->acceleration[k] += la * gain * miss;
    b->ll[k] = ll * noise * gain, b->lv[k] = lv * noise * gain, b->la[k] = la * noise * gain;
    b->vv[k] = greater(b->vv[k] - lv * lv * gain, 0), b->va[k] -= lv * la * gain;
    b->aa[k] = greater(b->aa[k] - la * la * gain, 0);
  }
  t->belief = *b, t->by_stamps = t->by_rows = 0;
  for (int k = 0; k < TRENDS; k++) t->belief.level[k] -= step;
}
