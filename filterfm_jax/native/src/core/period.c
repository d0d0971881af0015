/* Turns intervals into periods. See model/engines/period.py and intervals.py. */
#ifndef FFM_PERIOD_C
#define FFM_PERIOD_C

#include "matrices.c"
#include "protocol.c"

enum { MOST_RECENT = 128 };

typedef struct {
  float period, given, pause, recent[MOST_RECENT];
} Clock;

typedef struct {
  float last[2], moves[2][2];
} ClockChannel;

typedef struct {
  float tolerance, fewest, odd_start, between_rates, true_pause, longest_gap, burstiness, retiming;
  int recent, rows_per_outage;
  size_t clock, per_channel;
} Period;

typedef struct {
  float dt, period;
  int retimed;
} Tick;

typedef struct {
  float median, pause, mean;
  int in_bursts;
} Rhythm;

static inline void period_set_up(Period *p, Setup *setup) {
  p->tolerance = read_number(setup, "PERIOD_TOLERANCE");
  p->fewest = read_number(setup, "FEWEST_INTERVALS");
  p->odd_start = read_number(setup, "ODD_START");
  p->between_rates = read_number(setup, "BETWEEN_RATES");
  p->true_pause = read_number(setup, "TRUE_PAUSE");
  p->longest_gap = read_number(setup, "LONGEST_GAP");
  p->burstiness = read_number(setup, "BURSTINESS"), p->retiming = read_number(setup, "RETIMING");
  p->recent = read_count(setup, "RECENT_INTERVALS", 2, MOST_RECENT);
  p->rows_per_outage = read_count(setup, "ROWS_PER_OUTAGE", 1, 1 << 20);
  p->clock = reserve(&setup->state, FLOATS(Clock));
  p->per_channel = PER_CHANNEL(state, ClockChannel);
}

static inline void period_name(const Period *p, Naming *naming) {
  const int per_channel = naming->channels, stride = FLOATS(ClockChannel);
  naming->prefix = "clock/";
  name_part(naming, "period", "float32", p->clock + FIELD_AT(Clock, period), 1, 1, 0);
  name_part(naming, "given", "bool", p->clock + FIELD_AT(Clock, given), 1, 1, 0);
  name_part(naming, "recent", "float32", p->clock + FIELD_AT(Clock, recent), 2, 1, 0, p->recent, 1);
  name_part(naming, "pause", "float32", p->clock + FIELD_AT(Clock, pause), 1, 1, 0);
  name_part(naming, "last", "float32", p->per_channel, 3, 2, 1, 1, 0, per_channel, stride);
  name_part(naming, "moves", "float32", p->per_channel + FIELD_AT(ClockChannel, moves), 4, 2, 2, 2,
            1, 1, 0, per_channel, stride);
}

static inline void period_init(const Period *p, const Row *row, float period) {
  Clock *clock = STATES(Clock, p->clock);
  clock->period = period, clock->given = flag(is_finite(period));
  fill(clock->recent, NAN, MOST_RECENT);
  for (int c = 0; c < row->channels; c++)
    fill(STATES(ClockChannel, p->per_channel)[c].last, NAN, 2);
}

INLINE int far_apart(float interval, float period, float factor) {
  return interval > factor * period || period > factor * interval;
}

INLINE float positive_intervals(const Clock *clock) {
  Partial count = {0};
  OVER (i, 0, MOST_RECENT) OWN(count) += flag(clock->recent[i] > 0);
  return sum(count);
}

INLINE float median_from(const float *ordered, int first, int count) {
  return ordered[(first + count - 1) / 2] / 2 + ordered[(first + count) / 2] / 2;
}

