/* The core as a Python module, on the limited API. native/core.py is its only caller.
 *
 * A build with any Python's headers must load in 3.11. Later headers change what Py_RETURN_NONE and
 * the formats with a length compile to, so neither is used. */
#define Py_LIMITED_API 0x030B0000
#include <Python.h>
#include <math.h>
#include <string.h>

#include "foreign.h"

#define CAPSULE "filterfm_jax.native.filter"

/* `pairs` holds what the entry's parameters point to. */
typedef struct {
  Registered entry;
  PyObject *pairs;
} Filter;

/* The arrays that a call has borrowed, and any copies that made them contiguous. */
typedef struct {
  Py_buffer views[5];
  void *copies[5];
  int count, failed;
} Borrowed;

/* The named build if this processor can run it; with no name, the best that it can. */
static const Build *build_for(const char *name) {
#ifdef HAS_WIDE_BUILDS
  const int avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const int avx512 = avx2 && __builtin_cpu_supports("avx512f") &&
                     __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") &&
                     __builtin_cpu_supports("avx512bw");
  if (avx512 && (!*name || !strcmp(name, "avx512"))) return &avx512_build;
  if (avx2 && (!*name || !strcmp(name, "avx2"))) return &avx2_build;
#endif
  return !*name || !strcmp(name, "baseline") ? &baseline_build : NULL;
}

static void free_filter(PyObject *capsule) {
  Filter *own = PyCapsule_GetPointer(capsule, CAPSULE);
  own->entry.build->destroy(own->entry.filter);
  Py_DECREF(own->pairs);
  PyMem_Free(own->entry.parameters), PyMem_Free(own);
}

static int as_filter(PyObject *capsule, void *to) {
  return (*(Registered **)to = PyCapsule_GetPointer(capsule, CAPSULE)) != NULL;
}

static PyObject *outcome(ffm_status status) {
  if (status == FFM_OK) return Py_NewRef(Py_None);
  return PyErr_Format(PyExc_ValueError, status == FFM_DAMAGED_STATE
                                            ? "The state is damaged: a count in it is out of range."
                                            : "The core was given a wrong argument.");
}

/* `count` float64s, or null for None. Results must be contiguous; others are copied if need be. */
static double *borrow(Borrowed *all, PyObject *array, Py_ssize_t count, int written) {
  Py_buffer *view = all->views + all->count;
  if (all->failed || array == Py_None) return NULL;
  all->failed =
      PyObject_GetBuffer(array, view, written ? PyBUF_CONTIG | PyBUF_FORMAT : PyBUF_RECORDS_RO);
  if (all->failed) return NULL;
  void **copy = all->copies + all->count++;
  *copy = NULL;
  const int little = *(const char *)&(const int){1};
  const char order = view->format[0], own_order = little ? '<' : '>';
  const char *format = view->format + (order == '=' || order == '@' || order == own_order);
  if (strcmp(format, "d") || view->len != count * (Py_ssize_t)sizeof(double)) {
    PyErr_Format(PyExc_ValueError, "The core needs %zd float64 values here.", count);
    all->failed = 1;
    return NULL;
  }
  if (written || (PyBuffer_IsContiguous(view, 'C') && (uintptr_t)view->buf % sizeof(double) == 0))
    return view->buf;
  if (!(*copy = PyMem_Malloc((size_t)view->len))) PyErr_NoMemory();
  all->failed = !*copy || PyBuffer_ToContiguous(*copy, view, view->len, 'C');
  return *copy;
}

static void give_back(Borrowed *all) {
  for (int i = 0; i < all->count; i++) PyBuffer_Release(all->views + i), PyMem_Free(all->copies[i]);
}

static const unsigned char *flags(PyObject *bytes) {
  return (const unsigned char *)PyBytes_AsString(bytes);
}

