/* One stream of the core as a capsule, on the limited API. filterfm_lite checks the arguments.
 * Every call holds the interpreter's lock, so no two threads can be in one state at once. */
#define Py_LIMITED_API 0x030B0000
#include <Python.h>
#include <string.h>

#include "filterfm.h"

#define CAPSULE "filterfm_lite.stream"
#define FIELDS 4 /* The first of ffm_field: the value, the band and the rate. */

extern const ffm_parameter ffm_v4[], ffm_micro[];
extern const size_t ffm_v4_count, ffm_micro_count;

typedef struct {
  ffm_filter *filter;
  void *state, *work;
  size_t channels, bytes;
} Stream;

static PyObject *outcome(ffm_status status) {
  return status ? PyErr_Format(PyExc_ValueError, "%s", ffm_explain(status)) : Py_NewRef(Py_None);
}

static int as_stream(PyObject *capsule, void *to) {
  return (*(Stream **)to = PyCapsule_GetPointer(capsule, CAPSULE)) != NULL;
}

static void close_stream(PyObject *capsule) {
  Stream *s = PyCapsule_GetPointer(capsule, CAPSULE);
  ffm_destroy(s->filter), PyMem_Free(s->state), PyMem_Free(s->work), PyMem_Free(s);
}

/* open(is micro, channels, period) */
static PyObject *open_stream(PyObject *module, PyObject *arguments) {
  int micro, channels;
  double period;
  char message[FFM_MESSAGE_BYTES];
  (void)module;
  if (!PyArg_ParseTuple(arguments, "pid", &micro, &channels, &period)) return NULL;
  Stream *s = PyMem_Calloc(1, sizeof *s);
  PyObject *capsule = s ? PyCapsule_New(s, CAPSULE, close_stream) : NULL;
  if (!capsule) return PyMem_Free(s), PyErr_NoMemory();
  s->filter = micro ? ffm_create(ffm_micro, ffm_micro_count, channels, 0, message)
                    : ffm_create(ffm_v4, ffm_v4_count, channels, 0, message);
  if (s->filter) {
    s->channels = (size_t)channels, s->bytes = ffm_state_bytes(s->filter);
    s->state = PyMem_Malloc(s->bytes), s->work = PyMem_Malloc(ffm_work_bytes(s->filter));
  }
  const ffm_status status = ffm_init(s->filter, s->state, s->bytes, NULL, period);
  if (!status && s->work) return capsule;
  const int made = s->filter != NULL, has_memory = s->state && s->work;
  Py_DECREF(capsule);
  if (!made) return PyErr_Format(PyExc_ValueError, "%s", message);
  return has_memory ? outcome(status) : PyErr_NoMemory();
}

/* prefer(stream, steadiness, expect outliers) */
static PyObject *prefer(PyObject *module, PyObject *arguments) {
  Stream *s;
  double steadiness;
  int expect;
  (void)module;
  if (!PyArg_ParseTuple(arguments, "O&dp", as_stream, &s, &steadiness, &expect)) return NULL;
  const ffm_outliers outliers = expect ? FFM_EXPECT_OUTLIERS : FFM_LEARN_OUTLIERS;
  return outcome(ffm_tell_preferences(s->filter, s->state, s->bytes, steadiness, outliers));
}

/* process(stream, y, dt, results), of aligned float64: [T, M], [T] and [FIELDS, T, M] */
static PyObject *process(PyObject *module, PyObject *arguments) {
  Stream *s;
  Py_buffer y, dt, out;
  (void)module;
  if (!PyArg_ParseTuple(arguments, "O&y*y*w*", as_stream, &s, &y, &dt, &out)) return NULL;
  const size_t count = (size_t)dt.len / sizeof(double);
  const int fits = (size_t)y.len == (size_t)dt.len * s->channels && out.len == FIELDS * y.len;
  ffm_status status = fits ? FFM_OK : FFM_WRONG_ARGUMENT;
  const ffm_rows rows = {count, y.buf, dt.buf, NULL, NULL};
  ffm_results results = {{NULL}};
  for (size_t k = 0; fits && k < FIELDS; k++)
    results.field[k] = (double *)out.buf + k * count * s->channels;
  if (fits && count)
    status = ffm_process(s->filter, s->state, s->bytes, s->work, ffm_work_bytes(s->filter), &rows,
                         &results);
  PyBuffer_Release(&y), PyBuffer_Release(&dt), PyBuffer_Release(&out);
  return outcome(status);
}

/* save(stream) */
static PyObject *save(PyObject *module, PyObject *capsule) {
  Stream *s;
  (void)module;
  if (!as_stream(capsule, &s)) return NULL;
  const size_t length = s->bytes + FFM_SAVED_EXTRA_BYTES;
  PyObject *saved = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)length);
  if (!saved) return NULL;
  const ffm_status status =
      ffm_save(s->filter, s->state, s->bytes, PyBytes_AsString(saved), length);
  if (!status) return saved;
  Py_DECREF(saved);
  return outcome(status);
}

/* restore(stream, saved) */
static PyObject *restore(PyObject *module, PyObject *arguments) {
  Stream *s;
  Py_buffer saved;
  (void)module;
  if (!PyArg_ParseTuple(arguments, "O&y*", as_stream, &s, &saved)) return NULL;
  const ffm_status status =
      ffm_restore(s->filter, s->state, s->bytes, saved.buf, (size_t)saved.len);
  PyBuffer_Release(&saved);
  return outcome(status);
}

static PyMethodDef methods[] = {
    {"open", open_stream, METH_VARARGS, NULL}, {"prefer", prefer, METH_VARARGS, NULL},
    {"process", process, METH_VARARGS, NULL},  {"save", save, METH_O, NULL},
    {"restore", restore, METH_VARARGS, NULL},  {NULL, NULL, 0, NULL}};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, "_core", NULL, 0, methods, NULL, NULL, NULL, NULL};

PyMODINIT_FUNC PyInit__core(void) { return PyModuleDef_Init(&definition); }
