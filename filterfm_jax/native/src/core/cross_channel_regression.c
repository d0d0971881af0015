/* Each channel predicted from the others. See predictors/cross_channel_regression.py. */
#ifndef FFM_CROSS_CHANNEL_REGRESSION_C
#define FFM_CROSS_CHANNEL_REGRESSION_C

#include "matrices.c"
#include "protocol.c"

enum { MOST_REACH = 4, MOST_PARTS = 1 + MOST_REACH, CROSS_REGRESSIONS = 5 };
enum { LEVELS, INNOVATIONS, LAGGED, SKETCHES };

/* One part of one signal. `stack` has the sketch's rows, and then the patch's pending ones. */
typedef struct {
  float stack[EIGEN_SIZE], directions[BLOCK];
} SketchColumn;

typedef struct {
  float energy[SKETCHES][MOST_PARTS], agreement[SKETCHES], power[SKETCHES];
  float offsets[2], past[MOST_REACH];
} CrossState;

/* One with no `parts` is not kept. */
typedef struct {
  int parts, rank;
  size_t columns;
} Sketch;

typedef struct {
  float span, ridge_per_channel, offset_spans[2], slope_span, slope_doubt, steepest_slope;
  float reach[MOST_REACH];
  int place, lags, patch, phase;
  Sketch sketches[SKETCHES];
  size_t states, vectors;
} CrossChannelRegression;

typedef struct {
  float parts[MOST_PARTS], scaled, guess;
} SketchVector;

static inline int cross_set_up(CrossChannelRegression *p, Setup *setup) {
  setup->prefix = "CrossChannelRegression.";
  READ(p, span), READ(p, ridge_per_channel), READ_ALL(p, offset_spans), READ(p, slope_span);
  READ(p, slope_doubt), READ(p, steepest_slope);
  p->lags = read_some(setup, "reach", p->reach, 1, MOST_REACH), p->patch = setup->patch;
  p->phase = read_count(setup, "phase", 0, setup->patch - 1);
  const int rank = read_count(setup, "rank", 1, BLOCK);
  const int lagged = setup->channels >= read_count(setup, "lagged_from", 1, 1 << 20);
  const int parts[SKETCHES] = {1, 3, lagged * (1 + p->lags)};
  for (int n = 0; n < SKETCHES; n++) {
    Sketch *sketch = p->sketches + n;
    sketch->parts = parts[n], sketch->rank = fewer(rank, parts[n] * setup->channels);
    sketch->columns =
        reserve(&setup->state, (double)setup->channels * parts[n] * FLOATS(SketchColumn));
  }
  p->states = PER_CHANNEL(state, CrossState);
  p->vectors = PER_CHANNEL(work, SketchVector);
  return CROSS_REGRESSIONS;
}

static inline void sketch_name(const CrossChannelRegression *p, Naming *naming, int n) {
  const Sketch *sketch = p->sketches + n;
  const int per_channel = naming->channels, parts = sketch->parts, column = FLOATS(SketchColumn);
  const int stride = FLOATS(CrossState);
  const size_t own = p->states + (size_t)n;
#define NAME(name, at, count)                                                                    \
  name_part(naming, name, "float32", sketch->columns + (size_t)(at), 3, count, 1, parts, column, \
            per_channel, parts * column)
  NAME("rows", 0, sketch->rank);
  NAME("pending", sketch->rank, p->patch);
  name_part(naming, "energy", "float32", p->states + (size_t)n * MOST_PARTS, 2, parts, 1,
            per_channel, stride);
  NAME("directions", EIGEN_SIZE, sketch->rank);
#undef NAME
  name_part(naming, "agreement", "float32", own + FIELD_AT(CrossState, agreement), 1, per_channel,
            stride);
  name_part(naming, "power", "float32", own + FIELD_AT(CrossState, power), 1, per_channel, stride);
}

static inline void cross_name(const CrossChannelRegression *p, Naming *naming) {
#define PREFIX "carry/front_end/bank/predictors/6/"
  naming->prefix = PREFIX "levels/", sketch_name(p, naming, LEVELS);
  naming->prefix = PREFIX "innovations/", sketch_name(p, naming, INNOVATIONS);
  naming->prefix = PREFIX, NAME_VALUES(CrossState, p->states, offsets, 2);
  if (!p->sketches[LAGGED].parts) return;
  naming->prefix = PREFIX "lagged/", sketch_name(p, naming, LAGGED);
  naming->prefix = PREFIX, NAME_VALUES(CrossState, p->states, past, p->lags);
#undef PREFIX
}

