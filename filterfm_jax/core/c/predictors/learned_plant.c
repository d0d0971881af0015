/* See predictors/learned_plant.py. */

#define MOST_PLANT_INPUTS 4
#define PLANTS 5
#define PRIOR_DAMPING 1.2f
#define LAG_PACE 2.f
#define VELOCITY_FORCING 0.12f
#define CONSTANT_FORCING 0.015f
#define FORCING_ADAPTATION 0.08f
#define COEFFICIENT_DRIFT 3e-4f
#define SIZE_PADDING 30.f
#define CENTRE_LEEWAY 0.5f
#define SIZE_LEEWAY 1.6f
#define LEAST_INPUT_SIZE 1e-3f
#define LEAST_PLANT_READINGS 8.f
#define PLANT_SCORE_SPAN 400.f
#define PLANT_SHARPNESS 0.16f
#define FURTHEST_TERM 3.5f
#define PLANT_NOISE 1.25f
static const float PACES[] = {0.7f, 0.29f, 0.12f, 0.05f, 0.021f};
static const float OWN_STDS[] = {2, 1, 1.5f, 1.2f, 0.8f, 0.25f, 0.15f, 0.3f};
static const float OWN_POWERS[] = {-1, -1, -1, 0, 0, 1, 2, 1};
static const float DRIVEN_STDS[] = {1, 0.5f, 0.7f, 0.7f, 0.15f, 0.2f, 0.4f};
static const float DRIVEN_POWERS[] = {-1, -1, -1, -1, 0, -1, -1};
static const float INPUT_POWERS[] = {1, 1, 1, 1, 1, 2, 1};

enum { POSITION, VELOCITY, CONSTANT, STIFFNESS, DAMPING, SQUARE, CUBE, DRAG, OWN_UNKNOWNS };
enum { LEVEL, CHANGE, LAG, SECOND_LAG, COUPLING, CURVE, PUSH, DRIVEN_UNKNOWNS };
enum { MOVING = 3, MOST_UNKNOWNS = OWN_UNKNOWNS + DRIVEN_UNKNOWNS * MOST_PLANT_INPUTS };

/* The arrays up to `echo` have a part for each pace. */
typedef struct {
  int inputs, unknowns;
  float *mean, *cov, *lags, *scores, *log_forcing, *echo, *centre, *size, *level, *input_size;
} Plant;

static int plant_unknowns(int inputs) { return OWN_UNKNOWNS + DRIVEN_UNKNOWNS * inputs; }

static size_t plant_floats(int inputs) {
  const int n = plant_unknowns(inputs);
  return (size_t)(PLANTS * (n + n * n + 2 * inputs + 3) + 2 + 2 * inputs);
}

static Plant plant_at(float *next, int inputs) {
  Plant p;
  const size_t n = (size_t)plant_unknowns(inputs), k = (size_t)inputs;
  p.inputs = inputs, p.unknowns = (int)n;
  p.mean = take(&next, PLANTS * n), p.cov = take(&next, PLANTS * n * n);
  p.lags = take(&next, PLANTS * 2 * k), p.scores = take(&next, PLANTS);
  p.log_forcing = take(&next, PLANTS), p.echo = take(&next, PLANTS);
  p.centre = take(&next, 1), p.size = take(&next, 1);
  p.level = take(&next, k), p.input_size = next;
  return p;
}

static float prior_std(int i) {
  return i < OWN_UNKNOWNS ? OWN_STDS[i] : DRIVEN_STDS[(i - OWN_UNKNOWNS) % DRIVEN_UNKNOWNS];
}

