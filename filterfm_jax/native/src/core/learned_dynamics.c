/* Learns the equations of a few coupled channels. See predictors/learned_dynamics.py. */
#ifndef FFM_LEARNED_DYNAMICS_C
#define FFM_LEARNED_DYNAMICS_C

#include "joint_kalman.c"
#include "protocol.c"

typedef struct {
  PerChannel centre, size, speed;
} Frame;

typedef struct {
  PerChannel offsets;
  float dt;
} PastRow;

typedef struct {
  Belief belief;
  Frame frame;
} DynamicsState;

/* With no `channels`, it has no state and no answer. */
typedef struct {
  JointKalman kalman;
  float noise_share, least_readings, size_padding[2], speed_padding[2], least_pace, misfit;
  int place, channels, replayed, patch;
  size_t state, past;
} LearnedDynamics;

typedef struct {
  PerChannel level, variance, velocity, active;
} DynamicsGuess;

static inline int dynamics_set_up(LearnedDynamics *p, Setup *setup) {
  setup->prefix = "LearnedDynamics.";
  READ(p, noise_share), READ(p, least_readings), READ_ALL(p, size_padding);
  READ_ALL(p, speed_padding), READ(p, least_pace), READ(p, misfit);
  read_count(setup, "every_patch", 1, 1);
  const int most_channels = read_count(setup, "most_channels", 0, MOST_COUPLED);
  p->channels = setup->channels >= 2 && setup->channels <= most_channels ? setup->channels : 0;
  p->replayed = read_count(setup, "replayed", 1, 1 << 12), p->patch = setup->patch;
  kalman_set_up(&p->kalman, setup, p->channels);
  p->state = reserve(&setup->state, p->channels ? FLOATS(DynamicsState) : 0);
  p->past = reserve(&setup->state, p->channels ? (double)p->replayed * FLOATS(PastRow) : 0);
  return 1;
}

static inline void dynamics_name(const LearnedDynamics *p, Naming *naming) {
  const int n = p->channels, weights = p->kalman.weights, stride = FLOATS(PastRow);
  if (!n) return;
  naming->prefix = "carry/front_end/bank/predictors/5/";
#define NAME(name, field, ...) \
  name_part(naming, name, "float32", p->state + FIELD_AT(DynamicsState, field), __VA_ARGS__)
  NAME("frame/centre", frame.centre, 2, 1, 0, n, 1);
  NAME("frame/size", frame.size, 2, 1, 0, n, 1);
  NAME("frame/speed", frame.speed, 2, 1, 0, n, 1);
  NAME("belief/state", belief.state, 2, 1, 0, n, 1);
  NAME("belief/weights", belief.weights, 2, 1, 0, weights, 1);
  NAME("belief/state_cov", belief.state_cov, 3, 1, 0, n, MOST_WEIGHTS + BLOCK, n + weights, 1);
  NAME("belief/weight_cov", belief.weight_cov, 3, 1, 0, weights, MOST_WEIGHTS, weights, 1);
#undef NAME
  name_part(naming, "past", "float32", p->past, 3, p->replayed, stride, 1, 0, n, 1);
  name_part(naming, "past_dt", "float32", p->past + FIELD_AT(PastRow, dt), 2, p->replayed, stride,
            1, 0);
}

static inline void dynamics_restart(const LearnedDynamics *p, const Row *row, int c) {
  if (!p->channels) return;
  Frame *frame = &STATES(DynamicsState, p->state)->frame;
  frame->centre[c] = frame->speed[c] = 0, frame->size[c] = 1;
  for (int i = 0; i < p->replayed; i++) STATES(PastRow, p->past)[i].offsets[c] = NAN;
}

static inline void dynamics_init(const LearnedDynamics *p, const Row *row) {
  if (!p->channels) return;
  kalman_reset(&p->kalman, &STATES(DynamicsState, p->state)->belief, 0);
  fill(row->state + p->past, NAN, (size_t)p->replayed * FLOATS(PastRow));
}

static inline DynamicsGuess dynamics_guess(const LearnedDynamics *p, const DynamicsState *s) {
  DynamicsGuess guess = {{0}, {0}, {0}, {0}};
  PerChannel heading;
  float terms[MOST_TERMS];
  direction(&p->kalman, s->belief.weights, s->belief.state, terms, heading);
  for (int c = 0; c < p->channels; c++) {
    const float level = s->frame.centre[c] + s->frame.size[c] * s->belief.state[c];
    const float variance = square(s->frame.size[c]) * s->belief.state_cov[c][c];
    const float velocity = s->frame.speed[c] * heading[c];
    if (!(s->frame.speed[c] > 0 && variance > 0 && is_finite(level + variance + velocity)))
      continue;
    guess.level[c] = level, guess.variance[c] = variance, guess.velocity[c] = velocity;
    guess.active[c] = 1;
  }
  return guess;
}

INLINE float dynamics_noise(const LearnedDynamics *p, const Frame *frame, int c, float variance) {
  return most(p->noise_share * variance / square(frame->size[c]), 1e-4f);
}

