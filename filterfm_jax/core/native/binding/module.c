/* The core as a Python module, on the limited API. core/native/filter.py is its only caller.
 *
 * A build with any Python's headers must load in 3.11. Later headers change what Py_RETURN_NONE and
 * the formats with a length compile to, so neither is used. */
#define Py_LIMITED_API 0x030B0000
#include <Python.h>
#include <math.h>
#include <string.h>

#include "foreign.h"

#define CAPSULE "filterfm_jax.core.native.filter"

/* `pairs` holds what the entry's parameters point to. */
typedef struct {
  Registered entry;
  PyObject *pairs;
} Filter;

/* The arrays that a call has borrowed, and any copies that made them contiguous. */
typedef struct {
  Py_buffer views[4];
  void *copies[4];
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

/* `count` float64s, or null for None. They are copied if they are not contiguous. */
static double *borrow(Borrowed *all, PyObject *array, Py_ssize_t count) {
  Py_buffer *view = all->views + all->count;
  if (all->failed || array == Py_None) return NULL;
  all->failed = PyObject_GetBuffer(array, view, PyBUF_RECORDS_RO);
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
  if (PyBuffer_IsContiguous(view, 'C') && (uintptr_t)view->buf % sizeof(double) == 0)
    return view->buf;
  if (!(*copy = PyMem_Malloc((size_t)view->len))) PyErr_NoMemory();
  all->failed = !*copy || PyBuffer_ToContiguous(*copy, view, view->len, 'C');
  return *copy;
}

static void give_back(Borrowed *all) {
  for (int i = 0; i < all->count; i++) PyBuffer_Release(all->views + i), PyMem_Free(all->copies[i]);
}

/* create(((name, float32 array), ...), channels, inputs, instructions) */
static PyObject *create(PyObject *module, PyObject *arguments) {
  PyObject *pairs, *capsule = NULL;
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
    Py_buffer values;
    sound = PyArg_Parse(PyTuple_GetItem(pairs, i), "(sy*)", &parameters[i].name, &values);
    if (!sound) break;
    parameters[i].values = values.buf, parameters[i].count = (size_t)values.len / sizeof(float);
    PyBuffer_Release(&values); /* The capsule keeps the arrays alive, through `pairs`. */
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

/* sizes(filter) -> the floats in a state, and in one channel's observation of a row */
static PyObject *sizes(PyObject *module, PyObject *capsule) {
  Registered *own;
  (void)module;
  if (!as_filter(capsule, &own)) return NULL;
  return Py_BuildValue("nn", (Py_ssize_t)(own->build->state_bytes(own->filter) / sizeof(float)),
                       (Py_ssize_t)own->build->observation_floats(own->filter));
}

/* start(filter, state, traits as float32 bytes, period) */
static PyObject *start(PyObject *module, PyObject *arguments) {
  Registered *own;
  Py_buffer state;
  PyObject *traits;
  double period;
  ffm_status status = FFM_WRONG_ARGUMENT;
  (void)module;
  if (!PyArg_ParseTuple(arguments, "O&w*Sd", as_filter, &own, &state, &traits, &period))
    return NULL;
  if ((size_t)PyBytes_Size(traits) == (size_t)own->channels * TRAITS * sizeof(float) &&
      (size_t)state.len == own->build->state_bytes(own->filter))
    status = start_stream(own, own->filter, state.buf,
                          (const float *)(const void *)PyBytes_AsString(traits), period);
  PyBuffer_Release(&state);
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

/* process(filter, state, count, y, dt, noise_std, inputs, results, observing)
 *
 * The results are every field, stacked, or else the float32 observations. */
static PyObject *process(PyObject *module, PyObject *arguments) {
  Registered *own;
  Py_buffer state, out;
  PyObject *y, *dt, *noise_std, *inputs;
  Py_ssize_t count;
  int observing;
  Borrowed all;
  ffm_results results;
  (void)module;
  if (!PyArg_ParseTuple(arguments, "O&w*nOOOOw*p", as_filter, &own, &state, &count, &y, &dt,
                        &noise_std, &inputs, &out, &observing))
    return NULL;
  const Build *build = own->build;
  const Py_ssize_t values = count * own->channels;
  all.count = all.failed = 0;
  ffm_rows rows = {(size_t)count, borrow(&all, y, values), NULL, NULL, NULL};
  rows.dt = borrow(&all, dt, count);
  rows.noise_std = borrow(&all, noise_std, values);
  rows.inputs = borrow(&all, inputs, count * own->inputs);
  const size_t each = observing ? build->observation_floats(own->filter) * sizeof(float)
                                : FFM_FIELDS * sizeof(double);
  const size_t bytes = build->work_bytes(own->filter), held = (size_t)state.len;
  void *work = all.failed ? NULL : PyMem_Malloc(bytes);
  ffm_status status = FFM_WRONG_ARGUMENT;
  if (work && (size_t)out.len == each * (size_t)values) {
    PyThreadState *thread = PyEval_SaveThread();
    for (int i = 0; i < FFM_FIELDS; i++) results.field[i] = (double *)out.buf + i * values;
    status = observing ? build->observe(own->filter, state.buf, held, work, bytes, &rows, out.buf)
                       : build->process(own->filter, state.buf, held, work, bytes, &rows, &results);
    PyEval_RestoreThread(thread);
  }
  PyObject *result = work ? outcome(status) : all.failed ? NULL : PyErr_NoMemory();
  PyMem_Free(work);
  PyBuffer_Release(&state), PyBuffer_Release(&out);
  give_back(&all);
  return result;
}

static PyMethodDef methods[] = {{"create", create, METH_VARARGS, NULL},
                                {"start", start, METH_VARARGS, NULL},
                                {"check", check, METH_VARARGS, NULL},
                                {"process", process, METH_VARARGS, NULL},
#ifdef HAS_FOREIGN
                                {"register", register_filter, METH_VARARGS, NULL},
                                {"handler", handler, METH_NOARGS, NULL},
#endif
                                {"sizes", sizes, METH_O, NULL},
                                {NULL, NULL, 0, NULL}};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, "_core", NULL, 0, methods, NULL, NULL, NULL, NULL};

PyMODINIT_FUNC PyInit__core(void) { return PyModuleDef_Init(&definition); }
