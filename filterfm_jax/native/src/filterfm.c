/* The core's public calls. This is the only file to compile: it includes the parts, so that the
 * compiler sees them all at once. See network/streaming/estimator.py. */
#include "filterfm.h"

#include "core/finishing.c"
#include "core/intake.c"
#include "core/refinement.c"
#include "core/tones.c"

/* The network takes about this many tokens at a time, which keeps its work in the cache. */
enum { BLOCK_TOKENS = 48, MOST_CHANNELS = 100000 };

/* A state starts with what it must agree with. The mark changes with the layout. */
#define STATE_MARK 20006.0f

typedef struct {
  float mark, channels, inputs, blocks, position;
} Header;

struct ffm_filter {
  Period period;
  Tones tones;
  Intake intake;
  Guard guard;
  FrontEnd front_end;
  Tokeniser tokeniser;
  Network network;
  Heads heads;
  Finishing finishing;
  Refinement refinement;
  int refined, channels, inputs, patch, block_rows, counted, cycle;
  size_t per_channel, tokens, features, pending, state_floats, work_floats;
};

static void set_up(ffm_filter *f, Setup *setup) {
  f->channels = setup->channels, f->inputs = setup->inputs;
  f->patch = setup->patch = read_count(setup, "patch_length", 1, MOST_PATCH);
  f->block_rows = more(BLOCK_TOKENS / f->channels, 1);
  const int tokens = f->block_rows * f->channels;
  reserve(&setup->state, FLOATS(Header));
  period_set_up(&f->period, setup);
  intake_set_up(&f->intake, setup);
  guard_set_up(&f->guard, setup);
  front_end_set_up(&f->front_end, setup);
  tokens_set_up(&f->tokeniser, setup, &f->front_end.bank);
  network_set_up(&f->network, setup, &f->tokeniser, f->front_end.bank.predictions, tokens);
  heads_set_up(&f->heads, setup);
  finishing_set_up(&f->finishing, setup);
  setup->prefix = "postfilter.";
  f->refined = lookup(setup, "depth") != NULL;
  refinement_set_up(&f->refinement, setup, tokens, f->refined);
  tones_set_up(&f->tones, setup, f->refined);
  f->pending = reserve(&setup->work, (double)tokens * FLOATS(Pending));
  f->cycle = f->patch * f->front_end.bank.dynamics.replayed;
  f->counted = (read_count(setup, "ROWS_COUNTED", 1, 1 << 22) + f->cycle - 1) / f->cycle * f->cycle;
  f->per_channel = PER_CHANNEL(work, Signal);
  f->tokens = reserve(&setup->work, (double)tokens * FLOATS(Token));
  f->features = reserve(&setup->work, (double)tokens * f->tokeniser.stride);

  setup->prefix = "";
  for (size_t i = 0; i < setup->count; i++)
    demand(setup, setup->read[i], setup->parameters[i].name, "is not a setting of the core");
  const int fits = setup->state + setup->work < (double)(PTRDIFF_MAX / 8);
  demand(setup, fits, "The state", "is too large for this machine");
  f->state_floats = reserve(&setup->state, 0);
  f->work_floats = reserve(&setup->work, 0) + BLOCK;
}

ffm_filter *ffm_create(const ffm_parameter *parameters, size_t count, int channels, int inputs,
                       char message[FFM_MESSAGE_BYTES]) {
  char unheard[FFM_MESSAGE_BYTES];
  Setup setup = {parameters, count, NULL, message ? message : unheard, "", channels, inputs,
                 1,          0,     0};
  ffm_filter *filter = (ffm_filter *)calloc(1, sizeof *filter);
  int sound = parameters != NULL;
  for (size_t i = 0; sound && i < count; i++)
    sound = parameters[i].name && (parameters[i].values || !parameters[i].count);
  setup.message[0] = 0;
  setup.read = (unsigned char *)calloc(count + 1, 1);
  demand(&setup, sound, "A parameter", "is null");
  demand(&setup, channels >= 1 && channels <= MOST_CHANNELS, "channels", "must be 1 to 100,000");
  demand(&setup, inputs >= 0 && inputs <= MOST_INPUTS, "inputs", "must be 0 to 16");
  demand(&setup, filter && setup.read, "The filter", "does not fit in memory");
  if (!setup.message[0]) set_up(filter, &setup);
  free(setup.read);
  if (!setup.message[0]) return filter;
  ffm_destroy(filter);
  return NULL;
}

