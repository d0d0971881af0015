/* Reads the parameters, hands out room in the state and the work area, and names the state. */
#ifndef FFM_SETUP_C
#define FFM_SETUP_C

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "../filterfm.h"
#include "maths.c"

/* After a fault, which `message` names, every read gives a harmless value. */
typedef struct {
  const ffm_parameter *parameters;
  size_t count;
  unsigned char *read;
  char *message;
  const char *prefix;
  int channels, inputs, patch;
  double state, work; /* Floats so far. A double cannot overflow, and is exact as far as matters. */
} Setup;

static inline void demand(Setup *setup, int holds, const char *name, const char *fault) {
  if (!holds && !setup->message[0])
    snprintf(setup->message, FFM_MESSAGE_BYTES, "%.40s%.60s %.50s.", setup->prefix, name, fault);
}

/* A name in capitals is a constant of the revision, and has no prefix. */
static inline const ffm_parameter *lookup(Setup *setup, const char *name) {
  const size_t skip = name[0] >= 'A' && name[0] <= 'Z' ? 0 : strlen(setup->prefix);
  for (size_t i = 0; i < setup->count; i++) {
    const ffm_parameter *found = setup->parameters + i;
    if (!strncmp(found->name, setup->prefix, skip) && !strcmp(found->name + skip, name)) {
      setup->read[i] = 1;
      return found;
    }
  }
  return NULL;
}

/* Reads from `fewest` to `capacity` finite numbers, and returns how many. */
static inline int read_some(Setup *setup, const char *name, float *to, int fewest, int capacity) {
  const ffm_parameter *found = lookup(setup, name);
  int sound = found && found->count >= (size_t)fewest && found->count <= (size_t)capacity;
  for (size_t i = 0; sound && i < found->count; i++) sound = is_finite(found->values[i]);
  demand(setup, sound, name, found ? "has a wrong size, or is not finite" : "is missing");
  if (!sound) fill(to, 1, (size_t)fewest);
  if (sound && found->count) copy(to, found->values, found->count);
  return sound ? (int)found->count : fewest;
}

static inline float read_number(Setup *setup, const char *name) {
  float value;
  read_some(setup, name, &value, 1, 1);
  return value;
}

static inline int as_count(Setup *setup, const char *name, float value, int low, int high) {
  const int sound = is_whole(value, (float)high) && value >= (float)low;
  demand(setup, sound, name, "is outside what the core has room for");
  return sound ? (int)value : low;
}

static inline int read_count(Setup *setup, const char *name, int low, int high) {
  return as_count(setup, name, read_number(setup, name), low, high);
}

/* A struct's field has its setting's name. */
#define READ(part, field) ((part)->field = read_number(setup, #field))
#define READ_ALL(part, field) \
  read_some(setup, #field, (part)->field, FLOATS((part)->field), FLOATS((part)->field))

static inline size_t reserve(double *total, double floats) {
  const double offset = *total;
  *total += ceil(floats / BLOCK) * BLOCK;
  return offset < (double)(PTRDIFF_MAX / 8) ? (size_t)offset : 0;
}

#define PER_CHANNEL(area, type) reserve(&setup->area, (double)setup->channels *FLOATS(type))

typedef struct {
  void (*visit)(void *, const ffm_part *);
  void *visitor;
  const char *prefix;
  int channels;
} Naming;

/* A length and a stride follow for each axis, as ints. */
static inline void name_part(const Naming *naming, const char *name, const char *type,
                             size_t offset, int axes, ...) {
  ffm_part part;
  va_list numbers;
  memset(&part, 0, sizeof part);
  snprintf(part.name, sizeof part.name, "%.60s%.32s", naming->prefix, name);
  part.type = type, part.offset = offset, part.axes = axes;
  va_start(numbers, axes);
  for (int i = 0; i < axes; i++) {
    part.shape[i] = va_arg(numbers, int);
    part.strides[i] = va_arg(numbers, int);
  }
  va_end(numbers);
  naming->visit(naming->visitor, &part);
}

#define FIELD_AT(type, field) (offsetof(type, field) / sizeof(float))

/* A field of a struct that each signal has: one float, or the first `count` of an array. */
#define NAME_VALUE(type, offset, field)                                                       \
  name_part(naming, #field, "float32", (offset) + FIELD_AT(type, field), 1, naming->channels, \
            (int)FLOATS(type))
#define NAME_VALUES(type, offset, field, count)                                       \
  name_part(naming, #field, "float32", (offset) + FIELD_AT(type, field), 2, count, 1, \
            naming->channels, (int)FLOATS(type))

#endif
