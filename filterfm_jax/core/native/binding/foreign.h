/* Filters that compiled JAX programs can find again, by a key that is the same in every process. */
#ifndef FFM_FOREIGN_H
#define FFM_FOREIGN_H

#include <stdint.h>

#include "build.h"

/* The weights are the last of the `parameters`. An entry is never removed. */
typedef struct Registered {
  int64_t key;
  const Build *build;
  ffm_filter *filter;
  ffm_parameter *parameters;
  size_t count;
  int channels, inputs;
  const struct Registered *next;
} Registered;

/* A channel's wraps, max_rate, on_change, outliers, bandwidth and steadiness, and then its tones.
 */
enum { TRAITS = 6 + FFM_MOST_TONES };

/* Starts a stream with those of each channel. */
ffm_status start_stream(const Registered *entry, const ffm_filter *filter, void *state,
                        const float *traits, double period);

#if defined(__GNUC__) && !defined(_WIN32)
#define HAS_FOREIGN
void foreign_register(Registered *entry);
void *foreign_handle(void *frame);
#endif

#endif
