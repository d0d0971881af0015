/* The calls of filterfm.h. The other files are compiled as parts of this one. Most follow the
 * Python file of the same name, which says what it does and why. */
#include "filterfm.h"

#include <float.h>
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#if defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__
#error "NaN means no reading, so the core cannot be compiled with -ffast-math or -Ofast."
#endif

/* FFM_MICRO_ONLY leaves out the code that "micro" never runs, and `bandwidth`, to save flash. */
#ifdef FFM_MICRO_ONLY
#define WHOLE 0
#else
#define WHOLE 1
#endif

/* clang-format off */
#include "arithmetic.c"
#include "clock.c"
#include "inputs.c"
#include "tones.c"
#include "intake.c"
#include "gate.c"
#include "jumps.c"
#include "spectrum.c"
#include "predictors/protocol.c"
#include "predictors/least_squares.c"
#include "predictors/trend_filters.c"
#include "predictors/autoregression.c"
#include "predictors/long_memory.c"
#include "predictors/vector_autoregression.c"
#include "predictors/learned_plant.c"
#include "predictors/cross_channel_regression.c"
#include "predictors/stacking.c"
#include "layout.c"
#include "observation.c"
#include "bank.c"
#include "features.c"
#include "front_end.c"
#include "dense.c"
#include "network.c"
#include "bandwidth.c"
#include "steadiness.c"
#include "output.c"
#include "setup.c"
#include "saved.c"
/* clang-format on */

const char *ffm_explain(ffm_status status) {
  switch (status) {
    case FFM_OK:
      return "Nothing is wrong.";
    case FFM_DAMAGED_STATE:
      return "The state is damaged or cut short.";
    case FFM_NOT_A_STATE:
      return "These bytes are not a saved state.";
    case FFM_OTHER_VERSION:
      return "The state was saved in a format that this release does not read.";
    case FFM_OTHER_WEIGHTS:
      return "The state was saved by another model, or by other weights.";
    case FFM_OTHER_SHAPE:
      return "The state was saved with another number of channels or inputs.";
    default:
      return "The core was given a wrong argument.";
  }
}

size_t ffm_filter_bytes(void) { return sizeof(ffm_filter); }

ffm_filter *ffm_create_in(void *memory, size_t bytes, const ffm_parameter *parameters, size_t count,
                          int channels, int inputs, char message[FFM_MESSAGE_BYTES]) {
  char unread[FFM_MESSAGE_BYTES];
  const Parameters given = {parameters, parameters ? count : 0, message ? message : unread};
  *given.message = 0;
  if (memory && bytes >= ffm_filter_bytes())
    set_up((ffm_filter *)memory, &given, channels, inputs);
  else
    complain(&given, "Memory", "ran out");
  return *given.message ? NULL : (ffm_filter *)memory;
}

#ifndef FFM_NO_HEAP
ffm_filter *ffm_create(const ffm_parameter *parameters, size_t count, int channels, int inputs,
                       char message[FFM_MESSAGE_BYTES]) {
  void *memory = malloc(ffm_filter_bytes());
  ffm_filter *filter =
      ffm_create_in(memory, ffm_filter_bytes(), parameters, count, channels, inputs, message);
  if (!filter) free(memory);
  return filter;
}

void ffm_destroy(ffm_filter *filter) { free(filter); }
#endif

size_t ffm_state_bytes(const ffm_filter *filter) { return filter->state_floats * sizeof(float); }

size_t ffm_observation_floats(const ffm_filter *filter) { return observation_floats(filter); }

size_t ffm_work_bytes(const ffm_filter *f) {
  const size_t each = FLOATS(Findings) + FLOATS(Context) + FLOATS(Reading) + observation_floats(f);
  return (each * (size_t)f->channels + f->scratch_floats) * sizeof(float);
}

static Work work_at(const ffm_filter *f, float *next) {
  const size_t channels = (size_t)f->channels;
  Work w;
  w.found = (Findings *)take(&next, channels * FLOATS(Findings));
  w.contexts = (Context *)take(&next, channels * FLOATS(Context));
  w.readings = (Reading *)take(&next, channels * FLOATS(Reading));
  w.observations = take(&next, channels * observation_floats(f)), w.scratch = next;
  return w;
}

ffm_status ffm_check(const ffm_filter *f, const void *state, size_t state_bytes) {
  if (!f || !state || state_bytes != ffm_state_bytes(f)) return FFM_WRONG_ARGUMENT;
  const float phase = ((const float *)state)[f->phase.offset];
  return phase >= 0 && phase < PATCH ? FFM_OK : FFM_DAMAGED_STATE;
}

ffm_status ffm_init(const ffm_filter *f, void *state, size_t state_bytes,
                    const unsigned char *wraps, ffm_real period) {
  if (!f || !state || state_bytes != ffm_state_bytes(f) || period <= 0 || period > FLT_MAX)
    return FFM_WRONG_ARGUMENT;
  memset(state, 0, state_bytes);
  ((Clock *)state)->given = known((float)period);
  for (int n = 0; n < f->channels; n++) {
    Traits *traits = &channel_of(f, (float *)state, n)->traits;
    traits->wraps = wraps && wraps[n], traits->max_rate = -1;
  }
  return FFM_OK;
}

