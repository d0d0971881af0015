/* One stream of the core, with its buffers, for index.js, which checks the arguments. */
#include <stdlib.h>

#include "filterfm.h"

#define EXPORT(name) __attribute__((export_name(#name))) name
#define FIELDS 4 /* The first of ffm_field: the value, the band and the rate. */

/* `row` has the readings, and then the fields of the answer. */
typedef struct {
  ffm_filter *filter;
  void *state, *work;
  double *row;
  size_t channels, bytes;
} Stream;

void *EXPORT(allocate)(size_t bytes) { return malloc(bytes); }
void EXPORT(release)(void *memory) { free(memory); }
const char *EXPORT(explain)(ffm_status status) { return ffm_explain(status); }

void EXPORT(close_stream)(Stream *s) {
  ffm_destroy(s->filter), free(s->state), free(s->work), free(s->row), free(s);
}

/* Null if memory ran out. */
Stream *EXPORT(open_stream)(const ffm_parameter *weights, size_t count, int channels,
                            double period) {
  Stream *s = calloc(1, sizeof *s);
  if (!s) return NULL;
  s->filter = ffm_create(weights, count, channels, 0, NULL);
  if (s->filter) {
    s->channels = (size_t)channels, s->bytes = ffm_state_bytes(s->filter);
    s->state = malloc(s->bytes), s->work = malloc(ffm_work_bytes(s->filter));
    s->row = malloc((1 + FIELDS) * s->channels * sizeof(double));
  }
  if (s->work && s->row && !ffm_init(s->filter, s->state, s->bytes, NULL, period)) return s;
  close_stream(s);
  return NULL;
}

double *EXPORT(row_of_stream)(const Stream *s) { return s->row; }
size_t EXPORT(saved_bytes)(const Stream *s) { return s->bytes + FFM_SAVED_EXTRA_BYTES; }

ffm_status EXPORT(prefer)(Stream *s, double steadiness, ffm_outliers outliers) {
  return ffm_tell_preferences(s->filter, s->state, s->bytes, steadiness, outliers);
}

ffm_status EXPORT(step)(Stream *s, double dt) {
  const ffm_rows row = {1, s->row, &dt, NULL, NULL};
  ffm_results results = {{NULL}};
  for (size_t k = 0; k < FIELDS; k++) results.field[k] = s->row + (1 + k) * s->channels;
  return ffm_process(s->filter, s->state, s->bytes, s->work, ffm_work_bytes(s->filter), &row,
                     &results);
}

ffm_status EXPORT(save)(const Stream *s, void *saved, size_t bytes) {
  return ffm_save(s->filter, s->state, s->bytes, saved, bytes);
}

ffm_status EXPORT(restore)(Stream *s, const void *saved, size_t bytes) {
  return ffm_restore(s->filter, s->state, s->bytes, saved, bytes);
}