/* Runs the core unless borrowing failed, and gives back what was borrowed. */
static PyObject *run(const Registered *own, Py_buffer *state, Borrowed *all, const ffm_rows *rows,
                     const ffm_results *results) {
  const size_t bytes = own->build->work_bytes(own->filter);
  void *work = all->failed ? NULL : PyMem_Malloc(bytes);
  ffm_status status = FFM_OK;
  if (work) {
    PyThreadState *thread = PyEval_SaveThread();
    status = own->build->process(own->filter, state->buf, (size_t)state->len, work, bytes, rows,
                                 results);
    PyEval_RestoreThread(thread);
  }
  PyObject *result = work ? outcome(status) : all->failed ? NULL : PyErr_NoMemory();
  PyMem_Free(work);
  PyBuffer_Release(state);
  give_back(all);
  return result;
}

/* create(((name, float32 bytes), ...), channels, inputs, instructions) */
static PyObject *create(PyObject *module, PyObject *arguments) {
  PyObject *pairs, *bytes, *capsule = NULL;
  int channels, inputs;
  const char *instructions;
  char message[FFM_MESSAGE_BYTES];
  (void)module;
  if (!PyArg_ParseTuple(arguments, "O!iis", &PyTuple_Type, &pairs, &channels, &inputs,
                        &instructions))
    return NULL;
  const Build *build = build_for(instructions);
  if (!build) return PyErr_Format(PyExc_ValueError, "This processor lacks %s.", instructions);
  const Py_ssize_t count = PyTuple_Size(pairs);
  ffm_parameter *parameters = PyMem_Calloc((size_t)count + 1, sizeof *parameters);
  Filter *own = PyMem_Calloc(1, sizeof *own);
  int sound = parameters && own;
  if (!sound) PyErr_NoMemory();
  for (Py_ssize_t i = 0; sound && i < count; i++) {
    sound = PyArg_Parse(PyTuple_GetItem(pairs, i), "(sS)", &parameters[i].name, &bytes);
    parameters[i].values = sound ? (const float *)(const void *)PyBytes_AsString(bytes) : NULL;
    parameters[i].count = sound ? (size_t)PyBytes_Size(bytes) / sizeof(float) : 0;
  }
  if (sound) {
    const Filter made = {
        {0, build, build->create(parameters, (size_t)count, channels, inputs, message), parameters,
         (size_t)count, channels, inputs, NULL},
        pairs};
    *own = made;
    if (!made.entry.filter) PyErr_SetString(PyExc_ValueError, message);
    if (made.entry.filter && !(capsule = PyCapsule_New(own, CAPSULE, free_filter)))
      build->destroy(made.entry.filter);
  }
  if (capsule) Py_INCREF(pairs);
  if (!capsule) PyMem_Free(own), PyMem_Free(parameters);
  return capsule;
}

#ifdef HAS_FOREIGN
/* register(filter, key), once for each filter, which then lives as long as the process. */
static PyObject *register_filter(PyObject *module, PyObject *arguments) {
  Registered *own;
  long long key;
  (void)module;
  if (!PyArg_ParseTuple(arguments, "O&L", as_filter, &own, &key)) return NULL;
  Py_INCREF(PyTuple_GetItem(arguments, 0));
  own->key = key, foreign_register(own);
  return outcome(FFM_OK);
}

static PyObject *handler(PyObject *module, PyObject *nothing) {
  void *(*function)(void *) = foreign_handle, *address;
  (void)module, (void)nothing;
  memcpy(&address, &function, sizeof address);
  return PyCapsule_New(address, NULL, NULL);
}
#endif

/* start(filter, wraps, max_rate, on_change, bandwidth, tones, period) -> state, with flags as bytes
 */
