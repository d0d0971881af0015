/* The exported model, for ffm_create. `filterfm export --c` writes weights.c beside this. */
#ifndef FILTERFM_WEIGHTS_H
#define FILTERFM_WEIGHTS_H

#include "filterfm.h"

#ifdef __cplusplus
extern "C" {
#endif

extern const ffm_parameter ffm_weights[];
extern const size_t ffm_weights_count;

#ifdef __cplusplus
}
#endif

#endif
