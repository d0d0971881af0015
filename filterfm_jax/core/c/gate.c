/* See gate.py. */

#define WILD 5.5f
#define EARLY_SLACK 6.f
#define FAST_SCALE_SPAN 6.f
#define SCALE_SPAN 48.f
#define SLOW_SCALE_SPAN 400.f
#define FAST_SCALE_SHARE 0.7f
#define SCALE_FALL 6.f
#define LEAST_SCALE 3e-3f
#define SHIFT_AGREEMENT 0.6f
#define LONGEST_WILD_RUN 3.f
#define WILD_RUN_GROWTH 4.f
#define RANGE_MARGIN 0.5f
#define NOISE_MARGIN 3.f
#define ECHO_SPAN 100.f
#define FALSE_START_READINGS 12.f
#define FALSE_START_RUN 3.f
#define FALSE_START_RATIO 8.f
#define WIDEST_SCALE 1e6f

typedef struct {
  float count, fast, usual, slow, wild_run, calm_run, low, high, last_miss, echo;
} Gate;

typedef struct {
  int wild, shift, trusted;
  float miss, limit;
} Verdict;

static void gate_restart(Gate *g, const Sample *x) {
  memset(g, 0, sizeof *g);
  g->fast = g->usual = g->slow = 1 / squared(greater(x->equal_readings, 1));
}

static float gate_scale(const Gate *g, const Sample *x) {
  return x->awake ? greater(g->usual, LEAST_SCALE * x->usual_change) : 1;
}

static float gate_margin(const Gate *g, float scale) {
  return RANGE_MARGIN * (g->high - g->low) + NOISE_MARGIN * scale;
}

static Verdict gate_judge(Gate *g, const Sample *x, float blend, float growth) {
  Verdict v;
  const float size = greater(gate_scale(g, x), FAST_SCALE_SHARE * g->fast);
  v.limit = WILD * (1 + EARLY_SLACK / (g->count + 1)) * size * growth;
  v.miss = x->fresh ? x->step - blend : 0;
  v.wild = fabsf(v.miss) > v.limit;
  if (x->fresh) g->wild_run = v.wild ? lesser(!x->leap * g->wild_run + 1, MOST_COUNTED) : 0;
  const int agrees = g->wild_run > 1 && fabsf(x->change) < SHIFT_AGREEMENT * fabsf(v.miss);
  v.shift = v.wild && (agrees || g->wild_run >= LONGEST_WILD_RUN);
  v.trusted = x->fresh && (!v.wild || v.shift);
  if (!x->fresh) return v;

  const float most = v.limit * (g->wild_run >= LONGEST_WILD_RUN ? WILD_RUN_GROWTH : 1);
  const float seen = lesser(fabsf(v.shift ? x->change : v.miss), most) / growth;
  const float count = g->count = lesser(g->count + 1, MOST_COUNTED);
  g->fast = averaged(g->fast, seen, count, FAST_SCALE_SPAN);
  g->usual = lesser(averaged(g->usual, seen, count, SCALE_SPAN), SCALE_FALL * g->fast);
  g->slow = averaged(g->slow, seen, count, SLOW_SCALE_SPAN);
  const float miss = within(v.miss / (gate_scale(g, x) * growth), 2);
  g->echo = averaged(g->echo, miss * g->last_miss, count + 4, ECHO_SPAN), g->last_miss = miss;
  if (x->change != 0)
    g->calm_run = FALSE_START_RATIO * fabsf(x->change) < g->usual ? g->calm_run + 1 : 0;
  if (v.trusted) g->low = lesser(g->low, x->step), g->high = greater(g->high, x->step);
  return v;
}

static int gate_is_lost(const Gate *g, const Sample *x, const Verdict *v) {
  const float scale = gate_scale(g, x);
  const int false_start = g->count <= FALSE_START_READINGS && g->calm_run >= FALSE_START_RUN;
  return v->trusted && (false_start || fabsf(x->step) >= LARGEST_STEP || scale > WIDEST_SCALE ||
                        scale < 1 / WIDEST_SCALE);
}
