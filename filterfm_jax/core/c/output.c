/* See output.py. */

#define ALARM_DEVIATIONS 3.f
#define BAND_DEVIATIONS 1.28155157f
#define FOLLOWED 0.25f

typedef struct {
  LowPass low_pass;
  float steady;
} Output;

static void write_fields(const ffm_filter *f, float *state, const Work *w, int n, Readout r,
                         const Tick *tick, ffm_real *fields) {
  const Channel *c = channel_of(f, state, n);
  const Findings *found = w->found + n;
  const Sample *x = &found->sample;
  const Observation *o = observation_of(f, w->observations, n);
  Output *kept = (Output *)block(state, &f->output, n);
  const float away = o->wild > 0 ? fabsf((o->reading - r.level) / found->verdict.miss) : 0;
  if (o->restart > 0) memset(kept, 0, sizeof *kept);
  if (c->traits.on_change > 0) r.rate = r.acceleration = r.rate_reach = 0;
  if (WHOLE && c->traits.bandwidth > 0) low_pass_step(&kept->low_pass, &r, o, c->traits.bandwidth);
  if (c->traits.steadiness > 0) steady_step(&kept->steady, &r, o, c->traits.steadiness);

  /* A level is measured from the reading or the origin, whichever is nearer, for precision. */
  const int near = !x->awake || fabsf(r.level - o->reading) <= fabsf(r.level);
  const ffm_real last = c->intake.run > 0 ? (ffm_real)c->intake.last + c->intake.last_residue : NAN;
  const ffm_real anchor = near ? last : (ffm_real)o->origin + o->origin_residue;
  const ffm_real unit = o->unit, size = fabsf(o->unit), unread = 0 * last, stride = o->stride;
  const float offset = near ? o->reading : 0;
  const ffm_real value = fields[FFM_VALUE] = anchor + unit * (r.level - offset);
  const ffm_real hint = x->awake ? 0 : greater(x->hint, 0);
  const ffm_real reach = size * r.reach + BAND_DEVIATIONS * hint;
  fields[FFM_LOWER] = value - reach, fields[FFM_UPPER] = value + reach;
  fields[FFM_RATE] = unit * r.rate / stride + unread;
  fields[FFM_SURPRISE] =
      x->present ? ALARM_DEVIATIONS * sign_of(o->unit) * (o->reading - r.prior) / r.alarm : NAN;
  fields[FFM_ACCELERATION] = unit * r.acceleration / stride / stride + unread;
  fields[FFM_NOISE] = size * r.noise + hint + unread;
  fields[FFM_REJECTED] = x->refused ? 1 : clipped((away - FOLLOWED) / (1 - 2 * FOLLOWED), 0, 1);
  fields[FFM_REPEAT] = x->repeat;
  fields[FFM_PRIOR] = anchor + unit * (r.prior - offset);
  fields[FFM_PRIOR_WIDTH] = 2 * size * r.prior_reach * (1 - o->restart);
  fields[FFM_RATE_REACH] = size * r.rate_reach / stride + unread;
  fields[FFM_NOISE_TIME] = stride * r.noise_time + unread;
  fields[FFM_TONES] = found->tones, fields[FFM_PERIOD] = tick->period;
}