INLINE float inverse_norm(float energy) { return energy > 1e-30f ? 1 / sqrtf(energy) : 0; }

/* Records each signal's vector, and guesses its first part from everything but itself. */
static inline void sketch_observe(const CrossChannelRegression *p, const Row *row, int n) {
  const Sketch *sketch = p->sketches + n;
  SketchColumn *columns = STATES(SketchColumn, sketch->columns);
  SketchVector *vectors = (SketchVector *)(row->work + p->vectors);
  CrossState *states = STATES(CrossState, p->states);
  const int slot = sketch->rank + row->position % p->patch;
  float factors[BLOCK] = {0};
  for (int c = 0; c < row->channels; c++) {
    for (int part = sketch->parts - 1; part >= 0; part--) {
      SketchColumn *column = columns + c * sketch->parts + part;
      column->stack[slot] = vectors[c].parts[part];
      vectors[c].scaled = vectors[c].parts[part] * inverse_norm(states[c].energy[n][part]);
      add_scaled(factors, vectors[c].scaled, column->directions, BLOCK);
    }
  }
  for (int c = 0; c < row->channels; c++) {
    CrossState *s = states + c;
    const float *own = columns[c * sketch->parts].directions, energy = s->energy[n][0];
    const float leverage = dot(own, own, BLOCK), learn = row->per_channel[c].reading.fresh;
    const float others = dot(own, factors, BLOCK) - leverage * vectors[c].scaled;
    const float guess = others / most(1 - leverage, 1e-4f) * sqrtf(energy);
    const float doubt = p->slope_doubt * energy + 1e-30f, keep = 1 - learn / p->slope_span;
    const float slope = (s->agreement[n] + doubt) / (s->power[n] + doubt);
    vectors[c].guess = clip(slope, 0, p->steepest_slope) * guess;
    s->agreement[n] = keep * s->agreement[n] + learn * guess * vectors[c].parts[0];
    s->power[n] = keep * s->power[n] + learn * guess * guess;
  }
}

static inline void cross_update(const CrossChannelRegression *p, const Row *row) {
  SketchVector *vectors = (SketchVector *)(row->work + p->vectors);
  CrossState *states = STATES(CrossState, p->states);
  Signal *per_channel = row->per_channel;
  for (int c = 0; c < row->channels; c++) {
    vectors[c].parts[0] = per_channel[c].reading.innovation;
    vectors[c].parts[1] = per_channel[c].reading.blend - per_channel[c].context.mean;
    vectors[c].parts[2] = per_channel[c].reading.rate;
  }
  sketch_observe(p, row, INNOVATIONS);
  for (int c = 0; c < row->channels; c++) {
    per_channel[c].scored[p->place + 3] = per_channel[c].reading.blend + vectors[c].guess;
    per_channel[c].scored[p->place + 4] = per_channel[c].reading.blend;
    vectors[c].parts[0] = per_channel[c].reading.value - per_channel[c].context.mean;
    copy(vectors[c].parts + 1, states[c].past, MOST_REACH);
  }
  sketch_observe(p, row, LEVELS);
  for (int c = 0; c < row->channels; c++) {
    const float level = per_channel[c].scored[p->place] =
        per_channel[c].context.mean + vectors[c].guess;
    for (int i = 0; i < 2; i++) {
      float *offset = states[c].offsets + i;
      per_channel[c].scored[p->place + 1 + i] = level + *offset;
      *offset += averaging(&per_channel[c].reading, p->offset_spans[i]) *
                 (per_channel[c].reading.value - level - *offset);
    }
  }
  if (!p->sketches[LAGGED].parts) return;
  sketch_observe(p, row, LAGGED);
  for (int c = 0; c < row->channels; c++) {
    per_channel[c].scored[p->place + 4] = per_channel[c].context.mean + vectors[c].guess;
    for (int i = 0; i < p->lags; i++)
      states[c].past[i] += (vectors[c].parts[i] - states[c].past[i]) / p->reach[i];
  }
}

/* Leaves each column's share of the leading directions in its `directions`, scaled by the roots of
 * their `strengths`, strongest first. Returns the next strength. */
