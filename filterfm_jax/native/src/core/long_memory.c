/* Nearest neighbours over a long memory. See predictors/long_memory.py.
 *
 * The rings run backwards here, so that a stretch of the past, newest first, is contiguous. */
#ifndef FFM_LONG_MEMORY_C
#define FFM_LONG_MEMORY_C

#include "matrices.c"
#include "protocol.c"

enum { MOST_LISTED = 128, MOST_COMPARED = 32, MEMORY_PREDICTIONS = 4, SEARCH_VECTORS = 4 };
typedef float Listed[MOST_LISTED];
typedef float Fading[MOST_COMPARED];

#define FAR 1e30f

/* How a signal stood when the present search began. `restarted` is set if it has been since. */
typedef struct {
  float next_row, filled, variance, steady_variance, restarted;
} Question;

typedef struct {
  Listed lags, found, differences[3];
  float zero, next_row, filled;
  Question asked;
  float padding[BLOCK - 3 - FLOATS(Question)];
} MemoryState;

/* A signal's search has two halves: comparing, and listing. This counts the halves that are left,
 * the most rows that a signal had filled, and the lags last compared. The series' mismatch follows,
 * and then that of the signal last compared. */
typedef struct {
  float waiting, filled, lags, padding[BLOCK - 3];
} Search;

typedef struct {
  Fading own, joint, latest;
  Listed rates;
  float spans[3], lasting_patches, level_freedom, cleaning, temperature, ridge, noise_share;
  float wildest, robustness;
  int place, rows, listed[3], own_listed, all_listed, compared, delay, longest, patch, stride;
  size_t states, rings, search, work;
} LongMemory;

/* A signal's three long arrays, and the work area's. */
enum { READINGS, CLEANED, LASTING, RINGS };
enum { PAST, SPARE, MEMORY_WORK = SPARE + 2 };

static inline void set_fading(float *weights, float span, int rows) {
  double total = 0;
  for (int k = 0; k < rows; k++) total += pow(1 - 1.0 / span, k);
  for (int k = 0; k < rows; k++) weights[k] = (float)(pow(1 - 1.0 / span, k) / total);
}

static inline int memory_set_up(LongMemory *p, Setup *setup) {
  float listed[3];
  setup->prefix = "LongMemory.";
  READ_ALL(p, spans), READ(p, lasting_patches), READ(p, level_freedom), READ(p, cleaning);
  READ(p, temperature), READ(p, ridge), READ(p, noise_share), READ(p, wildest), READ(p, robustness);
  p->compared = read_count(setup, "compared", 2, MOST_COMPARED);
  p->rows = read_count(setup, "rows", MOST_COMPARED + MOST_LISTED, 1 << 20);
  p->delay = read_count(setup, "delay", 1, more(setup->patch - 1, 1));
  p->longest = p->rows - p->compared - p->delay;
  read_some(setup, "listed", listed, 3, 3);
  for (int i = 0; i < 3; i++) {
    const int room = MOST_LISTED - p->all_listed - (2 - i) * BLOCK;
    p->all_listed += p->listed[i] = as_count(setup, "listed", listed[i], BLOCK, room);
    demand(setup, p->listed[i] % BLOCK == 0, "listed", "must hold multiples of 16");
  }
  p->own_listed = p->listed[0] + p->listed[1], p->patch = setup->patch;
  set_fading(p->own, p->spans[0], p->compared);
  set_fading(p->joint, p->spans[1], p->compared);
  set_fading(p->latest, p->spans[2], p->compared);
  for (int i = 0; i < p->all_listed; i++) p->rates[i] = 1 / p->spans[i >= p->own_listed];
  p->stride = padded(p->rows) + COLUMNS + MOST_COMPARED;
  p->states = PER_CHANNEL(state, MemoryState);
  p->rings = reserve(&setup->state, (double)setup->channels * RINGS * p->stride);
  p->search = reserve(&setup->state, FLOATS(Search) + 2.0 * p->stride);
  p->work = reserve(&setup->work, (double)MEMORY_WORK * p->stride);
  return MEMORY_PREDICTIONS;
}

