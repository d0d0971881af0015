/* Filters a stream, row by row:
 *
 *     example            a noisy sine of its own, and prints the errors
 *     example CHANNELS   numbers from standard input, and prints value, lower, upper per channel
 *
 * Both say on standard error how much memory the stream takes.
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "filterfm.h"
#include "weights.h"

typedef struct {
  ffm_filter *filter;
  void *state, *work;
  double *y;
  ffm_results results;
} Stream;

static void stop(const char *reason) {
  fprintf(stderr, "%s\n", reason);
  exit(1);
}

/* Nothing is allocated after this. */
static Stream open_stream(int channels) {
  char message[FFM_MESSAGE_BYTES];
  Stream s = {
      ffm_create(ffm_weights, ffm_weights_count, channels, 0, message), NULL, NULL, NULL, {{NULL}}};
  if (!s.filter) stop(message);
  s.state = malloc(ffm_state_bytes(s.filter));
  s.work = malloc(ffm_work_bytes(s.filter));
  s.y = (double *)malloc(4 * (size_t)channels * sizeof(double));
  if (!s.state || !s.work || !s.y) stop("Out of memory.");
  s.results.field[FFM_VALUE] = s.y + channels;
  s.results.field[FFM_LOWER] = s.y + 2 * channels;
  s.results.field[FFM_UPPER] = s.y + 3 * channels;
  if (ffm_init(s.filter, s.state, ffm_state_bytes(s.filter), NULL, NAN)) stop("ffm_init failed.");
  return s;
}

static void step(Stream *s) {
  const ffm_rows row = {1, s->y, NULL, NULL, NULL};
  if (ffm_process(s->filter, s->state, ffm_state_bytes(s->filter), s->work,
                  ffm_work_bytes(s->filter), &row, &s->results))
    stop("ffm_process failed.");
}

static void filter_a_sine(Stream *s) {
  const int rows = 2000;
  double raw = 0, filtered = 0;
  for (int t = 0; t < rows; t++) {
    const double truth = sin(t / 10.0);
    s->y[0] = truth + (double)rand() / RAND_MAX - 0.5;
    step(s);
    raw += pow(s->y[0] - truth, 2);
    filtered += pow(s->results.field[FFM_VALUE][0] - truth, 2);
  }
  printf("raw error %.4f\nfiltered error %.4f\n", sqrt(raw / rows), sqrt(filtered / rows));
}

static void filter_input(Stream *s, int channels) {
  for (int count = 0; scanf("%lf", s->y + count) == 1;) {
    if (++count < channels) continue;
    count = 0;
    step(s);
    for (int c = 0; c < channels; c++)
      printf("%.12g %.12g %.12g%c", s->results.field[FFM_VALUE][c], s->results.field[FFM_LOWER][c],
             s->results.field[FFM_UPPER][c], c + 1 < channels ? ' ' : '\n');
  }
}

int main(int count, char **arguments) {
  const int channels = count > 1 ? atoi(arguments[1]) : 1;
  Stream s = open_stream(channels);
  fprintf(stderr, "state %lu bytes, work area %lu bytes\n",
          (unsigned long)ffm_state_bytes(s.filter), (unsigned long)ffm_work_bytes(s.filter));
  if (count > 1) {
    filter_input(&s, channels);
  } else {
    filter_a_sine(&s);
  }
  free(s.y), free(s.work), free(s.state);
  ffm_destroy(s.filter);
  return 0;
}
