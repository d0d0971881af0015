/* A Kalman filter on a state and its quadratic vector field. See predictors/joint_kalman.py. */
#ifndef FFM_JOINT_KALMAN_C
#define FFM_JOINT_KALMAN_C

#include "setup.c"

enum { MOST_COUPLED = 4, MOST_TERMS = 15, MOST_WEIGHTS = 64 };
typedef float PerChannel[MOST_COUPLED];
typedef float PerWeight[MOST_WEIGHTS];

/* A row of `state_cov` has the states, then the weights, then zeros. */
typedef struct {
  PerWeight weights, weight_cov[MOST_COUPLED * MOST_TERMS];
  float state_cov[MOST_COUPLED][MOST_WEIGHTS + BLOCK], state[BLOCK];
} Belief;

typedef struct {
  PerWeight usual;
  float range_variance, forcing, roughness, drift, furthest, longest_step, steepest;
  float relevance[2], caution, widest;
  int channels, terms, weights;
} JointKalman;

static inline void kalman_set_up(JointKalman *p, Setup *setup, int channels) {
  setup->prefix = "LearnedDynamics.kalman.";
  READ(p, range_variance), READ(p, forcing), READ(p, roughness), READ(p, drift), READ(p, furthest);
  READ(p, longest_step), READ(p, steepest), READ_ALL(p, relevance), READ(p, caution);
  p->widest = read_number(setup, "WIDEST_PRIOR");
  const float constant = read_number(setup, "constant_std"), own = read_number(setup, "own_std");
  const float other = read_number(setup, "other_std"), squared = read_number(setup, "square_std");
  const float product = read_number(setup, "product_std");
  p->channels = channels, p->terms = (channels + 1) * (channels + 2) / 2;
  for (int equation = 0; equation < channels; equation++) {
    p->usual[p->weights++] = square(constant);
    for (int i = 0; i < channels; i++) p->usual[p->weights++] = square(i == equation ? own : other);
    for (int i = 0; i < channels; i++)
      for (int j = i; j < channels; j++)
        p->usual[p->weights++] = square(i == j ? squared : product);
  }
}

/* Starts again. If `informed`, the prior variances move towards what had been learned. */
static inline void kalman_reset(const JointKalman *p, Belief *b, int informed) {
  PerWeight variances;
  for (int i = 0; i < p->weights; i++) {
    const float found = square(b->weights[i]) + b->weight_cov[i][i], usual = p->usual[i];
    const float share = p->relevance[i % p->terms > p->channels];
    const int moves = informed && is_finite(found);
    variances[i] = usual + (moves ? share * (clip(found, 0, p->widest * usual) - usual) : 0);
  }
  memset(b, 0, sizeof *b);
  for (int i = 0; i < p->weights; i++) b->weight_cov[i][i] = variances[i];
  for (int i = 0; i < p->channels; i++) b->state_cov[i][i] = p->range_variance;
}

/* The vector field at `x`, and its terms. */
static inline void direction(const JointKalman *p, const float *weights, const float *x,
                             float *terms, float *heading) {
  int count = 0;
  terms[count++] = 1;
  for (int i = 0; i < p->channels; i++) terms[count++] = x[i];
  for (int i = 0; i < p->channels; i++)
    for (int j = i; j < p->channels; j++) terms[count++] = x[i] * x[j];
  for (int i = 0; i < p->channels; i++) {
    heading[i] = 0;
    for (int t = 0; t < count; t++) heading[i] += weights[i * count + t] * terms[t];
  }
}

/* How a step from `x` moves with the state and with each equation's value. */
static inline void step_jacobians(const JointKalman *p, const float *weights, const float *x,
                                  const float *stride, PerChannel *by_state, PerChannel *by_field) {
  const int n = p->channels;
  PerChannel slope[MOST_COUPLED];
  for (int e = 0; e < n; e++) {
    const float *w = weights + e * p->terms + 1;
    for (int i = 0; i < n; i++) slope[e][i] = *w++;
    for (int i = 0; i < n; i++)
      for (int j = i; j < n; j++, w++) slope[e][i] += *w * x[j], slope[e][j] += *w * x[i];
    for (int i = 0; i < n; i++) slope[e][i] = within(slope[e][i] * stride[e], p->steepest);
  }
  for (int i = 0; i < n; i++) {
    for (int j = 0; j < n; j++) {
      by_field[i][j] = (flag(i == j) + slope[i][j] / 2) * stride[j];
      by_state[i][j] = flag(i == j);
      for (int k = 0; k < n; k++) by_state[i][j] += (flag(i == k) + slope[i][k] / 2) * slope[k][j];
    }
  }
}

