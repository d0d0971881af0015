/* See jumps.py. */

#define JUMP_FEATURES 8
#define JUMP_MEMORY 2000.f
#define RETURNED 0.3f
#define LONGEST_EXCURSION 8.f
#define SPIKE_SPAN 6.f

typedef struct {
  float size, weight, age, before, spikes, excursions, steps, spike_log_size, spike_sign;
} Jumps;

/* `drift` is how far the trend has moved since the row before, and `dt` that time in strides. */
static void jumps_step(Jumps *j, const Sample *x, const Verdict *v, float blend, float drift,
                       float dt, float scale, float *features) {
  const float kept = 1 / (1 + dt / JUMP_MEMORY);
  j->spikes *= kept, j->excursions *= kept, j->steps *= kept, j->before += drift;
  const int open = j->size != 0;
  const float away = open ? lesser(fabsf((x->step - j->before) / j->size), 2) : 0;
  const int ended = open && x->fresh, returned = ended && away < RETURNED;
  j->age += (float)ended;
  const int stayed = ended && !returned && j->age >= LONGEST_EXCURSION;
  if (returned) {
    *(j->age == 1 ? &j->spikes : &j->excursions) += j->weight;
    const float gain = j->weight / clipped(j->spikes + j->excursions, 1e-6f, SPIKE_SPAN);
    j->spike_log_size += gain * (squashed(fabsf(j->size) / scale) - j->spike_log_size);
    j->spike_sign += gain * (sign_of(j->size) - j->spike_sign);
  }
  if (stayed) j->steps += j->weight;
  if (returned || stayed) j->size = 0;
  if (v->wild && !open) {
    j->size = v->miss, j->age = 0, j->before = blend;
    j->weight = lesser(fabsf(v->miss) / v->limit - 1, 1);
  }
  features[0] = squashed(3 * j->spikes), features[1] = squashed(3 * j->excursions);
  features[2] = squashed(3 * j->steps);
  features[3] = (float)v->wild * j->spike_sign * sign_of(v->miss);
  features[4] = (float)v->wild * (squashed(fabsf(v->miss) / scale) - j->spike_log_size) / 2;
  features[5] = j->size != 0 ? 2 / (2 + j->age) : 0;
  features[6] = away, features[7] = (float)returned;
}