static inline float principal_rows(SketchColumn *columns, int count, int rank, int height,
                                   float *strengths) {
  const int wide = count > height, size = wide ? height : count, stride = FLOATS(SketchColumn);
  EigenRow gram[EIGEN_SIZE], vectors[EIGEN_SIZE], values;
  float leading[EIGEN_SIZE][BLOCK] = {{0}}, cut = 0;
  if (wide) {
    const Product outer = {gram[0], NULL, columns->stack, columns->stack, EIGEN_SIZE,
                           0,       1,    stride,         stride,         count};
    multiply(outer, size, EIGEN_SIZE);
  }
  for (int i = 0; i < size && !wide; i++) {
    fill(gram[i], 0, EIGEN_SIZE);
    for (int j = 0; j <= i; j++)
      gram[i][j] = gram[j][i] = dot(columns[i].stack, columns[j].stack, EIGEN_SIZE);
  }
  eigen(gram, size, values, vectors);
  for (int i = 0; i < EIGEN_SIZE; i++) values[i] = i < size ? -most(values[i], 0) : INFINITY;
  for (int i = 0; i < size; i++) {
    const int place = rank_of(values, EIGEN_SIZE, i);
    if (place == rank) cut = -values[i];
    if (place >= rank) continue;
    strengths[place] = -values[i];
    const float scale = wide ? 1 : sqrtf(-values[i]);
    for (int j = 0; j < size; j++) leading[j][place] = scale * vectors[i][j];
  }
  if (wide) {
    const Product turned = {
        columns->directions, NULL, columns->stack, leading[0], stride, 0, stride, 1, BLOCK, height};
    multiply(turned, count, BLOCK);
  }
  for (int j = 0; j < count && !wide; j++) copy(columns[j].directions, leading[j], BLOCK);
  return cut;
}

static inline void sketch_fold(const CrossChannelRegression *p, const Row *row, int n) {
  const Sketch *sketch = p->sketches + n;
  const int rank = sketch->rank, parts = sketch->parts, count = row->channels * parts;
  SketchColumn *columns = STATES(SketchColumn, sketch->columns);
  CrossState *states = STATES(CrossState, p->states);
  const float keep = 1 - (float)p->patch / p->span, root = sqrtf(keep);
  float strengths[BLOCK] = {0}, shrunk[BLOCK], whitened[BLOCK], active = 0, explained = 0;
  for (int j = 0; j < count; j++) {
    float *stack = columns[j].stack, *energy = &states[j / parts].energy[n][j % parts];
    Partial added = {0};
    OVER (i, 0, EIGEN_SIZE) OWN(added) += i < rank ? 0 : square(stack[i]);
    const float scale = inverse_norm(*energy = keep * *energy + sum(added));
    SIMD
    for (int i = 0; i < EIGEN_SIZE; i++) stack[i] *= i < rank ? root * scale : scale;
    active += flag(scale > 0);
  }
  const float cut = principal_rows(columns, count, rank, rank + p->patch, strengths);
  for (int i = 0; i < rank; i++) explained += strengths[i] - cut;
  active = most(active, 1);
  const float ridge = most(1 - explained / active, 0) +
                      (1 + p->ridge_per_channel * active) / least((float)row->position, p->span);
  SIMD
  for (int i = 0; i < BLOCK; i++) {
    const float left = most(strengths[i] - cut, 0);
    shrunk[i] = sqrtf(left / (strengths[i] + 1e-9f));
    whitened[i] = shrunk[i] / sqrtf(left + ridge);
  }
  /* The pending rows are cleared with the padding; the next patch writes them all again. */
  for (int j = 0; j < count; j++) {
    const float norm = sqrtf(states[j / parts].energy[n][j % parts]);
    SIMD
    for (int i = 0; i < BLOCK; i++) {
      columns[j].stack[i] = columns[j].directions[i] * shrunk[i] * norm;
      columns[j].stack[BLOCK + i] = 0;
      columns[j].directions[i] *= whitened[i];
    }
  }
}

static inline void cross_refresh(const CrossChannelRegression *p, const Row *row, int phase) {
  for (int n = 0; phase == p->phase && n < SKETCHES; n++)
    if (p->sketches[n].parts) sketch_fold(p, row, n);
}

static inline void cross_restart(const CrossChannelRegression *p, const Row *row, int c) {
  memset(STATES(CrossState, p->states) + c, 0, sizeof(CrossState));
  for (const Sketch *sketch = p->sketches; sketch < p->sketches + SKETCHES; sketch++)
    memset(STATES(SketchColumn, sketch->columns) + c * sketch->parts, 0,
           (size_t)sketch->parts * sizeof(SketchColumn));
}

#endif
