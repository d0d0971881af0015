/* See predictors/long_memory.py. */

#define MEMORY_PREDICTIONS 4
#define MEMORY_FEATURES 6
#define CLASSES 47
#define LISTED (3 * CLASSES)
#define OWN_LISTED (2 * CLASSES)
#define COMPARED 24
#define OWN_MATCH_SPAN 14.f
#define JOINT_MATCH_SPAN 6.f
#define LATEST_MATCH_SPAN 3.f
#define LASTING_PATCHES 8.f
#define LEVEL_FREEDOM 0.65f
#define CLEANING 0.35f
#define TEMPERATURE 0.35f
#define NEIGHBOUR_RIDGE 0.3f
#define ROBUSTNESS 4.f
#define FAR 1e30f

typedef struct {
  float own[COMPARED], joint[COMPARED], latest[COMPARED];
} Fading;

/* In the state, the readings, the cleaned ones and the lasting mismatches follow this. */
typedef struct {
  float lags[LISTED], square[LISTED], steady[LISTED], latest[LISTED], zero, filled;
} Shortlist;

typedef struct {
  int rows;
  Shortlist *list;
  float *readings, *cleaned, *lasting;
} Memory;

static size_t memory_floats(int rows) {
  return FLOATS(Shortlist) + 2 * (size_t)(PATCH + rows + COMPARED) + (size_t)rows;
}

static Memory memory_at(float *next, int rows) {
  Memory m = {rows, (Shortlist *)take(&next, FLOATS(Shortlist)), NULL, NULL, NULL};
  m.readings = take(&next, (size_t)(PATCH + rows + COMPARED));
  m.cleaned = take(&next, (size_t)(PATCH + rows + COMPARED)), m.lasting = next;
  return m;
}

static void fade(float *weights, float span) {
  for (int k = 0; k < COMPARED; k++) weights[k] = powf(1 - 1 / span, (float)k);
  const float sum = total(weights, COMPARED);
  for (int k = 0; k < COMPARED; k++) weights[k] /= sum;
}

static void design_fading(Fading *f) {
  fade(f->own, OWN_MATCH_SPAN), fade(f->joint, JOINT_MATCH_SPAN),
      fade(f->latest, LATEST_MATCH_SPAN);
}

/* What lay at each listed lag. Whatever a stored state holds, the index stays inside. */
static void look_back(const Memory *m, const float *values, int phase, float *found) {
  const float *lags = m->list->lags, most = (float)m->rows, zero = m->list->zero;
  SIMD
  for (int i = 0; i < LISTED; i++)
    found[i] = values[PATCH - phase - 1 + (int)clipped(lags[i], 0, most)] + zero;
}

static void regress_neighbours(const float *mismatch, const float *successors, const float *steady,
                               const float *latest, int count, float noise, float *levels,
                               float *features) {
  float weights[OWN_LISTED], moved[OWN_LISTED];
  const float best = least_of(mismatch, count), coldness = 1 / (TEMPERATURE * (noise + best));
  SIMD
  for (int i = 0; i < count; i++) {
    weights[i] = mismatch[i] < FAR ? exponential(greater((best - mismatch[i]) * coldness, -40)) : 0;
    moved[i] = successors[i] + LEVEL_FREEDOM * steady[i];
  }
  const float neighbours = total(weights, count), centre = dot(weights, moved, count) / neighbours;
  float spread = 0, sum = 0, m = 0, s = 0, l = 0;
  SIMD_REDUCING(+ : spread)
  for (int i = 0; i < count; i++) spread += weights[i] * fabsf(moved[i] - centre);
  const float usual = squared(ROBUSTNESS) * (noise + squared(spread / neighbours));
  SIMD_REDUCING(+ : sum, m, s, l)
  for (int i = 0; i < count; i++) {
    const float w = weights[i] = weights[i] * usual / (usual + squared(moved[i] - centre));
    sum += w, m += w * moved[i], s += w * steady[i], l += w * latest[i];
  }
  m /= sum, s /= sum, l /= sum;
  float mm = 0, ms = 0, ml = 0, ss = 0, sl = 0, ll = 0;
  const float unit = 1 / (sum * noise);
  SIMD_REDUCING(+ : mm, ms, ml, ss, sl, ll)
  for (int i = 0; i < count; i++) {
    const float w = weights[i] * unit, a = moved[i] - m, b = steady[i] - s, c = latest[i] - l;
    mm += w * a * a, ms += w * a * b, ml += w * a * c;
    ss += w * b * b, sl += w * b * c, ll += w * c * c;
  }
  const float ridge = NEIGHBOUR_RIDGE / sqrtf(neighbours);
  ss = 1.001f * ss + ridge, ll = 1.001f * ll + ridge;
  levels[0] = m;
  levels[1] = m - ((ll * ms - sl * ml) * s + (ss * ml - sl * ms) * l) / (ss * ll - sl * sl);
  const float facts[] = {neighbours / 16, best / noise, mm};
  for (int k = 0; k < 3; k++) features[k] = logarithm(clipped(facts[k], 0.02f, 1e4f)) / 2;
}

/* Adds this channel's say on the series' lags. */
static void memory_add_joint(const Memory *m, const Context *c, float *joint) {
  add_scaled(joint, m->list->square + OWN_LISTED, 1 / squared(c->scale), CLASSES);
}

