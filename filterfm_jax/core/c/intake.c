/* See intake.py. */

#define MOST_COUNTED 1e4f
#define UNCHECKED 3.f
#define RATE_SLACK 4.f
#define LONGEST_RIVALRY 100.f
#define CHANGE_SPAN 32.f
#define CHANGE_GROWTH 4.f
#define CHANGE_FALL 8.f
#define RUN_SPAN 8.f
#define RUN_SLACK 0.1f
#define SAME_SIZE 1e-3f
#define HOLD_VOTE 0.55f
#define LEAP 100.f
#define REPEAT_SPAN 100.f
#define ROWS_SPAN 16.f
#define HINT_SPAN 48.f
#define WIDEST_HINT 2.5f
#define LARGEST_STEP 1e9f
#define LARGEST_RESCALE 1e3f

/* What the caller knows of a channel. `max_rate` is negative where there is none. */
typedef struct {
  float wraps, max_rate, on_change, outliers, bandwidth, steadiness;
} Traits;

typedef struct {
  float last, last_residue, origin, origin_residue, unit;
  float readings, waited, rival, rival_run;
  float changes, change, usual_change, turning;
  float run, last_run, steady, coarse, hold, repeats;
  float rows, last_rows, rows_per_reading, stride, hints, log_hint;
} Intake;

typedef struct {
  int present, refused, repeat, fresh, leap, asleep, awake;
  float step, change, usual_change, equal_readings;
  float by_stamps, by_rows, stamps_rescale, rows_rescale, hint, relative_noise;
} Sample;

/* Whether a reading so far from the last is out of reach. Rivals that agree take over in time. */
static int too_fast(Intake *s, const Traits *traits, float change, float hint) {
  const float slack = RATE_SLACK * greater(s->usual_change, known(hint));
  if (traits->max_rate < 0 || s->readings < UNCHECKED ||
      fabsf(change) <= traits->max_rate * s->waited + slack)
    return 0;
  s->rival_run = fabsf(change - s->rival) < fabsf(change) / 2 ? s->rival_run + 1 : 1;
  s->rival = change;
  if (s->rival_run <= lesser(s->readings, LONGEST_RIVALRY)) return 1;
  s->readings = 0;
  return 0;
}

static void note_change(Intake *s, float change) {
  const float size = fabsf(change), before = fabsf(s->change);
  const float count = s->changes = lesser(s->changes + 1, MOST_COUNTED);
  const float counted = count > 1 ? lesser(size, CHANGE_GROWTH * s->usual_change) : size;
  s->usual_change = lesser(averaged(s->usual_change, counted, count, CHANGE_SPAN),
                           CHANGE_FALL * greater(size, before));
  s->turning = averaged(s->turning, sign_of(change) * sign_of(s->change), count, REPEAT_SPAN);
  const float shorter = lesser(s->run, s->last_run), longer = greater(s->run, s->last_run);
  const float slack = floorf(RUN_SLACK * shorter + 0.05f);
  const int steady = shorter > 1 && (longer - shorter <= slack + 1 || longer == 2 * shorter);
  s->steady = averaged(s->steady, (float)steady, count - 1, RUN_SPAN);
  s->coarse = averaged(s->coarse, fabsf(size - before) < SAME_SIZE * size, count - 1, RUN_SPAN);
  s->hold = s->steady > HOLD_VOTE && s->coarse < HOLD_VOTE ? shorter + slack : 0;
  s->last_run = s->run, s->run = 0, s->change = change;
}

static void note_timing(Intake *s, Sample *x, const Tick *tick, int fresh, int on_change) {
  const float before = greater(s->rows_per_reading, 1);
  s->rows = s->readings > 0 ? lesser(s->rows + tick->rows, MOST_COUNTED) : 0;
  if (fresh && s->rows > 0) {
    const float rows = s->hold > 0 && x->change != 0 ? greater(s->hold, s->rows) : s->rows;
    const float shorter = s->last_rows > 0 ? lesser(rows, s->last_rows) : rows;
    const int early = s->hold > 0 && s->changes <= RUN_SPAN;
    s->rows_per_reading = early ? rows : averaged(before, shorter, s->changes, ROWS_SPAN);
    s->last_rows = rows, s->rows = 0;
  }
  const float now = greater(s->rows_per_reading, 1), stride = now * tick->spacing;
  const float rescale = s->stride > 0 && !tick->first ? stride / s->stride : 1;
  x->stamps_rescale = on_change ? 1 : clipped(rescale, 1 / LARGEST_RESCALE, LARGEST_RESCALE);
  x->rows_rescale = on_change ? 1 : now / before;
  x->by_stamps = on_change ? (float)fresh : tick->interval / stride;
  x->by_rows = on_change ? (float)fresh : tick->rows / now;
  s->stride = stride;
}

static void note_hint(Intake *s, Sample *x, float hint) {
  const int hinted = x->present && hint >= 0 && is_finite(hint);
  x->hint = hinted ? lesser(hint / (x->awake ? fabsf(s->unit) : 1), LARGEST_STEP) : -1;
  x->relative_noise = 1;
  if (!hinted) return;
  const float log_hint = logarithm(greater(hint, FLT_MIN));
  s->hints = lesser(s->hints + 1, HINT_SPAN);
  s->log_hint = averaged(s->log_hint, log_hint, s->hints, HINT_SPAN);
  x->relative_noise = exponential(2 * within(log_hint - s->log_hint, WIDEST_HINT));
}

static Sample intake_step(Intake *s, const Traits *traits, const Tick *tick, float value,
                          float residue, float hint) {
  Sample x;
  const int read = is_finite(value), first = s->run == 0, wraps = traits->wraps > 0;
  float change = read && !first ? difference(value, residue, s->last, s->last_residue, wraps) : 0;
  s->waited = lesser(s->waited + tick->interval, LARGEST);
  x.refused = read && too_fast(s, traits, change, hint);
  x.present = read && !x.refused;
  if (!x.present) change = 0;
  x.repeat = x.present && !first && change == 0;
  const int fresh = x.present && !(x.repeat && s->run < s->hold && traits->on_change == 0);
  x.asleep = s->unit == 0, x.equal_readings = s->run;
  x.leap = fabsf(change) / LEAP > fabsf(s->change);
  const int was_holding = s->hold > 0;
  if (change != 0) note_change(s, change);
  if (x.asleep) s->usual_change = fabsf(change);
  x.asleep |= !was_holding && s->hold > 0 && s->changes <= RUN_SPAN;
  if (s->hold > 0) x.equal_readings = 1;
  if (x.asleep) s->origin = s->last, s->origin_residue = s->last_residue, s->unit = change;
  x.awake = s->unit != 0, x.fresh = fresh && x.awake;
  const float unit = x.awake ? s->unit : 1;
  x.change = within(change / unit, LARGEST_STEP);
  x.usual_change = lesser(s->usual_change / fabsf(unit), LARGEST_STEP);
  note_timing(s, &x, tick, fresh, traits->on_change > 0);
  note_hint(s, &x, hint);
  if (x.present) {
    s->last = value, s->last_residue = residue, s->waited = s->rival = s->rival_run = 0;
    s->readings = lesser(s->readings + 1, MOST_COUNTED), s->run = lesser(s->run + 1, MOST_COUNTED);
    s->repeats = averaged(s->repeats, (float)x.repeat, s->readings - 1, REPEAT_SPAN);
  }
  const float step = difference(s->last, s->last_residue, s->origin, s->origin_residue, wraps);
  x.step = x.awake ? within(step / unit, LARGEST_STEP) : 0;
  return x;
}
