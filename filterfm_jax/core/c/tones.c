/* See tones.py. */

#define HARMONICS 8
#define LINES (FFM_MOST_TONES * HARMONICS)
#define TONE_CYCLES 10.f
#define LEAST_TONE_MEMORY 50.f
#define TONE_DOUBT 4.f
#define TONE_RIDGE 0.004f
#define TONE_CHANCE 6.f
#define LOCKING_CYCLES 8.f
#define TONE_DRIFT 0.05f
#define ALIAS_DRIFT 0.2f
#define SLOWEST_ALIAS 0.004f

typedef struct {
  float frequency[FFM_MOST_TONES], phase[FFM_MOST_TONES], drift[FFM_MOST_TONES];
  float amplitudes[2][LINES], waves[3][2][LINES], weight[LINES], passed[2];
  float last, last_residue, readings, elapsed, stride, change, usual, recent, peak;
} Tones;

static float fraction(float x) { return x - floorf(x); }
static float cycles_of(const Tones *s, int k) {
  return greater(s->frequency[k] * s->stride, 1e-5f);
}
static float alias_of(const Tones *s, int k) {
  return fabsf(cycles_of(s, k) - rintf(cycles_of(s, k)));
}

static void tones_forget(Tones *s) { memset(s->phase, 0, sizeof *s - sizeof s->frequency); }

static void tones_name(Tones *s, const ffm_real *frequencies, int count) {
  int same = 1;
  for (int k = 0; k < FFM_MOST_TONES; k++) {
    const float frequency = k < count ? (float)frequencies[k] : 0;
    same &= s->frequency[k] == frequency, s->frequency[k] = frequency;
  }
  if (!same) tones_forget(s);
}

/* Moves the phasors on, and gives the slowest tone's cycles per reading, as they appear. */
static float tones_turn(Tones *s) {
  const float count = s->readings;
  const float stride = count > 2 ? lesser(s->elapsed, 2 * s->stride) : s->elapsed;
  float pace = 0.5f;
  s->stride = averaged(s->stride, stride, count - 1, 16);
  for (int k = 0; k < FFM_MOST_TONES && s->frequency[k] > 0; k++) {
    const float turns = s->frequency[k] * (1 + s->drift[k]) * s->elapsed, alias = alias_of(s, k);
    s->phase[k] = fraction(s->phase[k] + (turns - rintf(turns)));
    pace = lesser(pace, cycles_of(s, k) > 0.5f && alias < SLOWEST_ALIAS ? 0.1f : alias);
  }
  const float kept = greater(1 - PI * pace, 0);
  for (int i = 0; i < LINES && s->frequency[i / HARMONICS] > 0; i++) {
    const float angle = 2 * PI * fraction((float)(i % HARMONICS + 1) * s->phase[i / HARMONICS]);
    for (int part = 0; part < 2; part++) {
      const float now = part ? sinf(angle) : cosf(angle), before = s->waves[1][part][i];
      const float once = count > 0 ? kept * before + now - s->waves[0][part][i] : 0;
      s->waves[2][part][i] = kept * s->waves[2][part][i] + once - before;
      s->waves[1][part][i] = once, s->waves[0][part][i] = now;
    }
  }
  return pace;
}

/* Follows one tone's frequency, and gives what shows of it on this reading. */
static float tones_follow(Tones *s, int k, float moved[2][LINES], float unit, float memory,
                          int early) {
  const float least = TONE_CHANCE / (s->weight[k * HARMONICS] + 1e-3f), cycles = cycles_of(s, k);
  float strength = 0, turning = 0, shown = 0;
  for (int i = k * HARMONICS; i < (k + 1) * HARMONICS; i++) {
    const float a = within(s->amplitudes[0][i] / unit, 1e6f),
                b = within(s->amplitudes[1][i] / unit, 1e6f);
    const float own = a * a + b * b, chance = TONE_CHANCE / (s->weight[i] + 1e-3f);
    strength += own;
    turning += (b * within(moved[0][i] / unit, 1e6f) - a * within(moved[1][i] / unit, 1e6f)) /
               (float)(i % HARMONICS + 1);
    shown += (1 - squared(lesser(chance / (own + 1e-12f), 1))) *
             (s->amplitudes[0][i] * s->waves[0][0][i] + s->amplitudes[1][i] * s->waves[0][1][i]);
  }
  const float locked = early ? 0 : clipped(strength / least - 0.5f, 0, 1);
  const float drift =
      s->drift[k] + locked * turning / (strength + least / 6) / (2 * PI * memory * cycles);
  s->drift[k] = within(drift * (1 - (1 - locked) / (4 * memory)),
                       lesser(TONE_DRIFT, ALIAS_DRIFT * alias_of(s, k) / cycles));
  return shown;
}

