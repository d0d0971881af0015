/* The core as a handler for XLA. stages/core/foreign.py is its only caller.
 *
 * Every buffer is float32, with the same leading axes and then one flat one. A leading axis of
 * length one is shared, and a flat one of length zero is absent. */
#include "foreign.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

ffm_status start_stream(const Registered *entry, const ffm_filter *filter, void *state,
                        const float *traits, double period) {
  const Build *build = entry->build;
  const size_t channels = (size_t)entry->channels, bytes = build->state_bytes(filter);
  double *max_rate = malloc(channels * (2 * sizeof(double) + 2)), tones[FFM_MOST_TONES];
  if (!max_rate) return FFM_WRONG_ARGUMENT;
  double *bandwidth = max_rate + channels;
  unsigned char *wraps = (unsigned char *)(bandwidth + channels), *on_change = wraps + channels;
  int count = 0, outliers = FFM_KEEP_OUTLIERS;
  for (size_t c = 0; c < channels; c++) {
    const float *own = traits + c * TRAITS;
    wraps[c] = own[0] != 0, max_rate[c] = own[1], on_change[c] = own[2] != 0;
    bandwidth[c] = own[4] > 0 ? own[4] : NAN;
    if (!on_change[c]) outliers = (int)own[3];
  }
  for (; count < FFM_MOST_TONES && traits[6 + count] > 0; count++) tones[count] = traits[6 + count];
  const int failed = build->init(filter, state, bytes, wraps, period > 0 ? period : NAN) ||
                     build->tell(filter, state, bytes, max_rate, on_change) ||
                     build->tell_frequencies(filter, state, bytes, bandwidth, tones, count) ||
                     build->tell_preferences(filter, state, bytes, traits[5], outliers);
  free(max_rate);
  return failed ? FFM_WRONG_ARGUMENT : FFM_OK;
}

#ifdef HAS_FOREIGN
#include <pthread.h>
#include <unistd.h>

#include "xla.h"

enum { DT, Y, RESIDUE, NOISE_STD, INPUTS, STATE, PERIOD, WEIGHTS, OPERANDS };
enum { BLOCK_VALUES = 4096, MOST_THREADS = 8, THREAD_VALUES = 2000 };

static const Registered *registry;

void foreign_register(Registered *entry) {
  entry->next = registry;
  __atomic_store_n(&registry, entry, __ATOMIC_RELEASE);
}

typedef struct {
  const Registered *entry;
  const XlaCall *call;
  const float *traits;
  size_t series, next;
  int failed;
} Job;

/* One thread's own areas. `filter` is the entry's, unless the call brings `weights`. */
typedef struct {
  const Job *job;
  ffm_filter *filter;
  const float *weights;
  void *state, *work;
  double *doubles;
  size_t rows;
} Worker;

static size_t length_of(const XlaBuffer *buffer) { return (size_t)buffer->dims[buffer->rank - 1]; }

static const float *operand(const Job *job, int which, size_t series) {
  const XlaBuffer *own = job->call->operands.items[which], *all = job->call->results.items[0];
  size_t place = 0, stride = length_of(own);
  for (int64_t axis = all->rank - 2; axis >= 0; axis--) {
    place += stride * (series % (size_t)all->dims[axis] % (size_t)own->dims[axis]);
    series /= (size_t)all->dims[axis], stride *= (size_t)own->dims[axis];
  }
  return length_of(own) ? own->data + place : NULL;
}

static int take_weights(Worker *w, const float *weights) {
  const Registered *entry = w->job->entry;
  if (weights == w->weights) return 1;
  ffm_parameter *parameters = malloc(entry->count * sizeof *parameters);
  if (!parameters) return 0;
  memcpy(parameters, entry->parameters, entry->count * sizeof *parameters);
  const float *end = weights + length_of(w->job->call->operands.items[WEIGHTS]);
  for (size_t i = entry->count; i-- > 0 && end > weights;)
    parameters[i].values = end -= parameters[i].count;
  if (w->weights) entry->build->destroy(w->filter);
  w->filter = entry->build->create(parameters, entry->count, entry->channels, entry->inputs, NULL);
  w->weights = weights;
  free(parameters);
  return w->filter != NULL;
}

static double *widened(double **next, const float *from, size_t first, size_t count) {
  double *to = *next;
  for (size_t i = 0; i < count; i++) to[i] = from ? from[first + i] : NAN;
  *next += count;
  return to;
}