static PyObject *start(PyObject *module, PyObject *arguments) {
  Registered *own;
  PyObject *wraps, *max_rate, *on_change, *bandwidth, *tones;
  double period;
  Borrowed all;
  (void)module;
  if (!PyArg_ParseTuple(arguments, "O&SOSOOd", as_filter, &own, &wraps, &max_rate, &on_change,
                        &bandwidth, &tones, &period))
    return NULL;
  if (PyBytes_Size(wraps) != own->channels || PyBytes_Size(on_change) != own->channels)
    return outcome(FFM_WRONG_ARGUMENT);
  all.count = all.failed = 0;
  const double *limits = borrow(&all, max_rate, own->channels, 0);
  const Py_ssize_t count = all.failed ? 0 : PyObject_Length(tones);
  const double *widths = borrow(&all, bandwidth, own->channels, 0),
               *lines = borrow(&all, tones, count, 0);
  const size_t bytes = own->build->state_bytes(own->filter);
  PyObject *state = all.failed ? NULL : PyByteArray_FromStringAndSize(NULL, (Py_ssize_t)bytes);
  ffm_status status = FFM_OK;
  if (state) {
    char *data = PyByteArray_AsString(state);
    status = own->build->init(own->filter, data, bytes, flags(wraps), period);
    if (status == FFM_OK)
      status = own->build->tell(own->filter, data, bytes, limits, flags(on_change));
    if (status == FFM_OK)
      status = own->build->tell_frequencies(own->filter, data, bytes, widths, lines, (int)count);
  }
  give_back(&all);
  if (status == FFM_OK) return state;
  Py_DECREF(state);
  return outcome(status);
}

/* check(filter, state) */
static PyObject *check(PyObject *module, PyObject *arguments) {
  Registered *own;
  Py_buffer state;
  (void)module;
  if (!PyArg_ParseTuple(arguments, "O&w*", as_filter, &own, &state)) return NULL;
  const ffm_status status = own->build->check(own->filter, state.buf, (size_t)state.len);
  PyBuffer_Release(&state);
  return outcome(status);
}

/* process(filter, state, count, y, dt, noise_std, inputs, results), with every field of those
 * stacked */
static PyObject *process(PyObject *module, PyObject *arguments) {
  Registered *own;
  Py_buffer state;
  PyObject *y, *dt, *noise_std, *inputs, *stacked;
  Py_ssize_t count;
  Borrowed all;
  ffm_results results = {{NULL}};
  (void)module;
  if (!PyArg_ParseTuple(arguments, "O&w*nOOOOO", as_filter, &own, &state, &count, &y, &dt,
                        &noise_std, &inputs, &stacked))
    return NULL;
  const Py_ssize_t values = count * own->channels;
  all.count = all.failed = 0;
  ffm_rows rows = {(size_t)count, borrow(&all, y, values, 0), NULL, NULL, NULL};
  rows.dt = borrow(&all, dt, count, 0);
  rows.noise_std = borrow(&all, noise_std, values, 0);
  rows.inputs = borrow(&all, inputs, count * own->inputs, 0);
  double *fields = borrow(&all, stacked, FFM_FIELDS * values, 1);
  for (int i = 0; fields && i < FFM_FIELDS; i++) results.field[i] = fields + i * values;
  return run(own, &state, &all, &rows, &results);
}

static void list_part(void *list, const ffm_part *part) {
  const ptrdiff_t *shape = part->shape, *strides = part->strides;
  if (PyErr_Occurred()) return;
  PyObject *entry = Py_BuildValue(
      "ssni(nnnn)(nnnn)", part->name, part->type, (Py_ssize_t)part->offset, part->axes, shape[0],
      shape[1], shape[2], shape[3], strides[0], strides[1], strides[2], strides[3]);
  if (entry) PyList_Append(list, entry);
  Py_XDECREF(entry);
}

/* describe(filter) -> [(name, type, offset, axes, shape, strides), ...] */
static PyObject *describe(PyObject *module, PyObject *capsule) {
  Registered *own;
  (void)module;
  PyObject *list = as_filter(capsule, &own) ? PyList_New(0) : NULL;
  if (list) own->build->describe(own->filter, list_part, list);
  if (PyErr_Occurred()) Py_CLEAR(list);
  return list;
}

static PyMethodDef methods[] = {{"create", create, METH_VARARGS, NULL},
                                {"start", start, METH_VARARGS, NULL},
                                {"check", check, METH_VARARGS, NULL},
                                {"process", process, METH_VARARGS, NULL},
#ifdef HAS_FOREIGN
                                {"register", register_filter, METH_VARARGS, NULL},
                                {"handler", handler, METH_NOARGS, NULL},
#endif
                                {"describe", describe, METH_O, NULL},
                                {NULL, NULL, 0, NULL}};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, "_core", NULL, 0, methods, NULL, NULL, NULL, NULL};

PyMODINIT_FUNC PyInit__core(void) { return PyModuleDef_Init(&definition); }
