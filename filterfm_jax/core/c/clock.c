/* See clock.py. */

#define CLOCK_SPAN 256.f
#define OUTAGE 8.f
#define LONGEST_KEPT 0.98f
#define PAUSE_GROWTH 2.3f
#define LONGEST_BURST 40.f
#define GRID_TOLERANCE 0.15f
#define MOST_VOTES 8.f
#define REGULARITY_SPAN 32.f
#define OFF_GRID_PENALTY 3.f
#define SPARSEST_GRID 2.6f
#define UNTIMED_ROWS 4.f
#define MOST_BRIDGED 12
#define LONGEST_INTERVAL 1e6f

typedef struct {
  float given, started, count, mean, longest, uncounted, short_run, mode, votes, regularity;
} Clock;

typedef struct {
  float interval, rows, spacing, period;
  int dropped, first;
} Tick;

static void note_mean(Clock *c, float interval) {
  float counted = interval;
  if (c->mean > 0 && interval > OUTAGE * c->mean) {
    const int outage = interval / PAUSE_GROWTH > c->longest;
    counted = outage ? OUTAGE * c->mean : interval + lesser(c->uncounted, interval);
    c->uncounted = outage ? interval - counted : 0;
  }
  c->count = lesser(c->count + 1, CLOCK_SPAN);
  c->short_run = OUTAGE * interval < c->mean ? lesser(c->short_run + 1, CLOCK_SPAN) : 0;
  if (interval > 0 && c->short_run > lesser(c->count - c->short_run, LONGEST_BURST))
    c->count = 1, c->short_run = 0;
  c->mean = c->count == 1 ? counted : averaged(c->mean, counted, c->count, CLOCK_SPAN);
  c->longest = greater(interval, LONGEST_KEPT * c->longest);
}

static void note_mode(Clock *c, float interval) {
  const int matches = fabsf(interval - c->mode) < GRID_TOLERANCE * c->mode;
  c->votes = matches ? lesser(c->votes + 1, MOST_VOTES) : c->votes - 0.5f;
  if (matches) c->mode += (interval - c->mode) / (c->votes + 1);
  if (c->votes < 0 && interval > 0) c->mode = interval;
  c->votes = greater(c->votes, 0);
  const float multiple = c->mode > 0 ? lesser(interval / c->mode, LONGEST_INTERVAL) : 0;
  const int on_grid = fabsf(multiple - greater(rintf(multiple), 1)) < GRID_TOLERANCE;
  c->regularity =
      averaged(c->regularity, on_grid ? 1 : -OFF_GRID_PENALTY, c->count, REGULARITY_SPAN);
}

static Tick clock_tick(Clock *c, float dt) {
  const int timed = c->started > 0 && dt == dt, guessed = c->mean == 0 && c->given == 0;
  Tick t;
  const float usual = c->given > 0 ? c->given : c->mean > 0 ? c->mean : 1;
  dt = clipped(timed ? dt : usual, 0, LARGEST / OUTAGE);
  if (timed || c->started >= UNTIMED_ROWS) note_mean(c, dt), note_mode(c, dt);
  c->started = lesser(c->started + 1, UNTIMED_ROWS);
  const int regular = c->regularity > 0 && c->mean < SPARSEST_GRID * c->mode;
  const float found = regular ? c->mode : c->mean;
  t.spacing = found > 0 ? found : c->given > 0 ? c->given : 1;
  t.first = guessed && found > 0;
  t.period = c->given > 0 ? c->given : t.spacing;
  t.interval = lesser(timed ? dt : t.period, LONGEST_INTERVAL * t.spacing);
  const float rows = t.interval / t.spacing;
  t.dropped = regular ? (int)clipped(rintf(rows) - 1, 0, MOST_BRIDGED) : 0;
  t.rows = rows > LONGEST_BURST ? rows : (float)(1 + t.dropped);
  return t;
}
