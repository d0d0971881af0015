/* What the raw readings alone can tell, before any predictor. See predictors/intake.py. */
#ifndef FFM_INTAKE_C
#define FFM_INTAKE_C

#include "inputs.c"
#include "period.c"

typedef struct {
  float max_rate, on_change, last, last_residue, readings, elapsed, stood, run, last_run, hold;
  float changes, change, jitter, turning, offset, spread, interval, log_stride;
} IntakeState;

typedef struct {
  float span, stride_span, brief_hold, longest_hold, hold_slack, trending[2], slower, rows_per_pace;
  float slow, retiming, rate_slack, unchecked, most_counted, longest_gap;
  size_t states;
} Intake;

static inline void intake_set_up(Intake *p, Setup *setup) {
  p->span = read_number(setup, "CHANGE_SPAN"), p->stride_span = read_number(setup, "STRIDE_SPAN");
  p->brief_hold = read_number(setup, "BRIEF_HOLD");
  p->longest_hold = read_number(setup, "LONGEST_HOLD");
  p->hold_slack = read_number(setup, "HOLD_SLACK");
  read_some(setup, "TRENDING", p->trending, 2, 2);
  p->slower = read_number(setup, "SLOWER_SIGNAL");
  p->rows_per_pace = read_number(setup, "ROWS_PER_PACE");
  p->slow = read_number(setup, "SLOW"), p->retiming = read_number(setup, "RETIMING");
  p->rate_slack = read_number(setup, "RATE_SLACK"), p->unchecked = read_number(setup, "UNCHECKED");
  p->most_counted = read_number(setup, "MOST_COUNTED");
  p->longest_gap = read_number(setup, "LONGEST_GAP");
  p->states = PER_CHANNEL(state, IntakeState);
}

static inline void intake_name(const Intake *p, Naming *naming) {
  naming->prefix = "carry/watch/intake/";
#define NAME(field) NAME_VALUE(IntakeState, p->states, field)
  NAME(max_rate), NAME(on_change), NAME(last), NAME(last_residue), NAME(readings), NAME(elapsed);
  NAME(stood), NAME(run), NAME(last_run), NAME(hold), NAME(changes), NAME(change), NAME(jitter);
  NAME(turning), NAME(offset), NAME(spread), NAME(interval), NAME(log_stride);
#undef NAME
}

static inline void intake_init(const Intake *p, const Row *row, const double *max_rate,
                               const unsigned char *on_change) {
  for (int c = 0; c < row->channels; c++) {
    IntakeState *s = STATES(IntakeState, p->states) + c;
    s->max_rate = max_rate ? halved(max_rate[c]).value : NAN;
    s->on_change = flag(on_change && on_change[c]);
  }
}

/* Returns whether the channel has turned out far slower than its first rows made it seem. */
INLINE int note_change(const Intake *p, IntakeState *s, float change) {
  const float size = fabsf(change), gain = 1 / least(s->changes + 1, p->span);
  s->jitter += gain * ((s->changes > 0 ? least(size, 4 * s->jitter) : size) - s->jitter);
  s->jitter = least(s->jitter, 8 * most(size, fabsf(s->change)));
  s->turning += (likeness(change, s->change) - s->turning) / least(s->changes + 4, p->span);
  if (fabsf(change + s->change) < 1e-3f * size) s->turning = least(s->turning, -p->trending[0]);
  s->offset = (s->offset + change) * (1 - 1 / least(s->changes + 2, 4 * p->span));
  s->spread += gain * (fabsf(s->offset) - s->spread);

  const float shorter = least(s->run, s->last_run), longer = most(s->run, s->last_run);
  const int coarse = fabsf(change - s->change) < 1e-3f * size;
  const float slack = coarse ? 0 : floorf(p->hold_slack * shorter);
  const int steady = longer - shorter <= most(1, slack) || longer == 2 * shorter;
  const int brief = s->stood <= p->brief_hold && s->jitter < p->slower * s->spread;
  const int sensor = brief || (s->turning > p->trending[s->hold > 0] && longer <= p->longest_hold);
  s->hold = steady && sensor ? shorter + slack : 0;

  const float interval = s->hold > 1 && !coarse ? s->stood : s->elapsed;
  const float usual = s->changes > 0 ? least(interval, s->interval) : interval;
  const float slowing = logf(most(usual, 1)) - s->log_stride;
  const int misjudged =
      s->changes > 0 && s->changes < p->span && s->hold > 1 && slowing > logf(p->retiming);
  s->log_stride += misjudged ? slowing : slowing / least(s->changes + 1, p->stride_span);
  s->interval = interval, s->last_run = s->run, s->run = s->stood = 0;
  s->change = change, s->changes = least(s->changes + 1, p->most_counted);
  return misjudged;
}

/* Completes a sample, and takes away a reading that the state cannot have reached. */
INLINE void intake_step(const Intake *p, IntakeState *s, Sample *sample, float wraps, Tick tick) {
  const int read = is_finite(sample->value);
  const float change = read && s->readings > 0
                           ? apart(sample->value, sample->residue, s->last, s->last_residue, wraps)
                           : 0;
  s->elapsed = least(s->elapsed + tick.dt, p->longest_gap);
  s->stood = s->readings > 0 ? least(s->stood + tick.dt, p->longest_gap) : 0;
  const float slack = p->rate_slack * most(s->jitter, known(sample->noise_std));
  const float reach = s->max_rate * (s->elapsed * tick.period) + slack;
  const int refused = s->readings >= p->unchecked && fabsf(change) > reach;
  sample->held = flag(read && change == 0 && s->run < s->hold), sample->refused = flag(refused);
  sample->change = change, sample->first = flag(s->readings == 0);
  if (refused) sample->value = sample->residue = NAN;
  if (read && !refused) {
    if (change != 0) sample->retimed = flag(note_change(p, s, change));
    s->last = sample->value, s->last_residue = sample->residue, s->elapsed = 0;
    s->run = least(s->run + 1, p->most_counted);
    s->readings = least(s->readings + 1, p->most_counted);
  }
  sample->last = s->readings > 0 ? s->last : NAN, sample->last_residue = s->last_residue;
  sample->max_rate = s->max_rate, sample->on_change = s->on_change;
  sample->stride = s->changes > 0 ? expf(s->log_stride) : most(s->elapsed, 1);
  sample->pace = most(sample->stride / p->rows_per_pace, 1);
  sample->slow = flag(sample->stride > p->slow);
}

#endif
