/* See steadiness.py. */

#define RESTING_PULL 0.1f
#define LEAST_PULL 0.002f
#define WIDEST_GAP 5.f
#define CLEAR_RATE 6.f

static void steady_step(float *level, Readout *r, const Observation *o, float steadiness) {
  const float share = steadiness * (1 + steadiness * steadiness) / 2;
  const float clear =
      squared(squared(within(r->rate / (CLEAR_RATE * share * r->rate_reach + 1e-20f), 1e3f)));
  const float moving = clear / (1 + clear);
  float gap = r->level - *level - moving * r->rate * lesser(o->dt, LONGEST_CARRY);
  const float strain = squared(squared(within(gap / (WIDEST_GAP * share * r->noise), 1e3f)));
  const float pull = LEAST_PULL + RESTING_PULL * squared(1 / steadiness - 1) + moving;
  gap *= exponential(-o->dt * pull - strain * (1 - o->standing));
  r->level -= gap, r->reach = sqrtf(squared(r->reach) + gap * gap);
  *level = r->level - o->origin_step;
}