static int run_series(Worker *w, size_t series) {
  const Job *job = w->job;
  const Build *build = job->entry->build;
  const XlaBuffer *kept = job->call->results.items[0], *found = job->call->results.items[1];
  if (!take_weights(w, operand(job, WEIGHTS, series))) return 0;
  const size_t bytes = build->state_bytes(w->filter),
               steps = length_of(job->call->operands.items[DT]);
  const size_t channels = (size_t)job->entry->channels, inputs = (size_t)job->entry->inputs;
  const float *given = operand(job, STATE, series), *residue = operand(job, RESIDUE, series);
  void *state = length_of(kept) ? kept->data + series * length_of(kept) : w->state;
  if (given) memcpy(state, given, bytes);
  if (!given &&
      start_stream(job->entry, w->filter, state, job->traits, *operand(job, PERIOD, series)))
    return 0;
  size_t first = 0;
  do {
    const size_t count = steps - first < w->rows ? steps - first : w->rows,
                 values = count * channels;
    double *next = w->doubles,
           *y = widened(&next, operand(job, Y, series), first * channels, values);
    for (size_t i = 0; residue && i < values; i++) y[i] += residue[first * channels + i];
    ffm_rows rows = {count, y, widened(&next, operand(job, DT, series), first, count), NULL, NULL};
    rows.noise_std = widened(&next, operand(job, NOISE_STD, series), first * channels, values);
    rows.inputs = widened(&next, operand(job, INPUTS, series), first * inputs, count * inputs);
    ffm_results results;
    for (size_t k = 0; k < FFM_FIELDS; k++) results.field[k] = next + k * values;
    if (build->process(w->filter, state, bytes, w->work, build->work_bytes(w->filter), &rows,
                       &results))
      return 0;
    for (size_t k = 0; k < FFM_FIELDS; k++) {
      float *to = found->data + series * length_of(found) + (k * steps + first) * channels;
      for (size_t i = 0; i < values; i++) to[i] = (float)results.field[k][i];
    }
    first += count;
  } while (first < steps);
  return 1;
}

static void *work(void *shared) {
  Job *job = shared;
  const Registered *entry = job->entry;
  const size_t channels = (size_t)entry->channels, steps = length_of(job->call->operands.items[DT]);
  const size_t most = BLOCK_VALUES / channels + 1, rows = steps < most ? steps + 1 : most;
  const size_t bytes =
      length_of(job->call->results.items[0]) ? 1 : entry->build->state_bytes(entry->filter);
  Worker w = {job,
              entry->filter,
              NULL,
              malloc(bytes),
              malloc(entry->build->work_bytes(entry->filter)),
              malloc(rows * ((FFM_FIELDS + 3) * channels + (size_t)entry->inputs) * sizeof(double)),
              rows};
  int sound = w.state && w.work && w.doubles;
  for (size_t n; sound && (n = __atomic_fetch_add(&job->next, 1, __ATOMIC_RELAXED)) < job->series;)
    sound = run_series(&w, n);
  if (!sound) __atomic_store_n(&job->failed, 1, __ATOMIC_RELAXED);
  if (w.weights) entry->build->destroy(w.filter);
  free(w.state), free(w.work), free(w.doubles);
  return NULL;
}

static void *fault(const XlaCall *call, const char *message) {
  XlaFault found = {offsetof(XlaFault, code) + sizeof(int), NULL, message, XLA_INVALID_ARGUMENT};
  return call->api->error(&found);
}

void *foreign_handle(void *frame) {
  const XlaCall *call = frame;
  if (call->extension && call->extension->type == XLA_METADATA) {
    const XlaVersion version = {sizeof version, NULL, XLA_MAJOR, XLA_MINOR};
    call->extension->metadata->version = version, call->extension->metadata->traits = 0;
    return NULL;
  }
  if (call->stage != XLA_EXECUTE) return NULL;
  if (call->operands.count != OPERANDS) { /* The trial call. */
    *call->results.items[0]->data = 1;
    return NULL;
  }
  const int64_t key = *(const int64_t *)((const XlaScalar *)call->attributes.items[0])->value;
  Job job = {__atomic_load_n(&registry, __ATOMIC_ACQUIRE),
             call,
             ((const XlaArray *)call->attributes.items[1])->data,
             1,
             0,
             0};
  while (job.entry && job.entry->key != key) job.entry = job.entry->next;
  if (!job.entry)
    return fault(call, "This process has not traced the model that the program was compiled for.");
  const XlaBuffer *kept = call->results.items[0];
  for (int64_t axis = 0; axis + 1 < kept->rank; axis++) job.series *= (size_t)kept->dims[axis];

  pthread_t threads[MOST_THREADS];
  size_t helpers = 0, wanted = job.series * length_of(call->operands.items[Y]) / THREAD_VALUES;
  if (wanted > job.series) wanted = job.series;
  if (wanted > 1 && (long)wanted > sysconf(_SC_NPROCESSORS_ONLN))
    wanted = (size_t)sysconf(_SC_NPROCESSORS_ONLN);
  while (helpers + 1 < wanted && helpers + 1 < MOST_THREADS &&
         !pthread_create(threads + helpers, NULL, work, &job))
    helpers++;
  work(&job);
  while (helpers) pthread_join(threads[--helpers], NULL);
  return job.failed ? fault(call, "The state or the weights are damaged, or memory ran out.")
                    : NULL;
}
#endif