void ffm_destroy(ffm_filter *filter) {
  if (filter) free(filter->network.allocation), free(filter->refinement.postfilter.allocation);
  free(filter);
}

size_t ffm_state_bytes(const ffm_filter *filter) { return filter->state_floats * sizeof(float); }
size_t ffm_work_bytes(const ffm_filter *filter) { return filter->work_floats * sizeof(float); }

static Header blank_header(const ffm_filter *f) {
  const float blocks = (float)(f->state_floats / BLOCK % (1 << 24));
  const Header header = {STATE_MARK, (float)f->channels, (float)f->inputs, blocks, 0};
  return header;
}

static int is_area(const void *area) { return area && (uintptr_t)area % sizeof(float) == 0; }

ffm_status ffm_init(const ffm_filter *filter, void *state, size_t state_bytes,
                    const unsigned char *wraps, double period) {
  if (!filter || !is_area(state) || state_bytes != ffm_state_bytes(filter) || period <= 0)
    return FFM_WRONG_ARGUMENT;
  const Row row = {(float *)state, NULL, NULL, NULL, NULL, filter->channels, 0, 0};
  memset(state, 0, state_bytes);
  *(Header *)state = blank_header(filter);
  period_init(&filter->period, &row, halved(period).value);
  intake_init(&filter->intake, &row, NULL, NULL);
  guard_init(&filter->guard, &row);
  if (filter->refined) refinement_init(&filter->refinement, &row);
  front_end_init(&filter->front_end, &row, wraps);
  return FFM_OK;
}

ffm_status ffm_tell(const ffm_filter *filter, void *state, size_t state_bytes,
                    const double *max_rate, const unsigned char *on_change) {
  const ffm_status status = ffm_check(filter, state, state_bytes);
  if (status != FFM_OK) return status;
  for (int c = 0; max_rate && c < filter->channels; c++)
    if (max_rate[c] < 0) return FFM_WRONG_ARGUMENT;
  const Row row = {(float *)state, NULL, NULL, NULL, NULL, filter->channels, 0, 0};
  intake_init(&filter->intake, &row, max_rate, on_change);
  return FFM_OK;
}

ffm_status ffm_tell_frequencies(const ffm_filter *filter, void *state, size_t state_bytes,
                                const double *bandwidth, const double *tones, int tone_count) {
  const ffm_status status = ffm_check(filter, state, state_bytes);
  if (status != FFM_OK) return status;
  int sound = tone_count >= 0 && tone_count <= TONES && (tones || !tone_count), told = tone_count;
  for (int n = 0; sound && n < tone_count; n++) sound = known(halved(tones[n]).value) > 0;
  for (int c = 0; bandwidth && c < filter->channels; c++)
    sound &= !(bandwidth[c] <= 0), told |= bandwidth[c] > 0;
  if (!sound || (told && !filter->refined)) return FFM_WRONG_ARGUMENT;
  for (int c = 0; filter->refined && c < filter->channels; c++) {
    TonesState *heard = (TonesState *)((float *)state + filter->tones.states) + c;
    LowPass *low = &((RefinementState *)((float *)state + filter->refinement.states))[c].low_pass;
    memset(heard, 0, sizeof *heard), memset(low, 0, sizeof *low);
    for (int n = 0; n < tone_count; n++) heard->frequency[n] = (float)tones[n];
    low->bandwidth = bandwidth ? known(halved(bandwidth[c]).value) : 0;
  }
  return FFM_OK;
}

