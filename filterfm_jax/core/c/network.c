/* See network.py. */

#define OWN_FEATURES 8
#define EVIDENCE 3
#define SIZES 4
#define PRIOR_FEATURES 3
#define PRIOR_OUTPUTS 5
#define HEAD_GAIN 3.f
#define LEAST_WEIGHT 1e-3f
#define LONGEST_CARRY 4.f
#define SLOPE_GAIN 2.f

/* In the state, the hidden units follow this. */
typedef struct {
  float level, rate;
} Recurrence;

typedef struct {
  float level, rate, acceleration, reach, rate_reach, noise, noise_time;
  float prior, prior_reach, alarm;
} Readout;

static int count_heads(const ffm_filter *f) {
  return f->at.estimates + 2 + EVIDENCE + RATES + 3 + ACCELERATIONS + 2 + SIZES;
}

/* A convex mixture. The faintest weights are zero, so that a wild candidate can be left out. */
static float mixture(const float *logits, const float *candidates, int count) {
  float weights[MOST_ESTIMATES + 2], mixed = 0;
  const float most = most_of(logits, count);
  SIMD
  for (int k = 0; k < count; k++)
    weights[k] = greater(exponential(HEAD_GAIN * (logits[k] - most)) - LEAST_WEIGHT, 0);
  const float sum = total(weights, count);
  SIMD_REDUCING(+ : mixed)
  for (int k = 0; k < count; k++) mixed += weights[k] / sum * candidates[k];
  return mixed;
}

static float size_of(float output) { return exponential(within(output, 14)); }

static float carried_on(const Recurrence *own, const Observation *o) {
  return clipped(own->level + lesser(o->dt, LONGEST_CARRY) * own->rate, lesser(o->low, own->level),
                 greater(o->high, own->level));
}

static void own_features(const Recurrence *own, const Observation *o, float *to) {
  const float carried = carried_on(own, o), unit = 1 / o->scale;
  const float x[] = {o->fresh * (o->reading - carried) / o->growth, o->reading - own->level,
                     carried - o->blend, 4 * own->rate, 4 * (own->rate - o->rate)};
  SIMD
  for (int k = 0; k < 5; k++) to[k] = MISS_GAIN * squashed(x[k] * unit);
  for (int k = 0; k < 3; k++) to[5 + k] = fabsf(to[k]);
}

static void read_prior(const Recurrence *own, const Observation *o, const float *out, Readout *r) {
  const float candidates[] = {o->blend, carried_on(own, o), own->level};
  r->prior = mixture(out, candidates, 3);
  r->prior_reach = o->scale * o->growth * size_of(out[3]);
  r->alarm = o->scale * o->growth * size_of(out[4] + 1.3f);
}

static void read_heads(const ffm_filter *f, Recurrence *own, Observation *o, float *out,
                       Readout *r) {
  const int count = f->at.estimates;
  const float carried = carried_on(own, o), *features = features_of(f, o);
  float candidates[MOST_ESTIMATES + 2], *logits = take(&out, (size_t)count + 2);
  const float *evidence = take(&out, EVIDENCE);
  SIMD
  for (int k = 0; k < count; k++)
    logits[k] -= evidence[0] * fabsf(features[k]) + evidence[1] * features[count + k] +
                 evidence[2] * features[2 * count + k];
  memcpy(candidates, levels_of(o), (size_t)count * sizeof(float));
  candidates[count] = o->reading, candidates[count + 1] = carried;
  r->level = o->standing > 0 ? own->level : mixture(logits, candidates, count + 2);

  const float elapsed = greater(o->elapsed, 0.5f), most = o->high - o->low;
  memcpy(candidates, o->rates, sizeof o->rates);
  candidates[RATES] = 0, candidates[RATES + 1] = own->rate;
  candidates[RATES + 2] = own->rate + SLOPE_GAIN * (r->level - carried) / elapsed;
  r->rate = within(mixture(take(&out, RATES + 3), candidates, RATES + 3), most);
  memcpy(candidates, o->accelerations, sizeof o->accelerations);
  candidates[ACCELERATIONS] = 0, candidates[ACCELERATIONS + 1] = (r->rate - own->rate) / elapsed;
  r->acceleration = mixture(take(&out, ACCELERATIONS + 2), candidates, ACCELERATIONS + 2);
  r->reach = o->scale * size_of(out[0]) * (o->fresh > 0 ? 1 : o->growth);
  r->rate_reach = o->scale * size_of(out[1] - 1), r->noise = o->scale * size_of(out[2]);
  r->noise_time = size_of(out[3]);
  own->level = r->level - o->origin_step, own->rate = r->rate;
}

/* Takes up to BATCH channels from `first`. `work` has two rows of `width` floats for each. */
static void network_step(const ffm_filter *f, float *state, float *observations, int first,
                         int rows, Readout *readouts, float *work, size_t width) {
  const int code = f->encoder[f->layers - 1].outputs, hidden = f->hidden;
  float *x = work, *y = work + BATCH * width;
  for (int r = 0; r < rows; r++) {
    const Observation *o = observation_of(f, observations, first + r);
    float *kept = block(state, &f->network, first + r), *to = x + (size_t)r * width;
    Recurrence *own = (Recurrence *)kept;
    if (o->restart > 0) fill(kept, 0, (int)f->network.floats);
    own->rate *= o->rescale;
    memcpy(to, own + 1, (size_t)hidden * sizeof(float));
    to[hidden] = logarithm(o->growth), to[hidden + 1] = logarithm(o->dt + 0.02f) / 2;
    to[hidden + 2] = logarithm(o->elapsed + 0.05f) / 2;
  }
  dense(&f->prior, x, width, y, width, rows);
  for (int r = 0; r < rows; r++)
    read_prior((Recurrence *)block(state, &f->network, first + r),
               observation_of(f, observations, first + r), y + (size_t)r * width, readouts + r);

  const float *input = features_of(f, observation_of(f, observations, first));
  for (int layer = 0; layer < f->layers; layer++) {
    float *to = (f->layers - layer) % 2 ? x : y;
    dense(f->encoder + layer, input, layer ? width : observation_floats(f), to, width, rows);
    for (int r = 0; r < rows; r++) {
      float *units = to + (size_t)r * width;
      SIMD
      for (int k = 0; k < f->encoder[layer].outputs; k++) units[k] = greater(units[k], 0);
    }
    input = to;
  }
  for (int r = 0; r < rows; r++) {
    const Recurrence *own = (Recurrence *)block(state, &f->network, first + r);
    float *to = x + (size_t)r * width + code;
    memcpy(to, own + 1, (size_t)hidden * sizeof(float));
    own_features(own, observation_of(f, observations, first + r), to + hidden);
  }
  dense(&f->cell, x, width, y, width, rows);
  for (int r = 0; r < rows; r++) {
    float *units = x + (size_t)r * width + code;
    const float *drive = y + (size_t)r * width;
    SIMD
    for (int k = 0; k < hidden; k++)
      units[k] += sigmoid(drive[k]) * (2 * sigmoid(2 * drive[hidden + k]) - 1 - units[k]);
    memcpy(block(state, &f->network, first + r) + FLOATS(Recurrence), units,
           (size_t)hidden * sizeof(float));
  }
  dense(&f->heads, x, width, y, width, rows);
  for (int r = 0; r < rows; r++)
    read_heads(f, (Recurrence *)block(state, &f->network, first + r),
               observation_of(f, observations, first + r), y + (size_t)r * width, readouts + r);
}