static void plant_resize(const Plant *p, float size, const float *input_size) {
  const int n = p->unknowns, begun = *p->size > 0;
  float factors[MOST_UNKNOWNS], stds[MOST_UNKNOWNS], scale[MOST_UNKNOWNS];
  const float own = begun ? logarithm(size / *p->size) : 0;
  for (int i = 0; i < OWN_UNKNOWNS; i++) factors[i] = own * OWN_POWERS[i];
  for (int k = 0; k < p->inputs; k++) {
    const float input = begun ? logarithm(input_size[k] / p->input_size[k]) : 0;
    for (int j = 0; j < DRIVEN_UNKNOWNS; j++)
      factors[plant_unknowns(k) + j] = own * DRIVEN_POWERS[j] + input * INPUT_POWERS[j];
    p->input_size[k] = input_size[k];
  }
  for (int i = 0; i < n; i++)
    factors[i] = exponential(within(factors[i], 15)), stds[i] = prior_std(i);
  *p->size = size;
  for (int pace = 0; pace < PLANTS; pace++) {
    float *mean = p->mean + pace * n, *cov = p->cov + pace * n * n;
    int sound = begun;
    for (int i = 0; i < n; i++) sound &= cov[i * n + i] >= 0 && is_finite(mean[i] + cov[i * n + i]);
    if (!sound) {
      fill(mean, 0, n), fill(cov, 0, n * n), mean[STIFFNESS] = -1, mean[DAMPING] = -PRIOR_DAMPING;
      for (int i = 0; i < n; i++) cov[i * n + i] = squared(stds[i]);
      continue;
    }
    for (int i = 0; i < n; i++) {
      const float room = (i < CONSTANT ? 4.f : 1.f) * squared(stds[i]);
      const float kept = room / greater(cov[i * n + i] * squared(factors[i]), room);
      mean[i] =
          i > DAMPING ? within(kept * factors[i] * mean[i], 4 * stds[i]) : factors[i] * mean[i];
      scale[i] = factors[i] * sqrtf(kept);
    }
    for (int i = 0; i < n; i++) {
      SIMD
      for (int j = 0; j < n; j++) cov[i * n + j] *= scale[i] * scale[j];
      if (i >= CONSTANT) cov[i * n + i] += squared(stds[i]) * greater(1 - squared(factors[i]), 0);
    }
  }
}

/* The covariance through a step that changes only the first three unknowns. */
static void plant_propagate(float *cov, int n, float jacobian[MOVING][MOST_UNKNOWNS]) {
  float rows[MOVING][MOST_UNKNOWNS] = {{0}};
  for (int a = 0; a < MOVING; a++)
    for (int i = 0; i < n; i++) add_scaled(rows[a], cov + i * n, jacobian[a][i], n);
  for (int a = 0; a < MOVING; a++) {
    for (int j = MOVING; j < n; j++) cov[a * n + j] = cov[j * n + a] = rows[a][j];
    for (int b = 0; b <= a; b++)
      cov[a * n + b] = cov[b * n + a] =
          (dot(rows[a], jacobian[b], n) + dot(rows[b], jacobian[a], n)) / 2;
  }
}

static void plant_move(const Plant *p, int which, const Input *inputs, float moved,
                       const float *inputs_moved) {
  const int n = p->unknowns;
  float *mean = p->mean + which * n, *cov = p->cov + which * n * n;
  const float pace = PACES[which], rate = lesser(LAG_PACE * pace, 0.5f);
  const float x = mean[POSITION], v = mean[VELOCITY];
  const float near = within(x, FURTHEST_TERM), speed = within(v, FURTHEST_TERM);
  float terms[MOST_UNKNOWNS] = {
      0, 0, 1, x, v, near * near, near * near * near, speed * fabsf(speed)};
  float jacobian[MOVING][MOST_UNKNOWNS] = {{1}, {0}, {0, 0, 1, moved}};
  float slope = mean[STIFFNESS] + near * (2 * mean[SQUARE] + 3 * near * mean[CUBE]);
  for (int k = 0; k < p->inputs; k++) {
    float *lags = p->lags + 2 * (which * p->inputs + k);
    const int at = plant_unknowns(k);
    const float unit = p->input_size[k], change = inputs[k].change, u = p->level[k] / unit;
    const float first = lags[0] - rate * lags[0], second = lags[1] + rate * (lags[0] - lags[1]);
    const float push = within(u, FURTHEST_TERM);
    terms[at + LEVEL] = u, terms[at + CHANGE] = change / unit, terms[at + LAG] = first / unit;
    terms[at + SECOND_LAG] = (second - first) / unit;
    terms[at + COUPLING] = near * push, terms[at + CURVE] = push * push;
    slope += mean[at + COUPLING] * push;
    jacobian[POSITION][at + PUSH] = pace * (change - first) / unit;
    jacobian[CONSTANT][at + LEVEL] = inputs_moved[k];
    lags[0] = first - change, lags[1] = second - change;
  }
  const float velocity = v + pace * dot(terms, mean, n);
  const float position = dot(jacobian[POSITION], mean, n) + pace * velocity - moved;
  add_scaled(jacobian[VELOCITY], terms, pace, n);
  jacobian[VELOCITY][POSITION] = pace * slope;
  jacobian[VELOCITY][VELOCITY] = 1 + pace * (mean[DAMPING] + 2 * mean[DRAG] * fabsf(speed));
  add_scaled(jacobian[POSITION], jacobian[VELOCITY], pace, n);
  mean[CONSTANT] = dot(jacobian[CONSTANT], mean, n);
  mean[POSITION] = within(position, 10), mean[VELOCITY] = within(velocity, 10);
  plant_propagate(cov, n, jacobian);
  const float forcing = exponential(p->log_forcing[which]) * pace;
  for (int i = 0; i < n; i++) cov[i * n + i] += squared(COEFFICIENT_DRIFT * prior_std(i));
  cov[VELOCITY * (n + 1)] += squared(VELOCITY_FORCING) * forcing;
  cov[CONSTANT * (n + 1)] += squared(CONSTANT_FORCING) * forcing;
}