ffm_status ffm_tell(const ffm_filter *f, void *state, size_t state_bytes, const ffm_real *max_rate,
                    const unsigned char *on_change) {
  ffm_status status = ffm_check(f, state, state_bytes);
  for (int n = 0; !status && max_rate && n < f->channels; n++)
    if (max_rate[n] < 0) status = FFM_WRONG_ARGUMENT;
  for (int n = 0; !status && n < f->channels; n++) {
    Traits *traits = &channel_of(f, (float *)state, n)->traits;
    traits->max_rate = max_rate && max_rate[n] <= FLT_MAX ? (float)max_rate[n] : -1;
    traits->on_change = on_change && on_change[n];
    if (traits->on_change > 0) traits->outliers = FFM_KEEP_OUTLIERS;
  }
  return status;
}

ffm_status ffm_tell_frequencies(const ffm_filter *f, void *state, size_t state_bytes,
                                const ffm_real *bandwidth, const ffm_real *tones, int tone_count) {
  ffm_status status = ffm_check(f, state, state_bytes);
  if (status) return status;
  if (tone_count < 0 || tone_count > (tones && f->tones.count ? FFM_MOST_TONES : 0))
    return FFM_WRONG_ARGUMENT;
  for (int k = 0; k < tone_count; k++)
    if (!(tones[k] > 0 && tones[k] <= FLT_MAX)) return FFM_WRONG_ARGUMENT;
  for (int n = 0; bandwidth && n < f->channels; n++)
    if (bandwidth[n] <= 0 || !WHOLE) return FFM_WRONG_ARGUMENT;
  for (int n = 0; n < f->channels; n++) {
    Traits *traits = &channel_of(f, (float *)state, n)->traits;
    traits->bandwidth = bandwidth && bandwidth[n] <= FLT_MAX ? (float)bandwidth[n] : 0;
    if (f->tones.count) tones_name((Tones *)block((float *)state, &f->tones, n), tones, tone_count);
  }
  return FFM_OK;
}

ffm_status ffm_tell_preferences(const ffm_filter *f, void *state, size_t state_bytes,
                                ffm_real steadiness, ffm_outliers outliers) {
  ffm_status status = ffm_check(f, state, state_bytes);
  if (!(steadiness >= 0 && steadiness <= 1) || abs((int)outliers) > 1) status = FFM_WRONG_ARGUMENT;
  for (int n = 0; !status && n < f->channels; n++) {
    Traits *traits = &channel_of(f, (float *)state, n)->traits;
    traits->steadiness = (float)steadiness;
    traits->outliers = (float)(traits->on_change > 0 ? FFM_KEEP_OUTLIERS : outliers);
  }
  return status;
}

static ffm_status check_call(const ffm_filter *f, const void *state, size_t state_bytes,
                             const void *work, size_t work_bytes, const ffm_rows *rows) {
  const ffm_status status = ffm_check(f, state, state_bytes);
  if (status) return status;
  if (!work || work_bytes < ffm_work_bytes(f) || !rows || (rows->count && !rows->y))
    return FFM_WRONG_ARGUMENT;
  return FFM_OK;
}

static Row row_of(const ffm_filter *f, const ffm_rows *rows, size_t t) {
  const size_t first = t * (size_t)f->channels;
  const ffm_real dt = rows->dt ? rows->dt[t] : NAN;
  const Row row = {(float)(dt > FLT_MAX ? FLT_MAX
                           : dt < 0     ? 0
                                        : dt),
                   rows->y + first, rows->noise_std ? rows->noise_std + first : NULL,
                   rows->inputs ? rows->inputs + t * (size_t)f->inputs : NULL};
  return row;
}

ffm_status ffm_process(const ffm_filter *f, void *state, size_t state_bytes, void *work,
                       size_t work_bytes, const ffm_rows *rows, const ffm_results *results) {
  const ffm_status status = check_call(f, state, state_bytes, work, work_bytes, rows);
  if (status) return status;
  const Work w = work_at(f, (float *)work);
  for (size_t t = 0; t < rows->count; t++) {
    const Row row = row_of(f, rows, t);
    const Tick tick = observe(f, (float *)state, &w, &row);
    for (int first = 0; first < f->channels; first += BATCH) {
      const int count = fewer(BATCH, f->channels - first);
      Readout readouts[BATCH];
      network_step(f, (float *)state, w.observations, first, count, readouts, w.scratch,
                   network_width(f));
      for (int n = first; n < first + count; n++) {
        ffm_real fields[FFM_FIELDS];
        write_fields(f, (float *)state, &w, n, readouts[n - first], &tick, fields);
        for (int k = 0; results && k < FFM_FIELDS; k++)
          if (results->field[k]) results->field[k][t * (size_t)f->channels + (size_t)n] = fields[k];
      }
    }
  }
  return FFM_OK;
}

ffm_status ffm_observe(const ffm_filter *f, void *state, size_t state_bytes, void *work,
                       size_t work_bytes, const ffm_rows *rows, float *observations) {
  const ffm_status status = check_call(f, state, state_bytes, work, work_bytes, rows);
  if (status || !observations) return status ? status : FFM_WRONG_ARGUMENT;
  Work w = work_at(f, (float *)work);
  for (size_t t = 0; t < rows->count; t++) {
    const Row row = row_of(f, rows, t);
    w.observations = take(&observations, (size_t)f->channels * observation_floats(f));
    observe(f, (float *)state, &w, &row);
  }
  return FFM_OK;
}
