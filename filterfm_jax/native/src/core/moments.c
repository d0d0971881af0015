/* Each channel's running moments. See predictors/moments.py. */
#ifndef FFM_MOMENTS_C
#define FFM_MOMENTS_C

#include "protocol.c"

typedef struct {
  float taken, gap, baseline, baseline_variance, mean, spread, motion, skew;
  float usual_variance, usual_hint, repeats;
} MomentsState;

typedef struct {
  float span, baseline_bandwidth, skew_span, skew_limit, repeat_span, usual_share, usual_count;
  float least_growth, hint_span, hint_limits[2], most_counted;
  size_t states;
} RunningMoments;

static inline void moments_set_up(RunningMoments *p, Setup *setup) {
  setup->prefix = "moments.";
  READ(p, span), READ(p, baseline_bandwidth), READ(p, skew_span), READ(p, skew_limit);
  READ(p, repeat_span), READ(p, usual_share), READ(p, usual_count), READ(p, least_growth);
  READ(p, hint_span), READ_ALL(p, hint_limits);
  p->most_counted = read_number(setup, "MOST_COUNTED");
  p->states = PER_CHANNEL(state, MomentsState);
}

static inline void moments_name(const RunningMoments *p, Naming *naming) {
  naming->prefix = "carry/front_end/moments/";
#define NAME(field) NAME_VALUE(MomentsState, p->states, field)
  NAME(taken), NAME(gap), NAME(baseline), NAME(baseline_variance), NAME(mean), NAME(spread);
  NAME(motion), NAME(skew), NAME(usual_variance), NAME(usual_hint), NAME(repeats);
#undef NAME
}

INLINE void moments_init(MomentsState *s) {
  memset(s, 0, sizeof *s);
  s->baseline_variance = 1, s->usual_hint = NAN;
}

INLINE float log_hint(const Signal *signal) { return logf(signal->sample.noise_std + 1e-30f); }

INLINE void moments_expect(const RunningMoments *p, const MomentsState *s, Signal *signal) {
  float noise = 1;
  if (is_finite(signal->sample.noise_std) && !isnan(s->usual_hint))
    noise = expf(2 * clip(log_hint(signal) - s->usual_hint, p->hint_limits[0], p->hint_limits[1]));
  signal->reading.relative_noise = noise;
  signal->reading.taken = least(s->taken + signal->centred.fresh, p->most_counted);
  signal->log_variance = logf(signal->relative_variance + noise);
  const float growth = s->taken > 0 ? expf(signal->log_variance - s->usual_variance) : 1;
  signal->growth = most(growth, p->least_growth);
}

INLINE void moments_update(const RunningMoments *p, MomentsState *s, const Signal *signal,
                           float dt) {
  const Reading *reading = &signal->reading;
  const float fresh = reading->fresh, weight = averaging(reading, p->span);
  const float doubt = s->baseline_variance + square(p->baseline_bandwidth) * dt;
  const float precision = fresh / (doubt + reading->relative_noise);
  s->baseline += doubt * (precision * (reading->value - s->baseline));
  s->baseline -= reading->origin_step;
  s->baseline_variance = doubt * (fresh != 0 ? reading->relative_noise * precision : 1);

  const float offset = reading->value - s->mean;
  s->mean += fresh * offset / least(reading->taken + 1, p->span);
  s->mean -= reading->origin_step;
  s->spread += weight * (square(offset) - s->spread);
  s->motion += weight * (square(signal->rate) - s->motion);
  const float standard = within(offset / sqrtf(s->spread + 1e-20f), p->skew_limit);
  s->skew += averaging(reading, p->skew_span) * (square(standard) * standard - s->skew);
  const float usual_span = 1 + p->usual_share * least(reading->taken, p->usual_count);
  s->usual_variance += averaging(reading, usual_span) * (signal->log_variance - s->usual_variance);
  if (is_finite(signal->sample.noise_std)) {
    const float hint = log_hint(signal), usual = isnan(s->usual_hint) ? hint : s->usual_hint;
    s->usual_hint = usual + averaging(reading, p->hint_span) * (hint - usual);
  }
  s->repeats += signal->centred.present * (signal->centred.repeat - s->repeats) / p->repeat_span;
  s->taken = reading->taken;
  s->gap = fresh != 0 ? 0 : s->gap + dt;
}

#endif