static inline void memory_name(const LongMemory *p, Naming *naming) {
  const int per_channel = naming->channels, rings = RINGS * p->stride, stride = FLOATS(MemoryState);
  const size_t last = p->rings + (size_t)p->rows - 1, each = (size_t)p->stride;
  naming->prefix = "carry/front_end/bank/predictors/2/";
  name_part(naming, "readings", "float32", last, 2, per_channel, rings, p->rows, -1);
  name_part(naming, "cleaned", "float32", last + CLEANED * each, 2, per_channel, rings, p->rows,
            -1);
  name_part(naming, "lasting", "float32", p->rings + LASTING * each, 2, per_channel, rings,
            p->longest, 1);
  name_part(naming, "lags", "float32", p->states, 2, per_channel, stride, p->all_listed, 1);
  name_part(naming, "found", "float32", p->states + MOST_LISTED, 2, per_channel, stride,
            p->all_listed, 1);
  name_part(naming, "differences", "float32", p->states + FIELD_AT(MemoryState, differences), 3, 3,
            MOST_LISTED, per_channel, stride, p->all_listed, 1);
#define NAME(field) NAME_VALUE(MemoryState, p->states, field)
  NAME(zero), NAME(next_row), NAME(filled);
#undef NAME
}

/* Whether every number that becomes an index is in range. */
static inline int memory_is_sound(const LongMemory *p, const float *state, int channels) {
  const MemoryState *s = (const MemoryState *)(state + p->states), *end = s + channels;
  const Search *search = (const Search *)(state + p->search);
  const float longest = (float)p->longest, rows = (float)p->rows;
  int sound = is_whole(search->waiting, 2 * (float)channels) && is_whole(search->filled, rows) &&
              is_whole(search->lags, longest);
  for (; sound && s < end; s++) {
    Partial wrong = {0};
    OVER (i, 0, MOST_LISTED) {
      OWN(wrong) += flag(!((s->lags[i] >= 0) & (s->lags[i] <= longest)));
      OWN(wrong) += flag(!((s->found[i] >= 0) & (s->found[i] <= longest)));
    }
    sound = sum(wrong) == 0 && is_whole(s->next_row, rows - 1) && is_whole(s->filled, rows) &&
            is_whole(s->asked.next_row, rows - 1) && is_whole(s->asked.filled, search->filled);
  }
  return sound;
}

INLINE float *ring_of(const LongMemory *p, const Row *row, int channel, int which) {
  return row->state + p->rings + ((size_t)channel * RINGS + (size_t)which) * (size_t)p->stride;
}

INLINE int next_place(const LongMemory *p, const MemoryState *s) {
  return p->rows - 1 - (int)s->next_row;
}

INLINE void behind(const LongMemory *p, const MemoryState *s, const float *ring, float *found) {
  const int next = next_place(p, s), rows = p->rows;
  int places[MOST_LISTED];
  SIMD
  for (int i = 0; i < MOST_LISTED; i++) {
    const int place = next + (int)s->lags[i];
    places[i] = place >= rows ? place - rows : place;
  }
  for (int i = 0; i < MOST_LISTED; i++) found[i] = ring[places[i]];
}

/* Over the listed lags from `first`: two levels, and the three facts that become features. */
INLINE void regress(const LongMemory *p, const MemoryState *s, const float *mismatch,
                    const float *moved, int first, int end, float noise, float *levels,
                    float *facts) {
  const float *steady = s->differences[1], *latest = s->differences[2];
  const float best = minimum(mismatch + first, end - first);
  const float cooling = 1 / (p->temperature * (noise + best));
  Partial counts = {0}, centres = {0}, spreads = {0}, means[4] = {{0}}, products[6] = {{0}};
  Listed weights;
  OVER (i, first, end) {
    weights[i] = exponential(-least((mismatch[i] - best) * cooling, 40));
    OWN(counts) += weights[i], OWN(centres) += weights[i] * moved[i];
  }
  const float count = sum(counts), centre = sum(centres) / count;
  OVER (i, first, end) OWN(spreads) += weights[i] * fabsf(moved[i] - centre);
  const float tolerance = 1 / (square(p->robustness) * (noise + square(sum(spreads) / count)));
  OVER (i, first, end) {
    const float weight = weights[i] /= 1 + square(moved[i] - centre) * tolerance;
    OWN(means[0]) += weight * moved[i], OWN(means[1]) += weight * steady[i];
    OWN(means[2]) += weight * latest[i], OWN(means[3]) += weight;
  }
  const float share = 1 / sum(means[3]);
  const float m0 = share * sum(means[0]), m1 = share * sum(means[1]), m2 = share * sum(means[2]);
  OVER (i, first, end) {
    const float a = moved[i] - m0, b = steady[i] - m1, c = latest[i] - m2, weight = weights[i];
    OWN(products[0]) += weight * a * a, OWN(products[1]) += weight * a * b;
    OWN(products[2]) += weight * a * c, OWN(products[3]) += weight * b * b;
    OWN(products[4]) += weight * b * c, OWN(products[5]) += weight * c * c;
  }
  const float unit = share / noise, ridge = p->ridge / sqrtf(most(count, 1));
  const float c01 = unit * sum(products[1]), c02 = unit * sum(products[2]);
  const float c11 = 1.001f * unit * sum(products[3]) + ridge, c12 = unit * sum(products[4]);
  const float c22 = 1.001f * unit * sum(products[5]) + ridge;
  const float pull = (c22 * c01 - c12 * c02) * m1 + (c11 * c02 - c12 * c01) * m2;
  levels[0] = m0, levels[1] = m0 - pull / (c11 * c22 - c12 * c12);
  facts[0] = most(count, 1) / 16, facts[1] = best / noise, facts[2] = unit * sum(products[0]);
}

