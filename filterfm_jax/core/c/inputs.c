/* See inputs.py. */

#define MOST_INPUTS 16
#define WILD_INPUT 50.f
#define INPUT_PATIENCE 3.f
#define LONGEST_WITHHELD 100.f
#define EARLY_ROWS 8.f
#define FALSE_FIRST_INPUT 30.f
#define LARGEST_INPUT 1e6f
#define BASELINE_RATE 0.02f
#define MOMENTS_SPAN 512.f

typedef struct {
  float last, last_residue, unit, count, withheld, change, from_baseline, from_mean, variance;
} Input;

static void input_step(Input *s, float value, float residue) {
  const int read = is_finite(value);
  const float step =
      read && s->count > 0 ? difference(value, residue, s->last, s->last_residue, 0) : 0;
  if (step != 0 && s->count <= EARLY_ROWS &&
      FALSE_FIRST_INPUT * fabsf(step) < s->unit * sqrtf(s->variance))
    s->unit = s->count = s->from_baseline = s->from_mean = s->variance = 0;
  const float wildness =
      s->unit > 0 ? fabsf(step) / s->unit / (WILD_INPUT * (1 + sqrtf(s->variance))) : 0;
  const int wild = wildness > 1;
  s->withheld = wild ? s->withheld + 1 : read ? 0 : s->withheld;
  const int taken =
      read && (!wild || s->withheld >= clipped(wildness, INPUT_PATIENCE, LONGEST_WITHHELD));
  if (s->unit == 0) s->unit = fabsf(step);
  s->change = taken && s->unit > 0 ? within(step / s->unit, LARGEST_INPUT) : 0;
  if (taken) s->last = value, s->last_residue = residue, s->withheld = 0;
  if (taken || s->count > 0) s->count = lesser(s->count + 1, MOMENTS_SPAN);
  const float offset = s->from_mean + s->change;
  s->from_baseline = (1 - BASELINE_RATE) * s->from_baseline + s->change;
  s->variance = averaged(s->variance, offset * offset, s->count, MOMENTS_SPAN);
  s->from_mean = averaged(offset, 0, s->count, MOMENTS_SPAN);
}