static float tones_read(Tones *s, float change) {
  const float count = s->readings, pace = tones_turn(s), kept = greater(1 - PI * pace, 0);
  if (count > 2) change = within(change, s->change > 0 ? 6 * s->change : 1e-6f * fabsf(change));
  const float first = within(kept * s->passed[0] + change, LARGEST);
  const float second = within(kept * s->passed[1] + first - s->passed[0], LARGEST);
  const float miss = within(second - dot(s->amplitudes[0], s->waves[2][0], LINES) -
                                dot(s->amplitudes[1], s->waves[2][1], LINES),
                            LARGEST);
  const float memory = lesser(greater(TONE_CYCLES / pace, LEAST_TONE_MEMORY), count / 4 + 2);
  const float size = fabsf(miss);
  const int young = count < 4 + 1 / pace;
  s->usual += ((young ? size : lesser(size, 4 * s->usual + 0.02f * size)) - s->usual) * 2 / memory;
  s->recent = greater(size, s->recent * (1 - pace));
  s->peak = greater(fabsf(second), s->peak * (1 - pace / 2));
  const float unit = s->usual > 0 ? greater(s->usual, 1e-4f * s->peak) : 1;
  const float trust = 1 / (1 + squared(squared(lesser(s->recent / unit, 1e6f) / TONE_DOUBT)));
  float gains[LINES], moved[2][LINES], leverage = 1, shown = 0;
  for (int i = 0; i < LINES; i++) {
    const float order = (float)(i % HARMONICS + 1);
    const float power = (squared(s->waves[2][0][i]) + squared(s->waves[2][1][i])) / 2;
    s->weight[i] = s->weight[i] * (1 - 1 / memory) + trust * power;
    gains[i] = trust / (s->weight[i] + TONE_RIDGE * memory * squared(lesser(order, 3)));
    if (order * cycles_of(s, i / HARMONICS) > 0.5f) gains[i] /= order * order;
    leverage += gains[i] * power;
  }
  for (int part = 0; part < 2; part++)
    for (int i = 0; i < LINES; i++) {
      moved[part][i] = gains[i] * s->waves[2][part][i] * (miss / leverage);
      s->amplitudes[part][i] = within(s->amplitudes[part][i] + moved[part][i], 3 * s->peak);
    }
  for (int k = 0; k < FFM_MOST_TONES; k++)
    shown += tones_follow(s, k, moved, unit, memory, count * pace <= LOCKING_CYCLES);
  s->passed[0] = first, s->passed[1] = second, s->elapsed = 0;
  s->readings = lesser(count + 1, 1e6f), s->change = averaged(s->change, fabsf(change), count, 16);
  return within(shown, LARGEST);
}

/* Takes the tones off the two halves of a reading, and gives what it took. */
static float tones_step(Tones *s, float *value, float *residue, float interval, int wraps) {
  if (!(s->frequency[0] > 0)) return 0;
  const int begun = s->readings > 0;
  s->elapsed = begun ? lesser(s->elapsed + interval, LARGEST) : 0;
  if (!is_finite(*value)) return 0;
  float change = begun ? difference(*value, *residue, s->last, s->last_residue, wraps) : 0;
  if (s->readings < 6 && s->change / 100 > fabsf(change)) tones_forget(s), change = 0;
  const float found = tones_read(s, change), left = *value - found;
  s->last = *value, s->last_residue = *residue;
  *residue += known((*value - left) - found), *value = left;
  return found;
}