/* Fills each signal's levels, its features, its guess, and whether it is active. */
static inline void memory_predict(const LongMemory *p, const Row *row) {
  const MemoryState *states = STATES(MemoryState, p->states);
  const int own = p->own_listed, all = p->all_listed;
  Listed joint = {0};
  float reading = 0;
  for (int c = 0; c < row->channels; c++) {
    reading += flag(row->per_channel[c].context.taken > 0);
    const float share = 1 / (p->noise_share * row->per_channel[c].context.steady_variance);
    SIMD
    for (int i = own; i < all; i++)
      joint[i] += states[c].lags[i] > 0 ? states[c].differences[0][i] * share : 0;
  }
  for (int c = 0; c < row->channels; c++) {
    const MemoryState *s = states + c;
    Signal *signal = row->per_channel + c;
    float *levels = signal->scored + p->place, facts[8] = {0};
    signal->memory_active = signal->memory_guess = 0;
    fill(signal->memory_features, 0, 6);
    if (!(s->lags[0] > 0 && s->lags[own] > 0)) continue;

    const float noise = p->noise_share * signal->context.steady_variance;
    const float mean = noise / most(reading, 1);
    Listed mismatch, moved;
    behind(p, s, ring_of(p, row, c, READINGS), moved);
    SIMD
    for (int i = 0; i < MOST_LISTED; i++) {
      const float offset = s->differences[1][i];
      const float alone = s->differences[0][i] - p->level_freedom * offset * offset;
      mismatch[i] = s->lags[i] > 0 ? most(i < own ? alone : joint[i] * mean, 0) : FAR;
      moved[i] = moved[i] + s->zero + p->level_freedom * offset;
    }
    regress(p, s, mismatch, moved, 0, own, noise, levels, facts);
    regress(p, s, mismatch, moved, own, all, noise, levels + 2, facts + 3);
    if (!is_finite(levels[0] + levels[1] + levels[2] + levels[3])) continue;
    SIMD
    for (int i = 0; i < 8; i++) facts[i] = logarithm(clip(facts[i], 0.02f, 1e4f)) / 2;
    copy(signal->memory_features, facts, 6);
    signal->memory_active = 1, signal->memory_guess = levels[0];
  }
}

INLINE void memory_write(const LongMemory *p, const Row *row, int c, float raw, float cleaned) {
  MemoryState *s = STATES(MemoryState, p->states) + c;
  ring_of(p, row, c, READINGS)[next_place(p, s)] = known(raw - s->zero);
  ring_of(p, row, c, CLEANED)[next_place(p, s)] = known(cleaned - s->zero);
  s->next_row = s->next_row + 1 < (float)p->rows ? s->next_row + 1 : 0;
  s->filled = least(s->filled + 1, (float)p->rows);
}

static inline void memory_skip(const LongMemory *p, const Row *row) {
  memory_predict(p, row);
  for (int c = 0; c < row->channels; c++)
    memory_write(p, row, c, row->per_channel[c].memory_guess, row->per_channel[c].memory_guess);
}

INLINE void memory_update(const LongMemory *p, const Row *row, int c) {
  MemoryState *s = STATES(MemoryState, p->states) + c;
  const Signal *signal = row->per_channel + c;
  const Reading *reading = &signal->reading;
  const int guessing = signal->memory_active != 0 && signal->sample.slow == 0;
  float raw = guessing ? signal->memory_guess : reading->blend, cleaned = raw;
  if (reading->fresh != 0) {
    raw = reading->value + within(reading->rejected, p->wildest * sqrtf(signal->context.variance));
    cleaned = reading->value + p->cleaning * (reading->blend - reading->value);
  }
  if (reading->fresh != 0 && (s->lags[0] > 0 || s->lags[p->own_listed] > 0)) {
    const float now = cleaned - s->zero, latest = 1 / p->spans[2];
    Listed then;
    behind(p, s, ring_of(p, row, c, CLEANED), then);
    SIMD
    for (int i = 0; i < MOST_LISTED; i++) {
      const float apart = now - then[i];
      s->differences[0][i] += p->rates[i] * (apart * apart - s->differences[0][i]);
      s->differences[1][i] += p->rates[i] * (apart - s->differences[1][i]);
      s->differences[2][i] += latest * (apart - s->differences[2][i]);
    }
  }
  memory_write(p, row, c, raw, cleaned);
  s->zero = known(s->zero - reading->origin_step);
}

