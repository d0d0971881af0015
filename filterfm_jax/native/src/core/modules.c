/* The trained layers, on a block of rows. See network/streaming/modules.py and recurrence.py. */
#ifndef FFM_MODULES_C
#define FFM_MODULES_C

#include "tokens.c"

enum { MOST_WIDTH = 1024, PRIOR_SCALARS = 4, HEAD_SCALARS = 5, MOST_PLAN = MOST_SCORED + BLOCK };

/* `columns` is padded. The bias is one more row of the kernel. */
typedef struct {
  float *kernel;
  int inner, columns;
} Dense;

typedef struct {
  float values[MOST_PLAN];
} Plan;

/* `outputs` counts the first heads, which the heads of revision 2 follow. */
typedef struct {
  Dense embed, pool, unpool, input, recurrent, norm, ffn_in, ffn_out, heads;
  void *allocation;
  int width, plan, outputs, stride;
  size_t hidden, plans, x, wide, recurrent_work;
} Network;

static inline Dense dense_of(int inner, int columns) {
  const Dense dense = {NULL, inner, padded(columns)};
  return dense;
}

/* Copies `rows` rows of `count` weights into a layer, from its row `first` and its `column`. */
static inline void dense_load(Setup *setup, const Dense *dense, const char *name, int first,
                              int rows, int column, int count) {
  const ffm_parameter *found = lookup(setup, name);
  const int sound = found && found->count == (size_t)rows * (size_t)count;
  demand(setup, sound, name, found ? "has a wrong size" : "is missing");
  for (int i = 0; sound && i < rows; i++)
    copy(dense->kernel + (first + i) * dense->columns + column, found->values + i * count,
         (size_t)count);
}

#define LOAD(layer, path, column, count)                                           \
  (dense_load(setup, &p->layer, path "/kernel", 0, p->layer.inner, column, count), \
   dense_load(setup, &p->layer, path "/bias", p->layer.inner, 1, column, count))

static inline void network_load(Network *p, Setup *setup, int pool, int ffn, int more_outputs) {
  const int width = p->width;
  LOAD(embed, "local/embed", 0, width);
  LOAD(pool, "local/pool", 0, pool);
  LOAD(unpool, "local/unpool", 0, width);
  LOAD(input, "local/temporal/input", 0, 3 * width);
  dense_load(setup, &p->recurrent, "local/temporal/recurrent", 0, width, 0, 3 * width);
  dense_load(setup, &p->norm, "decoder/ffn_norm/scale", 0, 1, 0, width);
  dense_load(setup, &p->norm, "decoder/ffn_norm/bias", 1, 1, 0, width);
  LOAD(ffn_in, "decoder/ffn_in", 0, ffn);
  LOAD(ffn_out, "decoder/ffn_out", 0, width);
  LOAD(heads, "decoder/heads", 0, p->outputs);
  LOAD(heads, "decoder/more_heads", p->outputs, more_outputs);
  const float slowest = read_number(setup, "SLOWEST_GATE");
  float *gate_bias = p->input.kernel + width * p->input.columns + width;
  for (int i = 0; i < width; i++) gate_bias[i] += 1 - slowest * (float)i / (float)(width - 1);
}

#undef LOAD

INLINE float *aligned(void *memory) {
  const size_t bytes = BLOCK * sizeof(float);
  return (float *)(void *)((char *)memory + (bytes - (uintptr_t)memory % bytes) % bytes);
}

/* `tokens` is the most that one block holds. */
static inline void network_set_up(Network *p, Setup *setup, const Tokeniser *sizes, int predictions,
                                  int tokens) {
  const int width = p->width = read_count(setup, "width", BLOCK, MOST_WIDTH);
  const int pool = read_count(setup, "pool_width", 1, MOST_WIDTH);
  const int ffn = read_count(setup, "ffn_width", 1, 4 * MOST_WIDTH);
  const int more_outputs = sizes->accelerations + sizes->rate_basis + 1;
  demand(setup, width % BLOCK == 0, "width", "must be a multiple of 16");
  p->plan = PRIOR_SCALARS + predictions;
  p->outputs = sizes->candidates + sizes->rates + sizes->basis + sizes->rate_basis;
  p->outputs += HEAD_SCALARS + p->plan;
  p->embed = dense_of(sizes->features, width);
  p->pool = dense_of(width, pool), p->unpool = dense_of(pool, width);
  p->input = p->recurrent = dense_of(width, 3 * width), p->norm = dense_of(1, width);
  p->ffn_in = dense_of(width, ffn), p->ffn_out = dense_of(ffn, width);
  p->heads = dense_of(width, p->outputs + more_outputs);

  Dense *layers[] = {&p->embed, &p->pool,   &p->unpool,  &p->input, &p->recurrent,
                     &p->norm,  &p->ffn_in, &p->ffn_out, &p->heads, NULL};
  size_t floats = BLOCK;
  for (Dense **layer = layers; *layer; layer++) {
    floats += (size_t)(((*layer)->inner + 1) * (*layer)->columns);
    p->stride = more(p->stride, (*layer)->columns);
  }
  if (setup->message[0]) return;
  p->allocation = calloc(floats, sizeof(float));
  demand(setup, p->allocation != NULL, "The weights", "do not fit in memory");
  if (!p->allocation) return;
  float *next = aligned(p->allocation);
  for (Dense **layer = layers; *layer; layer++)
    (*layer)->kernel = next, next += ((*layer)->inner + 1) * (*layer)->columns;
  network_load(p, setup, pool, ffn, more_outputs);

  p->stride = more(p->stride, p->heads.columns + MOST_PLAN); /* Whole blocks are read past it. */
  p->hidden = reserve(&setup->state, (double)setup->channels * width);
  p->plans = PER_CHANNEL(state, Plan);
  p->x = reserve(&setup->work, (double)tokens * width);
  p->wide = reserve(&setup->work, (double)tokens * p->stride);
  p->recurrent_work = reserve(&setup->work, (double)tokens * p->stride);
}