ffm_status ffm_check(const ffm_filter *filter, const void *state, size_t state_bytes) {
  if (!filter || !is_area(state)) return FFM_WRONG_ARGUMENT;
  const Header *header = (const Header *)state, blank = blank_header(filter);
  const LongMemory *memory = &filter->front_end.bank.memory;
  if (state_bytes != ffm_state_bytes(filter) ||
      memcmp(header, &blank, offsetof(Header, position)) ||
      !is_whole(header->position, (float)(filter->counted + filter->cycle)))
    return FFM_DAMAGED_STATE;
  return memory_is_sound(memory, (const float *)state, filter->channels) ? FFM_OK
                                                                         : FFM_DAMAGED_STATE;
}

/* Takes row number `index` through the front end, and makes its tokens. */
static void observe(const ffm_filter *f, Row *row, const ffm_rows *rows, size_t index,
                    Token *tokens, float *features) {
  const size_t first = index * (size_t)f->channels;
  for (int c = 0; c < f->channels; c++) {
    Sample *sample = &row->per_channel[c].sample;
    *sample = halved(rows->y[first + (size_t)c]);
    const double hint = rows->noise_std ? rows->noise_std[first + (size_t)c] : NAN;
    sample->noise_std = hint >= 0 ? halved(hint).value : NAN;
  }
  const float interval = rows->dt && row->position ? halved(rows->dt[index]).value : NAN;
  const Tick tick = period_tick(&f->period, row, interval);
  row->dt = tick.dt;
  for (int c = 0; c < f->channels; c++) {
    const float wraps = STATES(CentringState, f->front_end.centring.states)[c].wraps;
    if (f->refined)
      tones_step(&f->tones, STATES(TonesState, f->tones.states) + c, &row->per_channel[c].sample,
                 wraps, tick);
    intake_step(&f->intake, STATES(IntakeState, f->intake.states) + c, &row->per_channel[c].sample,
                wraps, tick);
  }
  front_end_step(&f->front_end, row,
                 rows->inputs ? rows->inputs + index * (size_t)f->inputs : NULL);
  make_tokens(&f->tokeniser, &f->front_end, row, tick, tokens, features);
  front_end_close(&f->front_end, row, tick.retimed);
  row->position++;
  set_contexts(&f->front_end, row);
  bank_refresh(&f->front_end.bank, row, row->position % f->patch);
  row->position = fewer(row->position, f->counted + row->position % f->cycle);
}

INLINE void report(const Token *token, const Output *out, const ffm_results *results, size_t at) {
  const Anchors *a = &token->anchors;
  const double origin = a->origin, residue = a->residue, unread = 0 * origin;
  const double fields[FFM_FIELDS] = {out->posterior[1] + residue + origin,
                                     out->posterior[0] + residue + origin,
                                     out->posterior[2] + residue + origin,
                                     (double)out->rate / a->period + unread,
                                     out->surprise,
                                     (double)out->acceleration / a->period / a->period + unread,
                                     out->noise + unread,
                                     out->rejected,
                                     token->cues.repeat,
                                     out->prior + residue + origin,
                                     out->prior_width,
                                     (double)out->rate_reach / a->period + unread,
                                     (double)out->noise_time * a->period + unread,
                                     token->sample.tones,
                                     a->period};
  for (int i = 0; i < FFM_FIELDS; i++)
    if (results->field[i]) results->field[i][at] = fields[i];
}

