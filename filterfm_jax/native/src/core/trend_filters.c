/* Level, velocity and acceleration Kalman filters. See predictors/trend_filters.py. */
#ifndef FFM_TREND_FILTERS_C
#define FFM_TREND_FILTERS_C

#include "protocol.c"

typedef float PerFilter[MOST_FILTERS];

typedef struct {
  PerFilter level, velocity, acceleration, ll, lv, la, vv, va, aa;
} TrendState;

/* A filter that only pads the list has no process noise, and gets no weight. */
typedef struct {
  PerFilter squared_width, horizon, q1, q2, q3;
  TrendState blank;
  float short_of_one;
  int place, count, still;
  size_t states;
} TrendFilters;

static inline void trends_read(TrendFilters *p, Setup *setup, const char *prefix) {
  const char *names[] = {"bandwidths.0", "bandwidths.1", "bandwidths.2"};
  float horizon[2], first_variances[2], widths[MOST_FILTERS];
  setup->prefix = prefix;
  read_some(setup, "horizon", horizon, 2, 2);
  read_some(setup, "first_variances", first_variances, 2, 2);
  for (int order = 1; order <= 3; order++) {
    const int found = read_some(setup, names[order - 1], widths, 0, MOST_FILTERS - p->count);
    if (order == 1) p->still = found;
    for (int i = 0; i < found; i++) {
      const int n = p->count++;
      const float w2 = p->squared_width[n] = square(widths[i]);
      p->horizon[n] = horizon[0] + horizon[1] / widths[i];
      p->q1[n] = flag(order == 1) * w2;
      p->q2[n] = flag(order == 2) * w2 * w2;
      p->q3[n] = flag(order == 3) * w2 * w2 * w2;
      p->blank.ll[n] = 1;
      p->blank.vv[n] = flag(order > 1) * (first_variances[0] + w2);
      p->blank.aa[n] = flag(order > 2) * (first_variances[1] + w2 * w2);
    }
  }
  p->short_of_one = read_number(setup, "SHORT_OF_ONE");
}

static inline int trends_set_up(TrendFilters *p, Setup *setup) {
  trends_read(p, setup, "TrendFilters.");
  p->states = PER_CHANNEL(state, TrendState);
  return p->count;
}

static inline void trends_name(const TrendFilters *p, Naming *naming) {
  naming->prefix = "carry/front_end/bank/predictors/0/";
#define NAME(field) NAME_VALUES(TrendState, p->states, field, p->count)
  NAME(level), NAME(velocity), NAME(acceleration);
  NAME(ll), NAME(lv), NAME(la), NAME(vv), NAME(va), NAME(aa);
#undef NAME
}

INLINE void trends_advance(const TrendFilters *p, TrendState *s, float dt, float gap, float pace) {
  const float slower = 1 / square(pace);
  SIMD
  for (int i = 0; i < MOST_FILTERS; i++) {
    const float t = clip(pace * p->horizon[i] - gap, 0, dt), h = t * t / 2, t3 = t * t * t;
    const float q1 = p->q1[i] / pace, q2 = p->q2[i] / pace * slower;
    const float q3 = p->q3[i] / pace * slower * slower, idle = p->squared_width[i] / pace;
    const float row_l = s->ll[i] + t * s->lv[i] + h * s->la[i];
    const float row_v = s->lv[i] + t * s->vv[i] + h * s->va[i];
    const float row_a = s->la[i] + t * s->va[i] + h * s->aa[i];
    const float va = s->va[i] + t * s->aa[i], third = t3 * (1.f / 3);
    const float drift = q1 * t + q2 * third + q3 * t3 * h * 0.1f + idle * (dt - t);
    s->level[i] += t * s->velocity[i] + h * s->acceleration[i];
    s->velocity[i] += t * s->acceleration[i];
    s->ll[i] = row_l + t * row_v + h * row_a + drift;
    s->lv[i] = row_v + t * row_a + q2 * h + q3 * t3 * t / 8;
    s->la[i] = row_a + q3 * third / 2;
    s->vv[i] += t * (s->va[i] + va) + q2 * t + q3 * third;
    s->va[i] = va + q3 * h;
    s->aa[i] += q3 * t;
  }
}

INLINE void trends_correct(const TrendFilters *p, TrendState *s, float value, float fresh,
                           float variance) {
  SIMD
  for (int i = 0; i < MOST_FILTERS; i++) {
    const float precision = fresh / (s->ll[i] + variance), pull = precision * (value - s->level[i]);
    const float left = variance * precision + (1 - fresh);
    const float shrink = p->short_of_one * precision, lv = s->lv[i], la = s->la[i];
    s->level[i] += s->ll[i] * precision * (value - s->level[i]);
    s->velocity[i] += lv * pull, s->acceleration[i] += la * pull;
    s->ll[i] *= left, s->lv[i] *= left, s->la[i] *= left;
    s->vv[i] -= shrink * lv * lv;
    s->va[i] -= shrink * lv * la;
    s->aa[i] -= shrink * la * la;
  }
}

INLINE void trends_predict(const TrendFilters *p, const Row *row, int c) {
  TrendState *s = STATES(TrendState, p->states) + c;
  Signal *signal = row->per_channel + c;
  trends_advance(p, s, row->dt, signal->context.gap, signal->sample.pace);
  copy(signal->scored, s->level, MOST_FILTERS), copy(signal->velocities, s->velocity, MOST_FILTERS);
  copy(signal->relative_variances, s->ll, MOST_FILTERS);
}

INLINE void trends_update(const TrendFilters *p, const Row *row, int c) {
  TrendState *s = STATES(TrendState, p->states) + c;
  Signal *signal = row->per_channel + c;
  const Reading reading = signal->reading;
  trends_correct(p, s, reading.value, reading.fresh, reading.relative_noise);
  OVER (i, 0, MOST_FILTERS) s->level[i] = i < p->count ? s->level[i] - reading.origin_step : 0;
  copy(signal->velocities, s->velocity, MOST_FILTERS);
  copy(signal->accelerations, s->acceleration, MOST_FILTERS);
}

INLINE void trends_restart(const TrendFilters *p, const Row *row, int c) {
  STATES(TrendState, p->states)[c] = p->blank;
}

#endif
