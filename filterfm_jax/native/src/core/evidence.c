/* What the post-filter keeps of a channel. See postfilter/evidence.py. */
#ifndef FFM_EVIDENCE_C
#define FFM_EVIDENCE_C

#include "trend_filters.c"

enum { AT_READING = 0, SLOWEST = 5, MIDDLE = 8, FASTEST = 12 };

typedef struct {
  float motion, residual, innovation, below, above, rate, acceleration, noise, rejected;
  float roughness, repeats, stride, hint, dt, fresh;
} Heard;

typedef struct {
  TrendState trends;
  Partial misses, recent, bias, resonators[4], bands, peaks;
  float tallies[4], innovation, unit, count, elapsed, since, jumps;
} Evidence;

typedef struct {
  TrendFilters trends;
  Partial gain, first, second;
  float spans[3], outlier, sudden, most_counted, longest_gap;
} Analysis;

static inline void analysis_set_up(Analysis *p, Setup *setup) {
  float periods[2];
  trends_read(&p->trends, setup, "postfilter.analysis.trends.");
  demand(setup, p->trends.count == BLOCK, "bandwidths", "must be 16");
  setup->prefix = "postfilter.analysis.";
  READ_ALL(p, spans), READ(p, outlier), READ(p, sudden);
  read_some(setup, "periods", periods, 2, 2);
  const double quality = read_number(setup, "quality");
  for (int i = 0; i < BLOCK; i++) {
    const double period = periods[0] * pow((double)periods[1] / periods[0], i / (BLOCK - 1.0));
    const double angle = 6.283185307179586 / period, width = tan(angle / (2 * quality));
    p->gain[i] = (float)(width / (1 + width)), p->first[i] = (float)(2 * cos(angle) / (1 + width));
    p->second[i] = (float)((1 - width) / (1 + width));
  }
  p->most_counted = read_number(setup, "MOST_COUNTED");
  p->longest_gap = read_number(setup, "LONGEST_GAP");
}

INLINE void evidence_restart(const Analysis *p, Evidence *s) {
  memset(s, 0, sizeof *s);
  s->trends = p->trends.blank;
}

INLINE void evidence_read(const Analysis *p, Evidence *s, const Heard *row) {
  const float reading = within(row->residual, bounded(p->outlier * row->noise));
  const float age = s->count / 1.5f + 1, slow = 1 / least(age, p->spans[0]);
  const float fast = 1 / least(age, p->spans[1]), brief = 1 / least(age, p->spans[2]);
  const float unit = bounded(row->roughness + row->noise), begun = flag(s->count > 0);
  const float watchful = flag(s->count > 3);
  Partial errors, rooms, wild;
  OVER (i, 0, BLOCK) {
    const float error = begun * bounded(reading - s->trends.level[i]);
    rooms[i] = bounded(p->sudden * most(most(s->misses[i], s->recent[i]), unit / 4));
    wild[i] = watchful * flag(fabsf(error) > rooms[i]), errors[i] = within(error, rooms[i]);
  }
  const float jumped = wild[AT_READING] * wild[FASTEST], calm = 1 - jumped;
  const float after = s->unit + slow * (unit - s->unit), kept = ratio(s->unit, after);
  const float change =
      calm * copysignf(ratio(fabsf(errors[AT_READING]), after), errors[AT_READING]);
  const float reset = 100 * most(jumped, 1 - begun);
  OVER (i, 0, BLOCK) {
    const float error = calm * errors[i];
    float x = change;
    for (int k = 0; k < 4; k += 2) {
      const float last = kept * s->resonators[k][i], before = kept * s->resonators[k + 1][i];
      const float now = bounded(p->gain[i] * x + p->first[i] * last - p->second[i] * before);
      s->resonators[k][i] = now, s->resonators[k + 1][i] = last, x = now - before;
    }
    s->bands[i] *= kept;
    s->bands[i] += slow * (fabsf(x) - s->bands[i]);
    s->peaks[i] += slow * (square(least(ratio(fabsf(x), s->bands[i]), 5)) - s->peaks[i]);
    s->misses[i] += slow * (fabsf(error) - s->misses[i]);
    s->recent[i] += fast * (fabsf(error) - s->recent[i]);
    s->bias[i] = calm * (s->bias[i] + brief * (error - s->bias[i]));
    s->trends.ll[i] += reset + wild[i];
  }
  trends_correct(&p->trends, &s->trends, reading, 1, 1);
  const float innovation = within(row->innovation, rooms[AT_READING]);
  const float tallies[4] = {fabsf(innovation), fabsf(reading), row->noise,
                            likeness(innovation, s->innovation)};
  for (int i = 0; i < 4; i++) s->tallies[i] += slow * (tallies[i] - s->tallies[i]);
  s->innovation = innovation, s->unit = after, s->elapsed = 0;
  s->count = least(s->count + 1, p->most_counted);
  s->since = calm * least(s->since + 1, p->most_counted), s->jumps += slow * (jumped - s->jumps);
}

INLINE void evidence_step(const Analysis *p, Evidence *s, const Heard *row) {
  TrendState *trends = &s->trends;
  Partial wrong = {0};
  trends_advance(&p->trends, trends, row->dt, s->elapsed, row->stride);
  OVER (i, 0, BLOCK) {
    trends->level[i] -= row->motion;
    OWN(wrong) =
        flag(!((fabsf(trends->level[i]) < 1e38f) & (trends->ll[i] > 0) & (trends->ll[i] < 1e30f)));
  }
  s->elapsed = least(s->elapsed + row->dt, p->longest_gap);
  const int stale = s->unit / (s->count < BLOCK ? 12 : 1000) > row->roughness + row->noise;
  if (stale || sum(wrong) > 0 || s->count == 0) evidence_restart(p, s);
  if (row->fresh != 0) evidence_read(p, s, row);
}

#endif
