/* The core, for any processor of this architecture. */
#define FFM_API static inline
#include "build.h"

#include "../../c/filterfm.c"

const Build baseline_build = THIS_BUILD;
