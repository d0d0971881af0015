/* See jumps.py. */

#define JUMP_FEATURES 8
#define JUMP_MEMORY 2000.f
#define RETURNED 0.12f
#define FLAT_TOP 0.25f
#define LONGEST_EXCURSION 8.f
#define SPIKE_SPAN 6.f
#define EXPECTED_SPIKES 3.f

typedef struct {
  float size, weight, age, before, back, spikes, excursions, steps, transients, spike_log_size,
      spike_sign;
} Jumps;

/* `drift` is how far the trend has moved since the row before, and `dt` that time in strides. */
static void jumps_step(Jumps *j, const Sample *x, const Verdict *v, float blend, float drift,
                       float dt, float scale, int expected, float *features) {
  const float kept = 1 / (1 + dt / JUMP_MEMORY);
  j->spikes *= kept, j->excursions *= kept, j->steps *= kept, j->transients *= kept;
  j->before += drift;
  const int open = j->size != 0;
  const float left = open ? (x->step - j->before) / j->size : 0;
  const int read = open && x->fresh, was_back = j->back > 0;
  const int level = fabsf(left - 1) <= FLAT_TOP;
  const int is_back = fabsf(left) < RETURNED || (!v->wild && !level && j->age == j->back);
  if (read) j->back = is_back ? j->back + 1 : 0, j->age += 1;
  const int returned = read && j->back > 1;
  const int passing = read && !is_back && (was_back || !level);
  const int stayed = read && !is_back && !passing && j->age >= LONGEST_EXCURSION;
  if (returned) {
    *(j->age == j->back ? &j->spikes : &j->excursions) += j->weight;
    const float gain = j->weight / clipped(j->spikes + j->excursions, 1e-6f, SPIKE_SPAN);
    j->spike_log_size += gain * (squashed(fabsf(j->size) / scale) - j->spike_log_size);
    j->spike_sign += gain * (sign_of(j->size) - j->spike_sign);
  }
  if (stayed) j->steps += j->weight;
  if (passing) j->transients += j->weight;
  if (returned || stayed || passing) j->size = 0;
  if (v->wild && !open && fabsf(x->change) > fabsf(v->miss) / 2) {
    j->size = v->miss, j->age = j->back = 0, j->before = blend;
    j->weight = lesser(fabsf(v->miss) / v->limit - 1, 1);
  }
  features[0] = squashed(3 * (j->spikes + EXPECTED_SPIKES * (float)expected));
  features[1] = squashed(3 * j->excursions);
  features[2] = squashed(3 * j->steps);
  features[3] = (float)v->wild * j->spike_sign * sign_of(v->miss);
  features[4] =
      (float)(v->wild && !expected) * (squashed(fabsf(v->miss) / scale) - j->spike_log_size) / 2;
  features[5] = j->size != 0 ? 2 / (2 + j->age) : 0;
  features[6] = lesser(fabsf(left), 2), features[7] = squashed(3 * j->transients);
}
