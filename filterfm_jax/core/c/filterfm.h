/* FilterFM's native core: a causal estimate of the state behind a noisy multichannel stream.
 *
 * It is C99 that also compiles as C++, and needs only libm. Only ffm_create allocates. A filter is
 * never written after that, so threads may share one, each with a state and a work area of its own.
 */
#ifndef FILTERFM_H
#define FILTERFM_H

#include <stddef.h>

#ifndef FFM_API
#define FFM_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

#define FFM_MESSAGE_BYTES 160
#define FFM_MOST_TONES 4
#define FFM_SAVED_EXTRA_BYTES 36

/* Rows and results. Define FFM_FLOAT for a processor that is slow at doubles: the core then uses
 * none, and a reading keeps 7 digits. Either build takes the other's states. */
#ifdef FFM_FLOAT
typedef float ffm_real;
#else
typedef double ffm_real;
#endif

typedef struct ffm_filter ffm_filter;

/* One setting or array of weights, under its path in the model's config or parameters. */
typedef struct {
  const char *name;
  size_t count;
  const float *values;
} ffm_parameter;

typedef enum {
  FFM_OK,
  FFM_WRONG_ARGUMENT,
  FFM_DAMAGED_STATE,
  FFM_NOT_A_STATE, /* This and the rest come only from ffm_restore. */
  FFM_OTHER_VERSION,
  FFM_OTHER_WEIGHTS,
  FFM_OTHER_SHAPE
} ffm_status;

/* A status as a sentence. */
FFM_API const char *ffm_explain(ffm_status status);

/* Consecutive rows of one stream. NaN is no reading, one period, unknown noise, or the last input.
 * Any array but `y` may be null, which is the same as NaN throughout. */
typedef struct {
  size_t count;
  const ffm_real *y;         /* [count][channels] */
  const ffm_real *dt;        /* [count]: the time since the row before */
  const ffm_real *noise_std; /* [count][channels] */
  const ffm_real *inputs;    /* [count][inputs] */
} ffm_rows;

typedef enum {
  FFM_VALUE,
  FFM_LOWER, /* The 0.1 quantile. */
  FFM_UPPER, /* The 0.9 quantile. */
  FFM_RATE,
  FFM_SURPRISE,
  FFM_ACCELERATION,
  FFM_NOISE,
  FFM_REJECTED, /* From 0, for a reading that counts, to 1 for an outlier. */
  FFM_REPEAT,   /* 1 where the reading equals the one before. */
  FFM_PRIOR,    /* The estimate before the row's readings. */
  FFM_PRIOR_WIDTH,
  FFM_RATE_REACH, /* From the rate to either edge of its 80% band. */
  FFM_NOISE_TIME, /* The noise's correlation time. White noise has that between its readings. */
  FFM_TONES,      /* What was taken off the reading for them. */
  FFM_PERIOD,     /* The usual time between rows. */
  FFM_FIELDS
} ffm_field;

/* Where each field goes, as [count][channels]. A null one is left out. */
typedef struct {
  ffm_real *field[FFM_FIELDS];
} ffm_results;

/* What to make of a stream's jumps, before it has shown whether they last. */
typedef enum { FFM_KEEP_OUTLIERS = -1, FFM_LEARN_OUTLIERS, FFM_EXPECT_OUTLIERS } ffm_outliers;

/* The weights are not copied, so their values must outlive the filter. On failure it returns null,
 * and says why in `message`. */
FFM_API ffm_filter *ffm_create(const ffm_parameter *parameters, size_t count, int channels,
                               int inputs, char message[FFM_MESSAGE_BYTES]);
FFM_API void ffm_destroy(ffm_filter *filter);

/* The same with no heap, in ffm_filter_bytes of the caller's, aligned as for a pointer. Such a
 * filter is not destroyed. Define FFM_NO_HEAP to leave the two calls above out of the build. */
FFM_API size_t ffm_filter_bytes(void);
FFM_API ffm_filter *ffm_create_in(void *memory, size_t bytes, const ffm_parameter *parameters,
                                  size_t count, int channels, int inputs,
                                  char message[FFM_MESSAGE_BYTES]);

/* The caller owns both areas, aligned as for a float. A state may be copied or stored as it is;
 * the work area keeps nothing between calls. */
FFM_API size_t ffm_state_bytes(const ffm_filter *filter);
FFM_API size_t ffm_work_bytes(const ffm_filter *filter);

/* `wraps` is null, or says which channels are angles in radians. A `period` of NaN is found from
 * the intervals. */
FFM_API ffm_status ffm_init(const ffm_filter *filter, void *state, size_t state_bytes,
                            const unsigned char *wraps, ffm_real period);

/* What the caller knows of each channel, from now on. `max_rate` is the fastest that the state can
 * change, per unit of `dt`, or NaN. In a channel that is logged `on_change`, each reading stands
 * until the next. Null says nothing of any channel, as after ffm_init. */
FFM_API ffm_status ffm_tell(const ffm_filter *filter, void *state, size_t state_bytes,
                            const ffm_real *max_rate, const unsigned char *on_change);

/* More of what the caller knows, in cycles per unit of `dt`. Whatever is faster than a channel's
 * `bandwidth` is noise; it may be NaN, or null. The `tones` and their harmonics are taken off every
 * channel. The model "micro" takes no tones. */
FFM_API ffm_status ffm_tell_frequencies(const ffm_filter *filter, void *state, size_t state_bytes,
                                        const ffm_real *bandwidth, const ffm_real *tones,
                                        int tone_count);

/* A `steadiness` from 0 to 1 trades lag for a calm estimate. */
FFM_API ffm_status ffm_tell_preferences(const ffm_filter *filter, void *state, size_t state_bytes,
                                        ffm_real steadiness, ffm_outliers outliers);

/* Whether a state is of this filter's shape and safe to use. ffm_process checks it too. */
FFM_API ffm_status ffm_check(const ffm_filter *filter, const void *state, size_t state_bytes);

FFM_API ffm_status ffm_process(const ffm_filter *filter, void *state, size_t state_bytes,
                               void *work, size_t work_bytes, const ffm_rows *rows,
                               const ffm_results *results);

/* A state with a version, the weights' identity and a checksum, which make it FFM_SAVED_EXTRA_BYTES
 * longer. `saved` needs no alignment. A refused restore leaves `state` as it was. */
FFM_API ffm_status ffm_save(const ffm_filter *filter, const void *state, size_t state_bytes,
                            void *saved, size_t saved_bytes);
FFM_API ffm_status ffm_restore(const ffm_filter *filter, void *state, size_t state_bytes,
                               const void *saved, size_t saved_bytes);

/* For training: runs all but the network, and writes what that would have been given, which is
 * ffm_observation_floats for each channel of each row. */
FFM_API size_t ffm_observation_floats(const ffm_filter *filter);
FFM_API ffm_status ffm_observe(const ffm_filter *filter, void *state, size_t state_bytes,
                               void *work, size_t work_bytes, const ffm_rows *rows,
                               float *observations);

#ifdef __cplusplus
}
#endif

#endif
