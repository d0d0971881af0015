/* Prints the GFLOP/s of the first layer's product and of bare multiply-adds, and then the CPU time
 * of each of 100,000 steps on 6 channels, in microseconds. */
#define _POSIX_C_SOURCE 199309L
#include <time.h>

#include "filterfm.c"
#include "weights.h"

enum { CHANNELS = 6, STEPS = 100000, REPEATS = 20000, CHAINS = 12 };

static double microseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return 1e6 * (double)now.tv_sec + 1e-3 * (double)now.tv_nsec;
}

/* `work` holds the last row's observations. */
static double product_speed(const ffm_filter *f, float *work) {
  const Dense *layer = f->encoder;
  const Work w = work_at(f, work);
  const float *features = features_of(f, observation_of(f, w.observations, 0));
  const double start = microseconds();
  for (int i = 0; i < REPEATS; i++) {
    dense(layer, features, observation_floats(f), w.scratch, network_width(f), BATCH);
    __asm__ volatile("" : : : "memory"); /* Or the compiler could keep only the last turn. */
  }
  return 2e-3 * REPEATS * BATCH * layer->inputs * layer->outputs / (microseconds() - start);
}

static double peak_speed(float *work) {
  const double start = microseconds(), turns = 1000.0 * REPEATS;
  Vector chains[CHAINS];
  memcpy(chains, work, sizeof chains);
  for (int i = 0; i < (int)turns; i++) {
    _Pragma("GCC unroll 12") for (int n = 0; n < CHAINS; n++) chains[n] = 0.5f * chains[n] + 1;
  }
  memcpy(work, chains, sizeof chains);
  return 2e-3 * turns * CHAINS * LANES / (microseconds() - start);
}

int main(void) {
  static double times[STEPS], y[CHANNELS], value[CHANNELS];
  ffm_filter *f = ffm_create(ffm_weights, ffm_weights_count, CHANNELS, 0, NULL);
  if (!f) return 1;
  const size_t state_bytes = ffm_state_bytes(f), work_bytes = ffm_work_bytes(f);
  void *state = malloc(state_bytes), *work = calloc(work_bytes, 1);
  const ffm_rows row = {1, y, NULL, NULL, NULL};
  const ffm_results results = {{value}};
  if (ffm_init(f, state, state_bytes, NULL, NAN)) return 1;
  for (int t = 0; t < STEPS; t++) {
    for (int c = 0; c < CHANNELS; c++)
      y[c] = sin(t / (7.0 + c)) + sin(t / (23.0 + c)) + (double)rand() / RAND_MAX;
    const double start = microseconds();
    if (ffm_process(f, state, state_bytes, work, work_bytes, &row, &results)) return 1;
    times[t] = microseconds() - start;
  }
  printf("%f\n", product_speed(f, work));
  printf("%f\n", peak_speed(work));
  for (int t = 0; t < STEPS; t++) printf("%.2f\n", times[t]);
  return 0;
}