static inline void dynamics_move(const LearnedDynamics *p, const Row *row, float dt, float *noise) {
  DynamicsState *s = STATES(DynamicsState, p->state);
  PerChannel pace;
  for (int c = 0; c < p->channels; c++) {
    pace[c] = s->frame.speed[c] / s->frame.size[c];
    noise[c] = dynamics_noise(p, &s->frame, c, row->per_channel[c].context.steady_variance);
  }
  kalman_predict(&p->kalman, &s->belief, pace, noise, dt);
}

static inline void dynamics_read(const LearnedDynamics *p, DynamicsState *s, const float *offsets,
                                 const float *noise) {
  PerChannel reading;
  for (int c = 0; c < p->channels; c++) {
    const int taken = s->frame.speed[c] > 0 && !isnan(offsets[c]);
    reading[c] = taken ? within(offsets[c] / s->frame.size[c], p->kalman.furthest) : NAN;
  }
  kalman_update(&p->kalman, &s->belief, reading, noise);
}

static inline void dynamics_predict(const LearnedDynamics *p, const Row *row) {
  PerChannel noise;
  for (int c = 0; c < row->channels; c++) row->per_channel[c].dynamics_active = 0;
  if (!p->channels) return;
  dynamics_move(p, row, row->dt, noise);
  const DynamicsGuess guess = dynamics_guess(p, STATES(DynamicsState, p->state));
  for (int c = 0; c < p->channels; c++) {
    Signal *signal = row->per_channel + c;
    signal->scored[p->place] = guess.level[c], signal->dynamics_active = guess.active[c];
    signal->dynamics_variances[0] = guess.variance[c];
  }
}

static inline void dynamics_update(const LearnedDynamics *p, const Row *row) {
  if (!p->channels) return;
  DynamicsState *s = STATES(DynamicsState, p->state);
  PastRow *past = STATES(PastRow, p->past) + row->position % p->replayed;
  PerChannel noise;
  past->dt = row->dt;
  for (int c = 0; c < p->channels; c++) {
    const Signal *signal = row->per_channel + c;
    const float variance = signal->reading.relative_noise * signal->context.steady_variance;
    past->offsets[c] =
        signal->reading.trusted != 0 ? signal->reading.value - s->frame.centre[c] : NAN;
    noise[c] = dynamics_noise(p, &s->frame, c, variance);
  }
  dynamics_read(p, s, past->offsets, noise);
  const DynamicsGuess guess = dynamics_guess(p, s);
  for (int c = 0; c < p->channels; c++) {
    Signal *signal = row->per_channel + c;
    signal->dynamics_level = guess.level[c], signal->dynamics_rate = guess.velocity[c];
    signal->dynamics_variances[1] = guess.variance[c], signal->dynamics_active = guess.active[c];
    s->frame.centre[c] -= signal->reading.origin_step;
  }
}

/* The frame that the readings so far suggest. */
static inline Frame dynamics_frame(const LearnedDynamics *p, const Row *row) {
  Frame frame = {{0}, {0}, {0}};
  int joined = 0;
  for (int c = 0; c < p->channels; c++)
    joined += row->per_channel[c].context.taken >= p->least_readings;
  for (int c = 0; c < p->channels; c++) {
    const Context *x = &row->per_channel[c].context;
    const float noise = p->noise_share * x->steady_variance, count = most(x->taken, 1);
    const float size = x->spread + noise * (p->size_padding[0] + p->size_padding[1] / count);
    const float motion = x->motion + noise * (p->speed_padding[0] + p->speed_padding[1] / count);
    const int in = joined > 1 && x->taken >= p->least_readings;
    frame.centre[c] = x->mean, frame.size[c] = in ? sqrtf(size) : 1;
    frame.speed[c] = in ? sqrtf(motion + p->least_pace * x->spread) : 0;
  }
  return frame;
}

static inline int replay_is_due(const LearnedDynamics *p, const DynamicsState *s,
                                const Frame *frame, int steps) {
  if (steps <= p->replayed) return 1;
  if (steps % p->replayed >= p->patch) return 0;
  const DynamicsGuess guess = dynamics_guess(p, s);
  for (int c = 0; c < p->channels; c++) {
    const float moved = fabsf(frame->centre[c] - s->frame.centre[c]) / frame->size[c] / 2;
    const float misfit = fabsf(logf(frame->size[c] / s->frame.size[c])) + moved;
    if (frame->speed[c] > 0 && (guess.active[c] == 0 || misfit > p->misfit)) return 1;
  }
  return 0;
}

static inline void dynamics_refresh(const LearnedDynamics *p, const Row *row, int phase) {
  if (phase || !p->channels) return;
  DynamicsState *s = STATES(DynamicsState, p->state);
  PastRow *past = STATES(PastRow, p->past);
  const Frame frame = dynamics_frame(p, row);
  if (!replay_is_due(p, s, &frame, row->position)) return;
  for (int i = 0; i < p->replayed; i++)
    for (int c = 0; c < p->channels; c++)
      past[i].offsets[c] += s->frame.centre[c] - frame.centre[c];
  s->frame = frame;
  kalman_reset(&p->kalman, &s->belief, 1);
  for (int index = more(row->position - p->replayed, 0); index < row->position; index++) {
    PerChannel noise;
    dynamics_move(p, row, past[index % p->replayed].dt, noise);
    dynamics_read(p, s, past[index % p->replayed].offsets, noise);
  }
}

#endif
