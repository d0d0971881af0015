/* Makes a filter of a model's named settings and weights. */

#define MOST_CHANNELS 1000000
#define MOST_MEMORY_ROWS 1000000

/* The first fault found goes into `message`. */
typedef struct {
  const ffm_parameter *all;
  size_t count;
  char *message;
} Parameters;

/* Returns the copy's end. All texts are this file's own, and short. In firmware, libc's functions
 * for text would take a kilobyte of flash, and snprintf a heap. */
static char *copied(char *to, const char *text) {
  while ((*to = *text++)) to++;
  return to;
}

static int same_text(const char *a, const char *b) {
  while (*a && *a == *b) a++, b++;
  return *a == *b;
}

static char *joined(char *to, const char *first, const char *second) {
  copied(copied(to, first), second);
  return to;
}

static void complain(const Parameters *p, const char *name, const char *fault) {
  if (!*p->message) copied(copied(copied(copied(p->message, name), " "), fault), ".");
}

static const ffm_parameter *find(const Parameters *p, const char *name) {
  for (size_t i = 0; i < p->count; i++)
    if (same_text(p->all[i].name, name)) return p->all + i;
  return NULL;
}

/* A whole number up to `most`. One that is absent is zero. */
static int setting(const Parameters *p, const char *name, int most) {
  const ffm_parameter *found = find(p, name);
  if (!found) return 0;
  if (found->count == 1 && found->values[0] >= 0 && found->values[0] <= (float)most)
    return (int)found->values[0];
  complain(p, name, "is out of range");
  return 0;
}

/* With no number of `outputs`, it has as many as its bias. */
static Dense layer(const Parameters *p, const char *name, int inputs, int outputs) {
  char path[64];
  Dense d = {inputs, outputs, NULL, NULL};
  const ffm_parameter *bias = find(p, joined(path, name, "/bias"));
  const ffm_parameter *kernel = find(p, joined(path, name, "/kernel"));
  if (bias && !outputs && bias->count <= WIDEST_LAYER) d.outputs = (int)bias->count;
  if (bias && kernel && d.outputs && bias->count == (size_t)d.outputs &&
      kernel->count == (size_t)(inputs * d.outputs))
    d.kernel = kernel->values, d.bias = bias->values;
  else
    complain(p, name, "is missing, or has the wrong shape");
  return d;
}

static void place_predictors(ffm_filter *f, const Parameters *p) {
  int next = TRENDS;
  f->lags = setting(p, "Autoregression.lags", MOST_LAGS);
  f->memory_rows = setting(p, "LongMemory.rows", MOST_MEMORY_ROWS);
  if (f->lags) f->at.autoregression = next++;
  if (f->memory_rows) f->at.memory = next, next += MEMORY_PREDICTIONS;
  if (setting(p, "VectorAutoregression", 1)) f->at.vector = next++;
  if (setting(p, "LearnedPlant", 1)) f->at.plant = next++;
  f->at.predictions = next;
  if (setting(p, "CrossChannelRegression", 1)) f->at.cross = next, next += CROSS_ESTIMATES;
  if (setting(p, "Stacking", 1)) f->at.stacking = next++;
  f->at.estimates = next;
  if (WHOLE && f->at.vector) f->vector_shape = vector_shape(f->channels, f->inputs);
  const int groups = (f->channels + LARGEST_GROUP - 1) / LARGEST_GROUP;
  f->group = (f->channels + groups - 1) / groups;
}

static void find_layers(ffm_filter *f, const Parameters *p) {
  char name[] = "encoder_0";
  int width = f->features;
  f->layers = setting(p, "layers", MOST_LAYERS), f->hidden = setting(p, "hidden", WIDEST_LAYER);
  if (!f->layers || !f->hidden) complain(p, "The network's size", "is missing");
  for (int k = 0; k < f->layers; k++) {
    name[sizeof name - 2] = (char)('0' + k);
    f->encoder[k] = layer(p, name, width, 0), width = f->encoder[k].outputs;
  }
  f->cell = layer(p, "cell", width + f->hidden + OWN_FEATURES, 2 * f->hidden);
  f->heads = layer(p, "heads", width + f->hidden, count_heads(f));
  f->prior = layer(p, "prior", f->hidden + PRIOR_FEATURES, PRIOR_OUTPUTS);
}

/* Adds a part to the state, and room for the `scratch` floats that its work needs. */
static Part add_part(ffm_filter *f, int count, size_t floats, size_t scratch) {
  const Part part = {f->state_floats, floats, count};
  f->state_floats += (size_t)count * floats;
  if (count && scratch > f->scratch_floats) f->scratch_floats = scratch;
  return part;
}

static size_t network_width(const ffm_filter *f) {
  float width =
      greater(greater((float)f->cell.inputs, (float)f->cell.outputs), (float)count_heads(f));
  for (int k = 0; k < f->layers; k++) width = greater(width, (float)f->encoder[k].outputs);
  return (size_t)width;
}

static void lay_out(ffm_filter *f, int tones) {
  const VectorShape *v = &f->vector_shape;
  const int n = f->channels, stacked = f->at.stacking - TRENDS + 1;
  const int driven = f->at.plant && f->inputs >= 1 && f->inputs <= MOST_PLANT_INPUTS;
  f->clock = add_part(f, 1, FLOATS(Clock), 0), f->phase = add_part(f, 1, 1, 0);
  f->input = add_part(f, f->inputs, FLOATS(Input), 0);
  f->channel = add_part(f, n, FLOATS(Channel), 0);
  f->scores = add_part(f, n, 2 * (size_t)f->at.estimates, 0);
  f->autoregression =
      add_part(f, f->lags ? n : 0, autoregression_floats(f->lags), fit_work_floats(f->lags + 1, 1));
  f->memory = add_part(f, f->memory_rows ? n : 0, memory_floats(f->memory_rows),
                       2 * (size_t)f->memory_rows);
  f->vector = add_part(f, v->together ? n / v->together : 0, vector_floats(v),
                       fit_work_floats(v->regressors, v->together));
  f->plant = add_part(f, driven ? n : 0, plant_floats(f->inputs), 0);
  f->cross = add_part(f, f->at.cross && n > 1 ? (n + f->group - 1) / f->group : 0,
                      cross_floats(f->group), cross_work_floats(f->group));
  if (f->at.stacking)
    f->stacking = add_part(f, n, fit_floats(stacked, 1), fit_work_floats(stacked, 1));
  f->tones = add_part(f, tones ? n : 0, FLOATS(Tones), 0);
  f->network = add_part(f, n, FLOATS(Recurrence) + (size_t)f->hidden, 2 * BATCH * network_width(f));
  f->output = add_part(f, n, FLOATS(Output), 0);
}

static void set_up(ffm_filter *f, const Parameters *p, int channels, int inputs) {
  memset(f, 0, sizeof *f);
  if (channels < 1 || channels > MOST_CHANNELS) complain(p, "channels", "is out of range");
  if (inputs < 0 || inputs > MOST_INPUTS) complain(p, "inputs", "is out of range");
  if (*p->message) return;
  f->channels = channels, f->inputs = inputs, f->pooled = setting(p, "pooled", 1);
  place_predictors(f, p);
  f->features = count_features(f);
  find_layers(f, p);
  lay_out(f, setting(p, "tones", 1));
  design_bands(&f->bands);
  if (WHOLE) design_fading(&f->fading);
  if (!WHOLE && (f->at.estimates > TRENDS + !!f->lags || f->pooled || f->tones.count || inputs))
    complain(p, "The model", "needs more than FFM_MICRO_ONLY builds");
}