static inline Rhythm rhythm(const Period *p, const float *intervals) {
  Rhythm found = {NAN, NAN, 0, 0};
  float values[MOST_RECENT], ordered[MOST_RECENT], plain_mean = 0, total = 0;
  int count = 0, zeros = 0, pauses = 0, all_pauses = 0, whole = 0;
  for (int i = 0; i < MOST_RECENT; i++) {
    values[i] = intervals[i] >= 0 ? intervals[i] : INFINITY;
    count += intervals[i] >= 0, zeros += intervals[i] == 0;
  }
  if (count <= zeros) return found;
  for (int i = 0; i < MOST_RECENT; i++) ordered[rank_of(values, MOST_RECENT, i)] = values[i];
  found.median = median_from(ordered, zeros, count);
  found.pause = ordered[more(count - 2 - count / p->rows_per_outage, 0)];
  for (int i = 0; i < MOST_RECENT; i++) {
    values[i] = intervals[i] >= 0 ? least(intervals[i], found.pause) : 0;
    plain_mean += values[i];
  }
  plain_mean /= (float)count;
  for (int i = 0; i < MOST_RECENT; i++) all_pauses += values[i] > plain_mean;
  for (int i = 0; i < MOST_RECENT; i++) {
    pauses += values[i] > plain_mean;
    if (intervals[i] >= 0 && pauses > 0 && pauses < all_pauses) total += values[i], whole++;
  }
  found.mean = total / (float)more(whole, 1);
  found.in_bursts = plain_mean > p->burstiness * ordered[2 * count / 5] && found.mean > 0;
  return found;
}

static inline void period_reconsider(const Period *p, const Row *row) {
  Clock *clock = STATES(Clock, p->clock);
  const Rhythm found = rhythm(p, clock->recent);
  float total = 0, counted = 0;
  for (int c = 0; c < row->channels; c++) {
    const ClockChannel *signal = STATES(ClockChannel, p->per_channel) + c;
    const float ratio =
        (signal->moves[1][0] / signal->moves[1][1]) / (signal->moves[0][0] / signal->moves[0][1]);
    if (!isnan(ratio)) total += least(ratio, 2 * p->true_pause), counted++;
  }
  const int given = clock->given != 0, true_stamps = total > p->true_pause * counted;
  const int evened = found.in_bursts && !true_stamps &&
                     !(given && far_apart(found.mean, clock->period, p->tolerance));
  const int moved = (far_apart(found.median, clock->period, p->tolerance) &&
                     positive_intervals(clock) >= p->fewest &&
                     !far_apart(clock->recent[0], found.median, p->between_rates)) ||
                    (clock->pause > 0 && found.median > 0);
  if (!given) clock->period = evened ? found.mean : moved ? found.median : clock->period;
  clock->pause = evened ? found.pause : 0;
}

/* An interval of NaN is one period. The per_channel hold the row's samples. */
static inline Tick period_tick(const Period *p, const Row *row, float interval) {
  Clock *clock = STATES(Clock, p->clock);
  const int timed = interval >= 0, paused = interval > p->burstiness * clock->recent[0];
  const float keep = 1 - 1 / (float)p->recent;
  for (int c = 0; c < row->channels; c++) {
    ClockChannel *signal = STATES(ClockChannel, p->per_channel) + c;
    const Sample *now = &row->per_channel[c].sample;
    const float change = fabsf((now->value - signal->last[0]) + (now->residue - signal->last[1]));
    signal->last[0] = now->value, signal->last[1] = now->residue;
    for (int kind = 0; kind < 2; kind++) {
      const int counted = (kind ? paused : timed && !paused) && is_finite(change);
      signal->moves[kind][0] = keep * signal->moves[kind][0] + (counted ? change : 0);
      signal->moves[kind][1] = keep * signal->moves[kind][1] + flag(counted);
    }
  }
  if (interval > 0 && isnan(clock->period)) clock->period = interval;
  const float before = clock->period;
  if (timed) {
    memmove(clock->recent + 1, clock->recent, (size_t)(p->recent - 1) * sizeof(float));
    clock->recent[0] = interval;
    if (far_apart(interval, before, p->tolerance) || clock->pause > 0) period_reconsider(p, row);
  }
  const int odd = interval > 0 && far_apart(interval, clock->period, p->odd_start) &&
                  clock->given == 0 && clock->pause == 0 && positive_intervals(clock) < p->fewest;
  Tick tick;
  tick.period = odd ? interval : isnan(clock->period) ? 1 : clock->period;
  const int even = isnan(interval) || interval < p->tolerance * clock->pause;
  tick.dt = even ? 1 : clip(interval / tick.period, 0, p->longest_gap);
  tick.retimed = far_apart(clock->period, before, p->retiming);
  return tick;
}

#endif