/* Moves the `count` newest rows of a signal to its present origin, and lays the cleaned ones out in
 * `past`, newest first. */
static inline void memory_rebase(const LongMemory *p, const Row *row, int c, int count,
                                 float *past) {
  MemoryState *s = STATES(MemoryState, p->states) + c;
  const float zero = s->zero;
  for (int done = 0, place = next_place(p, s) + 1; done < count; place = 0) {
    const int length = fewer(count - done, p->rows - place);
    float *readings = ring_of(p, row, c, READINGS) + place, *to = past + done;
    float *cleaned = ring_of(p, row, c, CLEANED) + place;
    SIMD
    for (int i = 0; i < length; i++) readings[i] += zero, to[i] = cleaned[i] += zero;
    done += length;
  }
  fill(past + count, 0, COLUMNS);
  s->zero = 0;
}

/* Each lag's mismatch over the latest stretch. The series' brief one is added to `brief`. */
static inline void memory_compare(const LongMemory *p, const float *past, int lags, float share,
                                  float *recent, float *brief) {
  for (int first = 0; first < lags; first += SEARCH_VECTORS * VECTOR) {
    Vector squares[SEARCH_VECTORS], offsets[SEARCH_VECTORS], briefs[SEARCH_VECTORS];
    memset(squares, 0, sizeof squares), memset(offsets, 0, sizeof offsets);
    memset(briefs, 0, sizeof briefs);
    for (int k = 0; k < p->compared; k++) {
      const Vector *then = (const Vector *)(past + first + k + 1);
      const int is_brief = k < p->compared / 2;
      UNROLLED
      for (int v = 0; v < SEARCH_VECTORS; v++) {
        const Vector gap = past[k] - then[v], squared = gap * gap;
        squares[v] += p->own[k] * squared;
        offsets[v] += p->own[k] * gap;
        if (is_brief) briefs[v] += p->joint[k] * squared;
      }
    }
    UNROLLED
    for (int v = 0; v < SEARCH_VECTORS; v++) {
      ((Vector *)(recent + first))[v] = squares[v] - p->level_freedom * offsets[v] * offsets[v];
      ((Vector *)(brief + first))[v] += share * briefs[v];
    }
  }
}

/* Lists the lags of least mismatch. `mismatch` is spoilt. */
static inline void memory_list(const LongMemory *p, const Row *row, float *mismatch, int lags,
                               int wanted, float *listed) {
  int places[MOST_LISTED];
  SIMD
  for (int i = 0; i < padded(lags); i++) mismatch[i] = least(mismatch[i], FAR);
  fill(mismatch + lags, INFINITY, COLUMNS);
  float *spare = row->work + p->work + SPARE * p->stride;
  const int found = smallest(mismatch, lags, wanted, spare, places);
  for (int i = 0; i < wanted; i++) listed[i] = i < found ? (float)(places[i] + 1) : 0;
}

/* The three running means that a listed lag would have by now. */
static inline void memory_adopt(const LongMemory *p, const Row *row, int c) {
  MemoryState *s = STATES(MemoryState, p->states) + c;
  float *ring = ring_of(p, row, c, CLEANED);
  const int newest = next_place(p, s) + 1;
  const float *now = ring + newest;
  copy(ring + p->rows, ring, MOST_COMPARED); /* No stretch then has to wrap. */
  copy(s->lags, s->found, MOST_LISTED);
  for (int first = 0; first < p->all_listed; first += VECTOR) {
    const Vector *fading = (const Vector *)(first < p->own_listed ? p->own : p->joint);
    Vector parts[3][VECTOR];
    memset(parts, 0, sizeof parts);
    for (int i = 0; i < VECTOR; i++) {
      const int place = newest + (int)s->lags[first + i];
      const float *then = ring + (place >= p->rows ? place - p->rows : place);
      UNROLLED
      for (int v = 0; v < MOST_COMPARED / VECTOR; v++) {
        const Vector apart = ((const Vector *)now)[v] - ((const Vector *)then)[v];
        parts[0][i] += fading[v] * apart * apart, parts[1][i] += fading[v] * apart;
        parts[2][i] += ((const Vector *)p->latest)[v] * apart;
      }
    }
    for (int n = 0; n < 3; n++) *(Vector *)(s->differences[n] + first) = totals(parts[n]);
  }
}