/* to = by_state own' + the weights' part, for the states' block of the covariance. */
static inline void carry_states(const JointKalman *p, const Belief *b, const float *terms,
                                PerChannel *by_state, PerChannel *by_field, PerChannel *own,
                                PerChannel *to) {
  const int n = p->channels;
  for (int j = 0; j < n; j++) {
    for (int i = 0; i < n; i++) to[i][j] = 0;
    for (int e = 0; e < n; e++) {
      float through = 0;
      for (int t = 0; t < p->terms; t++)
        through += b->state_cov[j][n + e * p->terms + t] * terms[t];
      for (int i = 0; i < n; i++) to[i][j] += by_state[i][e] * own[j][e] + by_field[i][e] * through;
    }
  }
}

static inline void kalman_predict(const JointKalman *p, Belief *b, const float *pace,
                                  const float *noise, float dt) {
  const int n = p->channels, width = padded(p->weights);
  const float covered = least(dt, p->longest_step);
  PerChannel stride, heading, middle, cap, by_state[MOST_COUPLED], by_field[MOST_COUPLED];
  PerChannel own[MOST_COUPLED], half_way[MOST_COUPLED];
  PerWeight cross[MOST_COUPLED] = {{0}};
  float terms[MOST_TERMS];
  direction(p, b->weights, b->state, terms, heading);
  for (int i = 0; i < n; i++) {
    stride[i] = covered * pace[i];
    middle[i] = within(b->state[i] + stride[i] * heading[i] / 2, p->furthest);
    for (int j = 0; j < n; j++) own[j][i] = b->state_cov[i][j];
  }
  direction(p, b->weights, middle, terms, heading);
  step_jacobians(p, b->weights, middle, stride, by_state, by_field);

  carry_states(p, b, terms, by_state, by_field, own, half_way);
  for (int e = 0; e < n; e++) {
    PerWeight through = {0};
    for (int t = 0; t < p->terms; t++)
      add_scaled(through, terms[t], b->weight_cov[e * p->terms + t], width);
    for (int i = 0; i < n; i++) {
      add_scaled(cross[i], by_state[i][e], b->state_cov[e] + n, width);
      add_scaled(cross[i], by_field[i][e], through, width);
    }
  }
  for (int i = 0; i < n; i++) copy(b->state_cov[i] + n, cross[i], MOST_WEIGHTS);
  carry_states(p, b, terms, by_state, by_field, half_way, own);

  for (int i = 0; i < n; i++) {
    float unknown = 0;
    for (int w = i * p->terms; w < (i + 1) * p->terms; w++) {
      unknown += b->weight_cov[w][w];
      b->weight_cov[w][w] += square(p->drift) * p->usual[w];
    }
    own[i][i] += covered * (square(p->forcing * pace[i]) + p->roughness * noise[i]) *
                 (1 + p->caution * unknown / (float)p->terms);
    own[i][i] += least(square((dt - covered) * pace[i]), p->range_variance);
    cap[i] = 1 / sqrtf(most(own[i][i] / p->range_variance, 1));
    b->state[i] = within(b->state[i] + stride[i] * heading[i], p->furthest);
  }
  for (int i = 0; i < n; i++) {
    for (int w = 0; w < width && cap[i] != 1; w++) b->state_cov[i][n + w] *= cap[i];
    for (int j = 0; j < n; j++) b->state_cov[i][j] = (own[i][j] + own[j][i]) / 2 * cap[j] * cap[i];
  }
}

/* One channel after another. NaN is no reading. */
static inline void kalman_update(const JointKalman *p, Belief *b, const float *reading,
                                 const float *noise) {
  const int n = p->channels, width = padded(p->weights), whole = padded(n + p->weights);
  for (int c = 0; c < n; c++) {
    if (!is_finite(reading[c])) continue;
    const float scale = 1 / sqrtf(most(b->state_cov[c][c], 0) + noise[c]);
    const float miss = scale * (reading[c] - b->state[c]);
    float root[MOST_WEIGHTS + BLOCK];
    SIMD
    for (int i = 0; i < MOST_WEIGHTS + BLOCK; i++) root[i] = b->state_cov[c][i] * scale;
    for (int i = 0; i < n; i++) {
      b->state[i] += root[i] * miss;
      add_scaled(b->state_cov[i], -root[i], root, whole);
    }
    add_scaled(b->weights, miss, root + n, width);
    for (int w = 0; w < p->weights; w++)
      add_scaled(b->weight_cov[w], -root[n + w], root + n, width);
  }
}

#endif
