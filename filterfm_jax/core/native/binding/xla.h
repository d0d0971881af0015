/* The start of each structure of XLA's foreign function interface that the core touches, at version
 * 0.3. They only grow at their ends. Declaring them here spares the build a JAX to include. */
#ifndef FFM_XLA_H
#define FFM_XLA_H

#include <stddef.h>
#include <stdint.h>

enum { XLA_MAJOR = 0, XLA_MINOR = 3, XLA_METADATA = 1, XLA_EXECUTE = 3, XLA_INVALID_ARGUMENT = 3 };

typedef struct {
  size_t size;
  void *extension;
  int major, minor;
} XlaVersion;

typedef struct {
  size_t size;
  XlaVersion version;
  uint32_t traits;
} XlaMetadata;

typedef struct {
  size_t size;
  int type;
  void *next;
  XlaMetadata *metadata;
} XlaExtension;

typedef struct {
  size_t size;
  void *extension;
  const char *message;
  int code;
} XlaFault;

typedef struct {
  size_t size;
  void *extension;
  XlaVersion version;
  const void *internal;
  void *(*error)(XlaFault *);
} XlaApi;

typedef struct {
  size_t size;
  void *extension;
  int type;
  float *data;
  int64_t rank, *dims;
} XlaBuffer;

typedef struct {
  size_t size;
  void *extension;
  int64_t count;
  int *types;
  XlaBuffer **items;
} XlaBuffers;

typedef struct {
  int type;
  void *value;
} XlaScalar;

typedef struct {
  int type;
  size_t count;
  void *data;
} XlaArray;

/* In the order of their names. */
typedef struct {
  size_t size;
  void *extension;
  int64_t count;
  int *types;
  void **names, **items;
} XlaAttributes;

typedef struct {
  size_t size;
  XlaExtension *extension;
  const XlaApi *api;
  void *context;
  int stage;
  XlaBuffers operands, results;
  XlaAttributes attributes;
} XlaCall;

#endif
