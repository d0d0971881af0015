/* A filter's sizes, and where each part lies in a state. state.py packs the same layout. */

#define MOST_ESTIMATES 32
#define MOST_LAYERS 4
#define WIDEST_LAYER 512

typedef struct {
  float mean, variance, baseline, skew[2];
} Moments;

typedef struct {
  Traits traits;
  Intake intake;
  Gate gate;
  Jumps jumps;
  Spectrum spectrum;
  Trends trends;
  Moments moments;
} Channel;

/* `count` blocks of `floats` each. A part that the model lacks has none. */
typedef struct {
  size_t offset, floats;
  int count;
} Part;

typedef struct {
  int inputs, outputs;
  const float *kernel, *bias;
} Dense;

/* A predictor's place among the estimates is zero if the model lacks it. */
typedef struct {
  int autoregression, memory, vector, plant, predictions, cross, stacking, estimates;
} Places;

struct ffm_filter {
  int channels, inputs, lags, memory_rows, pooled, features, hidden, layers, group;
  Places at;
  VectorShape vector_shape;
  BandDesign bands;
  Fading fading;
  Dense encoder[MOST_LAYERS], cell, heads, prior;
  Part clock, phase, input, channel, scores, autoregression, memory, vector, plant, cross, stacking;
  Part tones, network, output;
  size_t state_floats, scratch_floats;
};

static float *block(float *state, const Part *part, int index) {
  return state + part->offset + part->floats * (size_t)index;
}

static Channel *channel_of(const ffm_filter *f, float *state, int index) {
  return (Channel *)block(state, &f->channel, index);
}
