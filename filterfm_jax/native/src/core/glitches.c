/* Whether doubting a channel's sudden readings has paid. See guard/glitches.py. */
#ifndef FFM_GLITCHES_C
#define FFM_GLITCHES_C

#include "protocol.c"

typedef struct {
  float usual, latest, open, size, base, spikes, steps, since, interval, regular, frequency;
} GlitchState;

typedef struct {
  float span, sudden, slight, memory, benefit, patience[2], frequent, regular[3], leaving[2], slow;
  float steepest_fall[2], most_counted;
} Glitches;

static inline void glitches_set_up(Glitches *p, Setup *setup) {
  p->span = read_number(setup, "ROUGHNESS_SPAN"), p->sudden = read_number(setup, "SUDDEN");
  p->slight = read_number(setup, "SLIGHT"), p->memory = read_number(setup, "JUMP_MEMORY");
  p->benefit = read_number(setup, "BENEFIT_OF_DOUBT");
  read_some(setup, "PATIENCE", p->patience, 2, 2);
  p->frequent = read_number(setup, "FREQUENT"), p->slow = read_number(setup, "SLOW");
  read_some(setup, "LEAVING", p->leaving, 2, 2);
  read_some(setup, "REGULAR", p->regular, 3, 3);
  read_some(setup, "STEEPEST_FALL", p->steepest_fall, 2, 2);
  p->most_counted = read_number(setup, "MOST_COUNTED");
}

/* `miss` is the reading less what was expected, and `count` the readings before it. */
INLINE void glitches_update(const Glitches *p, GlitchState *s, float reading, float miss,
                            float noise, float hint, float count, float stride) {
  const int many = s->frequency > p->frequent,
            usual_spike = many && fabsf(s->size) < p->slight * s->spikes;
  const float patience = p->patience[usual_spike], size = fabsf(miss);
  const float rate = 1 / least(count + p->span, 4 * p->span);
  s->since = least(s->since + 1, p->most_counted), s->frequency *= 1 - rate;
  if (s->open > 0) {
    const int back = fabsf(reading - s->base) < fabsf(s->size) / 2;
    const int spike = back && !(stride > p->slow && s->open > 1);
    const float cost = sqrtf(s->open) * most(fabsf(s->size) - p->slight * s->usual / stride, 0);
    const float further = (reading - s->base) * sign(s->size);
    const int leaving = !usual_spike && further > p->leaving[0] * fabsf(s->size) &&
                        further < p->leaving[1] * fabsf(s->size);
    if (back || leaving || s->open >= patience) {
      const float gain = least(ratio(cost, s->steps / 2), 1) / p->memory;
      s->spikes = averaged_size(s->spikes, spike ? cost : 0, gain);
      s->steps = averaged_size(s->steps, spike ? 0 : cost, gain);
      s->frequency += flag(spike && cost > 0) * rate, s->open = 0;
      if (!back) s->latest = size;
    } else {
      s->open++;
    }
  } else if (count > 1 &&
             size > p->sudden * most(most(s->usual, most(many ? noise / 4 : noise, hint)),
                                     0.6f * s->latest)) {
    const int recurs = fabsf(s->since - s->interval) <= p->regular[0] * s->interval &&
                       fabsf(miss - s->size) < p->regular[1] * size;
    s->regular = recurs ? least(s->regular + 1, p->regular[2]) : 0;
    s->interval = s->since, s->since = 0, s->open = 1, s->size = miss, s->base = reading - miss;
  } else {
    s->usual += (size - s->usual) / clip(count, 1, p->span);
    if (least(size, s->latest) > 0)
      s->usual = least(s->usual, p->steepest_fall[1] * most(size, s->latest));
    s->latest = size;
  }
}

INLINE int may_doubt(const Glitches *p, const GlitchState *s) {
  const int pays = most(s->spikes, p->benefit * fabsf(s->size)) >= s->steps;
  return s->open > 0 && pays && s->regular < p->regular[2];
}

#endif