/* `joint` is the mean of those over the channels. */
static void memory_predict(const Memory *m, const Context *c, const float *joint, int phase,
                           float *levels, float *features) {
  const Shortlist *s = m->list;
  const float noise = squared(c->scale);
  float mismatch[LISTED], successors[LISTED];
  fill(levels, c->trend, MEMORY_PREDICTIONS), fill(features, 0, MEMORY_FEATURES);
  if (!(s->lags[0] > 0)) return;
  SIMD
  for (int i = 0; i < OWN_LISTED; i++)
    mismatch[i] = s->square[i] - LEVEL_FREEDOM * squared(s->steady[i]);
  for (int i = 0; i < CLASSES; i++) mismatch[OWN_LISTED + i] = joint[i] * noise;
  SIMD
  for (int i = 0; i < LISTED; i++) mismatch[i] = s->lags[i] > 0 ? greater(mismatch[i], 0) : FAR;
  look_back(m, m->readings, phase, successors);
  regress_neighbours(mismatch, successors, s->steady, s->latest, OWN_LISTED, noise, levels,
                     features);
  regress_neighbours(mismatch + OWN_LISTED, successors + OWN_LISTED, s->steady + OWN_LISTED,
                     s->latest + OWN_LISTED, CLASSES, noise, levels + 2, features + 3);
}

static void memory_update(const Memory *m, const Reading *r, int phase) {
  Shortlist *s = m->list;
  const float cleaned = r->value + CLEANING * (r->blend - r->value);
  if (r->fresh && s->lags[0] > 0) {
    float earlier[LISTED];
    look_back(m, m->cleaned, phase, earlier);
    SIMD
    for (int i = 0; i < LISTED; i++) {
      const float gap = cleaned - earlier[i];
      const float rate = i < OWN_LISTED ? 1 / OWN_MATCH_SPAN : 1 / JOINT_MATCH_SPAN;
      s->square[i] += rate * (gap * gap - s->square[i]),
          s->steady[i] += rate * (gap - s->steady[i]);
      s->latest[i] += (gap - s->latest[i]) * (1 / LATEST_MATCH_SPAN);
    }
  }
  m->readings[PATCH - phase - 1] = r->raw - s->zero,
                              m->cleaned[PATCH - phase - 1] = cleaned - s->zero;
  s->zero -= r->origin_step, s->filled = clipped(s->filled + 1, 0, (float)(m->rows + COMPARED));
}

static int memory_reach(const Memory *m) { return (int)m->list->filled - COMPARED; }

/* Of the lags with each remainder, the one of least mismatch, or zero. */
static void best_of_classes(const float *mismatch, int count, float *lags) {
  float least[CLASSES];
  fill(least, FAR, CLASSES), fill(lags, 0, CLASSES);
  for (int first = 0; first < count; first += CLASSES) {
    const int here = fewer(CLASSES, count - first);
    SIMD
    for (int i = 0; i < here; i++) {
      const float x = mismatch[first + i];
      lags[i] = x < least[i] ? (float)(first + i + 1) : lags[i], least[i] = lesser(x, least[i]);
    }
  }
}

/* Makes room for the next patch, lists this channel's lags, and adds to the series' mismatches. */
static void memory_search(const Memory *m, const Fading *f, const Context *c, float *joint,
                          float *recent) {
  Shortlist *s = m->list;
  const int filled = (int)s->filled, reach = memory_reach(m);
  const float zero = s->zero, noise = squared(c->scale), *past = m->cleaned + PATCH;
  for (int n = 0; n < 2; n++) {
    float *values = n ? m->cleaned : m->readings;
    memmove(values + PATCH, values, (size_t)filled * sizeof(float));
    SIMD
    for (int i = 0; i < filled; i++) values[PATCH + i] += zero;
  }
  s->zero = 0;
  float *lasting = m->lasting;
  SIMD
  for (int i = 0; i < reach; i++) {
    float square = 0, steady = 0, brief = 0;
    UNROLLED
    for (int k = 0; k < COMPARED; k++) {
      const float gap = past[k] - past[i + k + 1], gap2 = gap * gap;
      square += f->own[k] * gap2, steady += f->own[k] * gap;
      if (k < COMPARED / 2) brief += f->joint[k] * gap2;
    }
    const float now = recent[i] = square - LEVEL_FREEDOM * steady * steady;
    lasting[i] = reach - i <= 2 * PATCH ? 2 * now + noise
                                        : lasting[i] + (now - lasting[i]) * (1 / LASTING_PATCHES);
    joint[i] += brief * (1 / noise);
  }
  best_of_classes(recent, reach, s->lags), best_of_classes(lasting, reach, s->lags + CLASSES);
}

static void memory_adopt(const Memory *m, const Fading *f, const float *joint_lags) {
  Shortlist *s = m->list;
  const float *past = m->cleaned + PATCH;
  memcpy(s->lags + OWN_LISTED, joint_lags, CLASSES * sizeof(float));
  for (int i = 0; i < LISTED; i++) {
    const float *earlier = past + (int)s->lags[i], *weights = i < OWN_LISTED ? f->own : f->joint;
    float square = 0, steady = 0, latest = 0;
    SIMD_REDUCING(+ : square, steady, latest)
    for (int k = 0; k < COMPARED; k++) {
      const float gap = past[k] - earlier[k];
      square += weights[k] * gap * gap, steady += weights[k] * gap, latest += f->latest[k] * gap;
    }
    s->square[i] = square, s->steady[i] = steady, s->latest[i] = latest;
  }
}