/* Runs the network on `count` rows of tokens, and reports them from row number `first`. */
static void judge(const ffm_filter *f, const Row *row, const Token *tokens, const float *features,
                  int count, const ffm_results *results, size_t first) {
  const Network *network = &f->network;
  const float *outputs = network_run(network, row, tokens, features, f->tokeniser.stride, count);
  const Postfilter *post = &f->refinement.postfilter;
  Pending *pending = (Pending *)(row->work + f->pending);
  RefinementState *refinements = STATES(RefinementState, f->refinement.states);
  for (int t = 0, n = 0; t < count; t++) {
    for (int c = 0; c < f->channels; c++, n++, outputs += network->stride) {
      const Token *token = tokens + n;
      Plan *plan = STATES(Plan, network->plans) + c;
      GuardState *guarded = STATES(GuardState, f->guard.states) + c;
      Output *out = &pending[n].out;
      const Readout readout = read_out(&f->heads, &f->tokeniser, network, token, outputs, plan);
      *out = in_reading_units(&f->heads, token, &readout);
      finish(&f->finishing, STATES(FinishState, f->finishing.states) + c, &token->cues, out);
      const float wraps = STATES(CentringState, f->front_end.centring.states)[c].wraps;
      guard(&f->guard, guarded, token, wraps, out);
      out->rate_reach = out->noise_time = NAN;
      if (f->refined)
        refinement_observe(&f->refinement, refinements + c, token, &guarded->roughness,
                           gradual(&f->guard.roughness, &guarded->roughness), wraps, pending + n,
                           row->work + post->rows[0] + n * post->stride);
    }
  }
  if (f->refined) outputs = postfilter_run(post, row, count * f->channels);
  for (int t = 0, n = 0; t < count; t++) {
    for (int c = 0; c < f->channels; c++, n++) {
      if (f->refined)
        refine(&f->refinement, refinements + c, tokens + n, outputs + n * post->stride,
               pending + n);
      report(tokens + n, &pending[n].out, results, first * (size_t)f->channels + (size_t)n);
    }
  }
}

/* XLA takes subnormal numbers as zero, and some processors are very slow on them. */
#if defined(__GNUC__) && defined(__SSE2__)
#define FLUSH_TO_ZERO 0x8040u
#define float_mode() __builtin_ia32_stmxcsr()
#define set_float_mode(mode) __builtin_ia32_ldmxcsr(mode)
#else
#define FLUSH_TO_ZERO 0u
#define float_mode() 0u
#define set_float_mode(mode) (void)(mode)
#endif

ffm_status ffm_process(const ffm_filter *filter, void *state, size_t state_bytes, void *work,
                       size_t work_bytes, const ffm_rows *rows, const ffm_results *results) {
  const ffm_status status = ffm_check(filter, state, state_bytes);
  if (status != FFM_OK) return status;
  if (!is_area(work) || work_bytes < ffm_work_bytes(filter) || !rows || (rows->count && !rows->y) ||
      !results)
    return FFM_WRONG_ARGUMENT;
  const unsigned mode = float_mode();
  set_float_mode(mode | FLUSH_TO_ZERO);
  Header *header = (Header *)state;
  float *area = aligned(work), *features = area + filter->features;
  Token *tokens = (Token *)(area + filter->tokens);
  Row row = {(float *)state,
             area,
             (Signal *)(area + filter->per_channel),
             NULL,
             NULL,
             filter->channels,
             (int)header->position,
             0};
  set_contexts(&filter->front_end, &row);
  if (!rows->count) memory_catch_up(&filter->front_end.bank.memory, &row, 0);
  for (size_t first = 0; first < rows->count;) {
    int count = 0;
    for (; count < filter->block_rows && first + (size_t)count < rows->count; count++) {
      const int token = count * filter->channels;
      observe(filter, &row, rows, first + (size_t)count, tokens + token,
              features + token * filter->tokeniser.stride);
    }
    judge(filter, &row, tokens, features, count, results, first);
    first += (size_t)count;
  }
  header->position = (float)row.position;
  set_float_mode(mode);
  return FFM_OK;
}

void ffm_describe(const ffm_filter *filter, void (*visit)(void *, const ffm_part *),
                  void *visitor) {
  Naming naming = {visit, visitor, "", filter->channels};
  period_name(&filter->period, &naming);
  intake_name(&filter->intake, &naming);
  screen_name(&filter->front_end.inputs.screen, &naming);
  guard_name(&filter->guard, &naming);
  if (filter->refined)
    tones_name(&filter->tones, &naming), refinement_name(&filter->refinement, &naming);
  naming.prefix = "carry/";
  name_part(&naming, "position", "int32", FIELD_AT(Header, position), 0);
  front_end_name(&filter->front_end, &naming);
  network_name(&filter->network, &naming);
  finishing_name(&filter->finishing, &naming);
}