static float beyond(float x, float limit) { return x - within(x, limit); }

static float plant_noise(const Plant *p, const Context *c) {
  return PLANT_NOISE * squared(c->scale / *p->size);
}

/* Its one feature is the Kalman gain. */
static float plant_predict(const Plant *p, const Context *c, const Input *inputs, float *feature) {
  float input_size[MOST_PLANT_INPUTS], inputs_moved[MOST_PLANT_INPUTS];
  const float least =
      sqrtf(c->variance + squared(c->scale) * (1.5f + SIZE_PADDING / (c->count + 1)));
  for (int k = 0; k < p->inputs; k++) {
    const float spread = sqrtf(inputs[k].variance + squared(LEAST_INPUT_SIZE));
    input_size[k] = clipped(p->input_size[k], spread, SIZE_LEEWAY * spread);
    const float astray = p->level[k] + inputs[k].change - inputs[k].from_mean;
    inputs_moved[k] = beyond(astray / input_size[k], CENTRE_LEEWAY);
  }
  plant_resize(p, clipped(*p->size, least, SIZE_LEEWAY * least), input_size);
  const float moved = beyond((c->mean - *p->centre) / *p->size, CENTRE_LEEWAY);
  const float best = least_of(p->scores, PLANTS);
  float sum = 0, position = 0, gain = 0;
  for (int which = 0; which < PLANTS; which++) {
    plant_move(p, which, inputs, moved, inputs_moved);
    const float weight = exponential(PLANT_SHARPNESS * (best - p->scores[which]));
    const float doubt = fabsf(p->cov[which * p->unknowns * p->unknowns]);
    sum += weight, position += weight * p->mean[which * p->unknowns];
    gain += weight * doubt / (doubt + plant_noise(p, c));
  }
  *p->centre += *p->size * moved;
  for (int k = 0; k < p->inputs; k++)
    p->level[k] += inputs[k].change - input_size[k] * inputs_moved[k];
  *feature = known(3 * gain / sum);
  return c->count >= LEAST_PLANT_READINGS ? *p->centre + *p->size * position / sum : c->trend;
}

static void plant_update(const Plant *p, const Context *c, const Reading *r) {
  const int n = p->unknowns;
  const float noise = greater(r->relative_noise * plant_noise(p, c), 1e-4f);
  for (int which = 0; which < PLANTS; which++) {
    float *mean = p->mean + which * n, *cov = p->cov + which * n * n, root[MOST_UNKNOWNS];
    const float scale = (float)r->fresh / sqrtf(fabsf(cov[0]) + noise), pace = PACES[which];
    const float miss = r->value - *p->centre - *p->size * mean[POSITION];
    const float standard = miss / *p->size * scale, tame = known(within(standard, 3));
    for (int i = 0; i < n; i++) root[i] = cov[i] * scale;
    add_scaled(mean, root, standard, n);
    for (int i = 0; i < n; i++) add_scaled(cov + i * n, root, -root[i], n);
    mean[STIFFNESS] = clipped(mean[STIFFNESS], -2 / (pace * pace), 0.5f);
    mean[DAMPING] = clipped(mean[DAMPING], -1.8f / pace, 0.1f);
    const float error = lesser(squared(miss / c->scale), 40);
    p->scores[which] += (float)r->fresh * (error - p->scores[which] / PLANT_SCORE_SPAN);
    p->log_forcing[which] =
        within(p->log_forcing[which] + FORCING_ADAPTATION * tame * p->echo[which], 5);
    p->echo[which] = 0.7f * p->echo[which] + 0.5f * tame;
  }
  *p->centre -= r->origin_step;
}
