/* Runs under the sanitisers: rough streams of many shapes, wrong arguments and damaged states. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "filterfm.h"
#include "weights.h"

#define EXPECT(holds) \
  ((holds) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #holds), exit(1)))

static double uniform(void) { return rand() / (double)RAND_MAX; }

static double rough(int t, int channel) {
  const double kinds[] = {NAN, INFINITY, 1e300, -1e30, 1e-40, 0};
  if (channel == 2) return 7;
  return uniform() < 0.03 ? kinds[rand() % 6] : sin(t / (5.0 + channel)) + 0.3 * uniform();
}

/* Returns the last status. An undamaged stream must give a value wherever it has a reading. */
static ffm_status feed(const ffm_filter *f, void *state, int channels, int steps, int damaged) {
  const double intervals[] = {0, 0.3, 3, 40, 1e9, -1};
  double y[20], hint[20], inputs[16], value[20], dt;
  const ffm_rows row = {1, y, &dt, hint, inputs};
  const ffm_results results = {{value}};
  void *work = malloc(ffm_work_bytes(f));
  ffm_status status = FFM_OK;
  for (int t = 0; t < steps && status == FFM_OK; t++) {
    for (int c = 0; c < 20; c++) y[c] = rough(t, c), hint[c] = c == 1 ? uniform() : NAN;
    for (int k = 0; k < 16; k++) inputs[k] = rough(t, k);
    dt = uniform() < 0.9 ? 1 : intervals[rand() % 6];
    status = ffm_process(f, state, ffm_state_bytes(f), work, ffm_work_bytes(f), &row, &results);
    for (int c = 0; c < channels; c++) EXPECT(damaged || !(fabs(y[c]) < 9) || isfinite(value[c]));
  }
  free(work);
  return status;
}

/* Saves at an odd address. One flipped bit anywhere must be refused, with nothing restored. */
static void try_saving(const ffm_filter *f, const void *state, void *restored) {
  const size_t bytes = ffm_state_bytes(f), length = bytes + FFM_SAVED_EXTRA_BYTES;
  unsigned char *memory = malloc(length + 1), *saved = memory + 1;
  EXPECT(ffm_save(f, state, bytes, saved, length - 1) == FFM_WRONG_ARGUMENT);
  EXPECT(ffm_save(f, state, bytes, saved, length) == FFM_OK);
  EXPECT(ffm_restore(f, restored, bytes, saved, length) == FFM_OK);
  EXPECT(ffm_restore(f, restored, bytes, saved, length - 1) == FFM_DAMAGED_STATE);
  for (size_t n = 0; n < 48; n++) {
    unsigned char *byte = saved + (n < 32 ? n : (size_t)rand() % length), bit = 1 << n % 8;
    *byte ^= bit;
    EXPECT(ffm_restore(f, restored, bytes, saved, length) != FFM_OK);
    *byte ^= bit;
  }
  EXPECT(!memcmp(restored, state, bytes));
  free(memory);
}

static void try_shape(int channels, int inputs, int steps) {
  ffm_filter *f = ffm_create(ffm_weights, ffm_weights_count, channels, inputs, NULL);
  EXPECT(f);
  const size_t bytes = ffm_state_bytes(f);
  unsigned char *state = malloc(bytes), *spoilt = malloc(bytes);
  EXPECT(ffm_init(f, state, bytes - 4, NULL, NAN) == FFM_WRONG_ARGUMENT);
  EXPECT(ffm_init(f, state, bytes, NULL, -1) == FFM_WRONG_ARGUMENT);
  EXPECT(ffm_init(f, state, bytes, NULL, NAN) == FFM_OK);
  double max_rate[20] = {-1};
  const unsigned char on_change[20] = {0, 0, 0, 0, 1};
  EXPECT(ffm_tell(f, state, bytes, max_rate, NULL) == FFM_WRONG_ARGUMENT);
  for (int c = 0; c < 20; c++) max_rate[c] = c == 3 ? 0.5 : NAN;
  EXPECT(ffm_tell(f, state, bytes, max_rate, on_change) == FFM_OK);
  EXPECT(ffm_process(f, state, bytes, spoilt, 8, NULL, NULL) == FFM_WRONG_ARGUMENT);
  EXPECT(feed(f, state, channels, steps, 0) == FFM_OK);
  EXPECT(ffm_check(f, state, bytes - 4) == FFM_WRONG_ARGUMENT);
  EXPECT(ffm_tell_preferences(f, state, bytes, NAN, FFM_LEARN_OUTLIERS) == FFM_WRONG_ARGUMENT);
  EXPECT(ffm_tell_preferences(f, state, bytes, 0.5, FFM_EXPECT_OUTLIERS) == FFM_OK);
  try_saving(f, state, spoilt);

  /* Damage is either refused or harmless. */
  for (int trial = 0; trial < 12; trial++) {
    memcpy(spoilt, state, bytes);
    for (int n = 0; n < 2 << trial; n++) spoilt[(size_t)rand() % bytes] = (unsigned char)rand();
    feed(f, spoilt, channels, 18, 1);
  }
  memset(spoilt, 0xff, bytes);
  EXPECT(feed(f, spoilt, channels, 1, 1) == FFM_DAMAGED_STATE);
  free(state), free(spoilt), ffm_destroy(f);
}

int main(void) {
  char message[FFM_MESSAGE_BYTES];
  EXPECT(!ffm_create(ffm_weights, ffm_weights_count, 0, 0, message) && strstr(message, "channels"));
  EXPECT(!ffm_create(ffm_weights, ffm_weights_count, 1, 17, message) && strstr(message, "inputs"));
  EXPECT(!ffm_create(NULL, 3, 1, 0, message));
  EXPECT(!ffm_create_in(message, 8, ffm_weights, ffm_weights_count, 1, 0, NULL));
  for (size_t count = 0; count < ffm_weights_count; count++)
    EXPECT(!ffm_create(ffm_weights, count, 3, 1, message) && strstr(message, "is missing"));
  try_shape(1, 0, 4400);
  try_shape(2, 16, 150);
  try_shape(4, 0, 300);
  try_shape(16, 1, 100);
  try_shape(20, 2, 100);
  return 0;
}
