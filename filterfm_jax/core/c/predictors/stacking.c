/* See predictors/stacking.py. */

#define STACKING_SPAN 2048.f
#define STACKING_PHASE 6
#define STACKING_RIDGE 40.f
#define FURTHEST_STACKED 12.f

/* `estimates` are those of every other predictor but the trend filters. */
static float stacking_step(float *state, const float *estimates, int count, const Context *c,
                           const Reading *r, int phase, float *work) {
  const int size = count + 1;
  const Fit fit = fit_at(&state, size, 1);
  for (int k = 0; k <= size; k++) {
    const float level = k < count ? estimates[k] : k == count ? c->trend : r->value;
    work[k] = within((level - r->blend) / c->scale, FURTHEST_STACKED);
  }
  const float level = r->blend + c->scale * fit_predict(&fit, 0, work);
  add_row(fit.moments, size, size + 1, work, (float)r->trusted);
  if (phase == STACKING_PHASE)
    fill(work, STACKING_RIDGE, size), fit_solve(&fit, STACKING_SPAN, work);
  return level;
}