INLINE int reach(const LongMemory *p, float filled) {
  return fewer(more((int)filled - p->compared, 0), p->longest);
}

/* Compares one signal's stretch, as it ended when the search began, with all its earlier ones. */
static inline void memory_search(const LongMemory *p, const Row *row, int c) {
  MemoryState *s = STATES(MemoryState, p->states) + c;
  Search *search = STATES(Search, p->search);
  float *spare = row->work + p->work, *recent = (float *)(search + 1) + p->stride;
  float *lasting = ring_of(p, row, c, LASTING);
  const int since = ((int)s->next_row - (int)s->asked.next_row + p->rows) % p->rows;
  const int kept = fewer((int)search->filled + since, p->rows);
  const int all_lags = fewer(reach(p, search->filled), more(kept - since - p->compared, 0));
  const int lags = s->asked.restarted != 0 ? 0 : fewer(reach(p, s->asked.filled), all_lags);
  const int settled = (int)s->asked.filled - p->compared - 2 * p->patch;
  const float variance = s->asked.variance, rate = 1 / p->lasting_patches;
  memory_rebase(p, row, c, kept, spare);
  memory_compare(p, spare + since, all_lags, 1 / s->asked.steady_variance, recent,
                 (float *)(search + 1));
  SIMD
  for (int i = 0; i < lags; i++) {
    const float averaged = lasting[i] + (recent[i] - lasting[i]) * rate;
    lasting[i] = (i >= settled) | (lasting[i] == 0) ? 2 * recent[i] + variance : averaged;
  }
  search->lags = (float)lags;
}

/* Makes the two lists of the signal last compared. */
static inline void memory_choose(const LongMemory *p, const Row *row, int c) {
  MemoryState *s = STATES(MemoryState, p->states) + c;
  Search *search = STATES(Search, p->search);
  const int lags = s->asked.restarted != 0 ? 0 : (int)search->lags;
  float *spare = row->work + p->work;
  copy(spare, ring_of(p, row, c, LASTING), (size_t)padded(lags));
  memory_list(p, row, (float *)(search + 1) + p->stride, lags, p->listed[0], s->found);
  memory_list(p, row, spare, lags, p->listed[1], s->found + p->listed[0]);
}

/* Goes on with the search until only `left` halves wait. After the last comes the series' list. */
static inline void memory_catch_up(const LongMemory *p, const Row *row, int left) {
  MemoryState *states = STATES(MemoryState, p->states);
  Search *search = STATES(Search, p->search);
  Listed joint;
  if (search->waiting <= (float)left) return;
  while (search->waiting > (float)left) {
    const int half = (int)--search->waiting;
    (half % 2 ? memory_search : memory_choose)(p, row, half / 2);
  }
  if (left) return;
  memory_list(p, row, (float *)(search + 1), reach(p, search->filled), p->listed[2], joint);
  for (int c = 0; c < row->channels; c++)
    if (states[c].asked.restarted == 0)
      copy(states[c].found + p->own_listed, joint, (size_t)p->listed[2]);
}

/* JAX searches all at once, at phase zero. This takes some of the per_channel in each row of the
 * delay.
 */
static inline void memory_refresh(const LongMemory *p, const Row *row, int phase) {
  MemoryState *states = STATES(MemoryState, p->states);
  Search *search = STATES(Search, p->search);
  if (phase == 0) {
    search->waiting = 2 * (float)row->channels, search->filled = 0;
    for (int c = 0; c < row->channels; c++) {
      const Context *x = &row->per_channel[c].context;
      const float filled = x->taken > 0 ? states[c].filled : 0;
      const Question asked = {states[c].next_row, filled, x->variance, x->steady_variance, 0};
      states[c].asked = asked, search->filled = most(search->filled, asked.filled);
    }
    fill((float *)(search + 1), 0, (size_t)search->filled + COLUMNS);
  }
  if (phase <= p->delay)
    memory_catch_up(p, row, 2 * row->channels * more(p->delay - 1 - phase, 0) / p->delay);
  for (int c = 0; c < row->channels && phase == p->delay; c++) memory_adopt(p, row, c);
}

INLINE void memory_restart(const LongMemory *p, const Row *row, int c) {
  MemoryState *s = STATES(MemoryState, p->states) + c;
  fill(ring_of(p, row, c, LASTING), 0, (size_t)s->filled);
  fill(s->lags, 0, MOST_LISTED), fill(s->found, 0, MOST_LISTED);
  s->filled = 0, s->asked.restarted = 1;
}

#endif
