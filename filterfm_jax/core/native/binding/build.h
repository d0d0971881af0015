/* The core is compiled once for each set of vector instructions, and one is chosen at run time. */
#ifndef FFM_BUILD_H
#define FFM_BUILD_H

#include "../../c/filterfm.h"

#if defined(__GNUC__) && defined(__x86_64__)
#define HAS_WIDE_BUILDS
#endif

typedef struct {
  ffm_filter *(*create)(const ffm_parameter *, size_t, int, int, char *);
  void (*destroy)(ffm_filter *);
  size_t (*state_bytes)(const ffm_filter *);
  size_t (*work_bytes)(const ffm_filter *);
  ffm_status (*init)(const ffm_filter *, void *, size_t, const unsigned char *, double);
  ffm_status (*tell)(const ffm_filter *, void *, size_t, const double *, const unsigned char *);
  ffm_status (*tell_frequencies)(const ffm_filter *, void *, size_t, const double *, const double *,
                                 int);
  ffm_status (*tell_preferences)(const ffm_filter *, void *, size_t, double, ffm_outliers);
  ffm_status (*check)(const ffm_filter *, const void *, size_t);
  ffm_status (*process)(const ffm_filter *, void *, size_t, void *, size_t, const ffm_rows *,
                        const ffm_results *);
  size_t (*observation_floats)(const ffm_filter *);
  ffm_status (*observe)(const ffm_filter *, void *, size_t, void *, size_t, const ffm_rows *,
                        float *);
} Build;

#define THIS_BUILD                                                        \
  {ffm_create, ffm_destroy, ffm_state_bytes,        ffm_work_bytes,       \
   ffm_init,   ffm_tell,    ffm_tell_frequencies,   ffm_tell_preferences, \
   ffm_check,  ffm_process, ffm_observation_floats, ffm_observe}

extern const Build baseline_build, avx2_build, avx512_build;

#endif
