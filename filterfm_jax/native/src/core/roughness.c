/* How much noise the raw readings leave room for. See guard/roughness.py. */
#ifndef FFM_ROUGHNESS_C
#define FFM_ROUGHNESS_C

#include "protocol.c"

typedef struct {
  float changes, change, recent, first, second, stair, stairs, repeats, risen, stepwise, resting;
} RoughnessState;

typedef struct {
  float span, young, steepest_fall[2], stairs[2], lone[2], stepwise[3], rest, most_counted;
} Roughness;

static inline void roughness_set_up(Roughness *p, Setup *setup) {
  p->span = read_number(setup, "ROUGHNESS_SPAN"), p->young = read_number(setup, "YOUNG");
  read_some(setup, "STEEPEST_FALL", p->steepest_fall, 2, 2);
  read_some(setup, "STAIRS", p->stairs, 2, 2);
  read_some(setup, "LONE_CHANGE", p->lone, 2, 2), read_some(setup, "STEPWISE", p->stepwise, 3, 3);
  p->rest = read_number(setup, "REST");
  p->most_counted = read_number(setup, "MOST_COUNTED");
}

INLINE void roughness_update(const Roughness *p, RoughnessState *s, float change, int waited) {
  const float size = fabsf(change), bend = s->changes > 0 ? fabsf(change - s->change) : 0;
  const float room = s->changes > 0 ? s->recent : size;
  s->first += (least(size, most(4 * s->first, room)) - s->first) / least(s->changes + 1, p->span);
  s->second +=
      (least(bend, most(4 * s->second, 2 * room)) - s->second) / clip(s->changes, 1, p->span);
  const int young = s->changes < p->young;
  if (young || change != 0) {
    const float ceiling =
        young ? p->steepest_fall[0] * size : p->steepest_fall[1] * most(size, fabsf(s->stair));
    s->first = least(s->first, ceiling), s->second = least(s->second, 2 * ceiling);
  }
  const float last = fabsf(s->change);
  const float lone =
      flag(waited) * least(s->risen, ramp(ratio(last, size), p->lone[0], p->lone[1]));
  const int telling = last > 0 || fabsf(change - s->stair) > 1e-3f * size;
  s->stepwise += (lone - s->stepwise) / least(s->changes + p->stepwise[2], 2 * p->span);
  s->risen = flag(waited && telling) * ramp(ratio(size, last), p->lone[0], p->lone[1]);
  if (change != 0) {
    const int same = fabsf(change - s->stair) < 1e-3f * size;
    s->stairs = same ? least(s->stairs + flag(waited || s->change == 0), p->stairs[0]) : 0;
    s->stair = change;
  }
  s->repeats += (flag(change == 0) - s->repeats) / least(s->changes + 1, 8 * p->span);
  const int rests = size == 0 && s->recent <= p->rest * s->first;
  s->resting += (flag(rests) - s->resting) / least(s->changes + 1, 8 * p->span);
  s->recent = most(size, s->recent / 2), s->change = change;
  s->changes = least(s->changes + 1, p->most_counted);
}

INLINE float most_noise(const RoughnessState *s) {
  return least(s->first / 1.13f, s->second / 1.95f);
}

INLINE float gradual(const Roughness *p, const RoughnessState *s) {
  return ramp(s->stepwise, p->stepwise[0], p->stepwise[1]);
}

INLINE float rounding(const Roughness *p, const RoughnessState *s) {
  return s->stairs >= p->stairs[0] ? p->stairs[1] * fabsf(s->stair) : 0;
}

#endif
