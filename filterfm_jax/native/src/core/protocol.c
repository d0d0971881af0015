/* What the parts of the front end tell each other about one signal, during one row. */
#ifndef FFM_PROTOCOL_C
#define FFM_PROTOCOL_C

#include "setup.c"

/* A predictor that needs more room for scores adds a block, and every array follows. */
#ifndef FFM_SCORED_BLOCKS
#define FFM_SCORED_BLOCKS 2
#endif

enum { MOST_SCORED = FFM_SCORED_BLOCKS * BLOCK };
enum { MOST_FILTERS = 16, MOST_INPUTS = 16, MOST_PATCH = 16 };

typedef struct {
  float value, residue, noise_std, tones;
  /* The rest is from the intake. */
  float last, last_residue, change, first, held, refused, retimed, stride, pace, slow, max_rate,
      on_change;
} Sample;

/* Flags are zero or one. */
typedef struct {
  float step, present, repeat, fresh, awake, leap;
} Centred;

typedef struct {
  float gap, variance, steady_variance, baseline, taken, mean, spread, motion;
} Context;

typedef struct {
  float innovation, shift, trust, trusted, shared_surprise, sudden;
} Verdict;

typedef struct {
  float value, fresh, trusted, taken, relative_noise, variance, innovation, blend, rate;
  float origin_step, rejected;
} Reading;

typedef struct {
  float fast[MOST_SCORED], slow[MOST_SCORED];
} Scores;

/* The predictors write their answers here, at the places that the bank has given them. */
typedef struct {
  float scored[MOST_SCORED]; /* The predictions, and then the regressions. */
  float velocities[MOST_FILTERS], accelerations[MOST_FILTERS], relative_variances[MOST_FILTERS];
  float velocity_weights[MOST_FILTERS];
  float gains[BLOCK], memory_features[6], memory_guess, memory_active, lagged_guess, lagged_active;
  float dynamics_level, dynamics_rate, dynamics_variances[2], dynamics_active;
  float plant_gain, plant_active;
  float relative_variance, growth, log_variance, surprise, slack, rate, acceleration, recent[2];
  float copied, random_jumps, glitchy, history[BLOCK];
  Scores scores; /* As the network sees them. */
  Sample sample;
  Centred centred;
  Context context;
  Verdict verdict;
  Reading reading;
} Signal;

/* One row of one series. `position` counts the rows before it, and `dt` is in periods. */
typedef struct {
  float *state, *work;
  Signal *per_channel;
  const float *inputs, *input_changes;
  int channels, position;
  float dt;
} Row;

#define STATES(type, offset) ((type *)(row->state + (offset)))

/* The weight of a fresh reading in a running mean over `span` readings. */
INLINE float averaging(const Reading *reading, float span) {
  return reading->fresh / clip(reading->taken, 1, span);
}

#endif
