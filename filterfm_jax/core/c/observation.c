/* See observation.py. */

#define RATES (TRENDS - FIRST_MOVING)
#define ACCELERATIONS (TRENDS - FIRST_ACCELERATING)

/* The levels and the features follow this. */
typedef struct {
  float origin, origin_residue, unit, stride, restart, standing, fresh, wild;
  float reading, blend, trend, rate, scale, growth, dt, elapsed, rescale, low, high, origin_step;
  float rates[RATES], accelerations[ACCELERATIONS];
} Observation;

static size_t observation_floats(const ffm_filter *f) {
  return FLOATS(Observation) + (size_t)(f->at.estimates + f->features);
}

static Observation *observation_of(const ffm_filter *f, float *observations, int channel) {
  return (Observation *)(observations + observation_floats(f) * (size_t)channel);
}

static float *levels_of(Observation *o) { return (float *)(o + 1); }
static float *features_of(const ffm_filter *f, Observation *o) {
  return levels_of(o) + f->at.estimates;
}