static inline void network_name(const Network *p, Naming *naming) {
  naming->prefix = "carry/";
  name_part(naming, "local", "float32", p->hidden, 2, naming->channels, p->width, p->width, 1);
  name_part(naming, "plan", "float32", p->plans, 2, p->plan, 1, naming->channels, MOST_PLAN);
}

INLINE void apply(const Dense *layer, const float *x, int x_stride, float *out, int out_stride,
                  int rows) {
  const float *bias = layer->kernel + layer->inner * layer->columns;
  const Product product = {out, bias,     x, layer->kernel,  out_stride,
                           0,   x_stride, 1, layer->columns, layer->inner};
  multiply(product, rows, layer->columns);
}

INLINE void rectify(float *x, int count) {
  SIMD
  for (int i = 0; i < count; i++) x[i] = most(x[i], 0);
}

/* Adds to each signal what the awake ones of its row have in common. */
static inline void pool_channels(const Network *p, const Row *row, const Token *tokens, int rows) {
  const int per_channel = row->channels, columns = p->pool.columns;
  const ptrdiff_t stride = p->stride;
  float *x = row->work + p->x, *wide = row->work + p->wide, *means = row->work + p->recurrent_work;
  apply(&p->pool, x, p->width, wide, p->stride, rows * per_channel);
  for (int t = 0; t < rows; t++) {
    float *mean = means + t * stride, count = 0;
    fill(mean, 0, (size_t)columns);
    for (int n = t * per_channel; n < (t + 1) * per_channel; n++) {
      if (!(tokens[n].anchors.unit > 0)) continue;
      SIMD
      for (int i = 0; i < columns; i++) mean[i] += hyperbolic_tangent(wide[n * stride + i]);
      count++;
    }
    SIMD
    for (int i = 0; i < columns; i++) mean[i] /= most(count, 1);
  }
  apply(&p->unpool, means, p->stride, wide, p->stride, rows);
  for (ptrdiff_t n = 0; n < rows * per_channel; n++)
    add_scaled(x + n * p->width, 1, wide + n / per_channel * stride, p->width);
}

static inline void recur(const Network *p, const Row *row, int rows) {
  const int per_channel = row->channels, width = p->width;
  float *x = row->work + p->x, *drive = row->work + p->wide;
  apply(&p->input, x, width, drive, p->stride, rows * per_channel);
  for (int t = 0; t < rows; t++) {
    float *hidden = row->state + p->hidden, *own = row->work + p->recurrent_work;
    apply(&p->recurrent, hidden, width, own, p->stride, per_channel);
    for (int c = 0; c < per_channel; c++) {
      SIMD
      for (int i = 0; i < width; i++) {
        const float reset = sigmoid(drive[i] + own[i]);
        const float gate = sigmoid(drive[width + i] + own[width + i]);
        const float candidate = drive[2 * width + i] + reset * own[2 * width + i];
        hidden[i] += gate * (hyperbolic_tangent(candidate) - hidden[i]);
        x[i] += hidden[i];
      }
      hidden += width, x += width, drive += p->stride, own += p->stride;
    }
  }
}

static inline void feed_forward(const Network *p, const Row *row, int count) {
  const int width = p->width;
  const ptrdiff_t stride = p->stride;
  const float *scale = p->norm.kernel, *bias = scale + width;
  float *x = row->work + p->x, *wide = row->work + p->wide, *spare = row->work + p->recurrent_work;
  for (ptrdiff_t n = 0; n < count; n++) {
    const float *own = x + n * width;
    float *normed = spare + n * stride;
    Partial total = {0};
    OVER (i, 0, width) OWN(total) += own[i];
    const float mean = sum(total) / (float)width, power = dot(own, own, width) / (float)width;
    const float inverse = 1 / sqrtf(most(power - square(mean), 0) + 1e-6f);
    SIMD
    for (int i = 0; i < width; i++) normed[i] = (own[i] - mean) * inverse * scale[i] + bias[i];
  }
  apply(&p->ffn_in, spare, p->stride, wide, p->stride, count);
  for (ptrdiff_t n = 0; n < count; n++) rectify(wide + n * stride, p->ffn_in.columns);
  apply(&p->ffn_out, wide, p->stride, spare, p->stride, count);
  for (ptrdiff_t n = 0; n < count; n++) add_scaled(x + n * width, 1, spare + n * stride, width);
}

/* Returns the heads' outputs, `stride` apart, for `rows` rows of tokens. */
static inline const float *network_run(const Network *p, const Row *row, const Token *tokens,
                                       const float *features, int feature_stride, int rows) {
  const int count = rows * row->channels;
  float *x = row->work + p->x, *outputs = row->work + p->wide;
  apply(&p->embed, features, feature_stride, x, p->width, count);
  for (ptrdiff_t n = 0; n < count; n++) rectify(x + n * p->width, p->width);
  pool_channels(p, row, tokens, rows);
  recur(p, row, rows);
  feed_forward(p, row, count);
  apply(&p->heads, x, p->width, outputs, p->stride, count);
  for (ptrdiff_t n = 0; n < count; n++)
    fill(outputs + n * p->stride + p->heads.columns, 0, MOST_PLAN);
  return outputs;
}

#endif
