/* The core, for x86-64 with vectors of 32 bytes. */
#if defined(__GNUC__) && defined(__x86_64__)
#include <float.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma"))), apply_to = function)
#else
#pragma GCC target("avx2,fma")
#endif

#define FFM_API static inline
#define FFM_VECTOR_BYTES 32
#include "build.h"

#include "../../c/filterfm.c"

const Build avx2_build = THIS_BUILD;

#ifdef __clang__
#pragma clang attribute pop
#endif
#else
typedef int a_file_may_not_be_empty;
#endif
