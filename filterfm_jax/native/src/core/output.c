/* Mixes the candidates by the heads' outputs, and goes back to the readings' units. See the Decoder
 * in network/streaming/modules.py, and output.py beside it. */
#ifndef FFM_OUTPUT_C
#define FFM_OUTPUT_C

#include "modules.c"

typedef struct {
  float signed_gain, rate_signed_gain, acceleration_signed_gain, free_gain, rate_free_gain;
  float belief_gain, decisiveness, edge_odds[2], band_deviations;
} Heads;

/* The heads' outputs, as offsets from the blend in the tokens' scales. */
typedef struct {
  float posterior[3], prior[3], rate, acceleration, belief, noise, prior_noise;
} Readout;

/* Levels are offsets from the origin, and times are in periods. */
typedef struct {
  float posterior[3], prior, prior_width, rate, acceleration, noise, surprise, rejected;
  float rate_reach, noise_time;
} Output;

static inline void heads_set_up(Heads *p, Setup *setup) {
  p->signed_gain = read_number(setup, "SIGNED_GAIN");
  p->rate_signed_gain = read_number(setup, "RATE_SIGNED_GAIN");
  p->acceleration_signed_gain = read_number(setup, "ACCELERATION_SIGNED_GAIN");
  p->free_gain = read_number(setup, "FREE_GAIN");
  p->rate_free_gain = read_number(setup, "RATE_FREE_GAIN");
  p->belief_gain = read_number(setup, "BELIEF_GAIN");
  p->decisiveness = read_number(setup, "DECISIVENESS");
  read_some(setup, "EDGE_ODDS", p->edge_odds, 2, 2);
  p->band_deviations = read_number(setup, "BAND_DEVIATIONS");
}

/* Both arrays can be read as far as `capacity`. */
INLINE float mixture(const float *logits, const float *candidates, int count, int capacity) {
  Partial total = {0};
  float weights[MOST_CANDIDATES];
  OVER (i, 0, capacity)
    weights[i] = exponential(within(logits[i], 30)) / (1 + square(candidates[i]) / 4);
  OVER (i, 0, capacity) OWN(total) += weights[i] = i < count ? weights[i] : 0;
  return dot(weights, candidates, capacity) / sum(total);
}

/* Takes the prior from `plan`, and leaves the next row's there. */
INLINE Readout read_out(const Heads *p, const Tokeniser *sizes, const Network *network,
                        const Token *token, const float *outputs, Plan *plan) {
  const float *rate_mix = outputs + sizes->candidates, *signs = rate_mix + sizes->rates;
  const float *rate_signs = signs + sizes->basis, *scalars = rate_signs + sizes->rate_basis;
  const float *acceleration_mix = outputs + network->outputs, *planned = plan->values;
  const float *acceleration_signs = acceleration_mix + sizes->accelerations;
  const float free_level = scalars[0] + p->signed_gain * dot(signs, token->basis, MOST_BASIS);
  const float free_rate =
      scalars[3] + p->rate_signed_gain * dot(rate_signs, token->rate_basis, BLOCK);
  const float pushed = dot(acceleration_signs, token->rate_basis, BLOCK);
  float scales[8] = {scalars[1], scalars[2], planned[1], planned[2], scalars[4], planned[3], 0, 0};
  SIMD
  for (int i = 0; i < 8; i++) {
    const float x = scales[i], small = exponential(-fabsf(x));
    const float softplus = most(x, 0) + (small < 1e-3f ? small : logarithm(1 + small));
    scales[i] = i < 4 ? softplus : exponential(clip(x, -12, 4));
  }

  Readout r;
  r.posterior[1] = mixture(outputs, token->candidates, sizes->candidates, MOST_CANDIDATES) +
                   p->free_gain * free_level;
  r.prior[1] = mixture(planned + PRIOR_SCALARS, token->prior_candidates,
                       network->plan - PRIOR_SCALARS, MOST_SCORED) +
               p->free_gain * planned[0];
  r.posterior[0] = r.posterior[1] - scales[0], r.posterior[2] = r.posterior[1] + scales[1];
  r.prior[0] = r.prior[1] - scales[2], r.prior[2] = r.prior[1] + scales[3];
  r.noise = scales[4], r.prior_noise = scales[5];
  r.rate = mixture(rate_mix, token->rates, sizes->rates, BLOCK) +
           p->rate_free_gain * token->pace * free_rate;
  r.acceleration = mixture(acceleration_mix, token->accelerations, sizes->accelerations, BLOCK) +
                   p->acceleration_signed_gain * token->pace * pushed;
  r.belief = p->belief_gain * acceleration_signs[sizes->rate_basis] - 1;
  copy(plan->values, scalars + HEAD_SCALARS, MOST_PLAN);
  return r;
}

INLINE Output in_reading_units(const Heads *p, const Token *token, const Readout *r) {
  const Anchors *a = &token->anchors;
  const float unit = a->unit, hint = unit == 0 ? token->cues.hint : 0, scale = token->scale;
  const float prior = token->prior_scale * r->prior[1];
  const float width = token->prior_scale * (r->prior[2] - r->prior[0]);
  const float prior_noise = sqrtf(a->variance_before) * r->prior_noise;
  const float deviation = sqrtf(square(width / (2 * p->band_deviations)) + square(prior_noise));
  const float noise = unit * (sqrtf(a->variance_after) * r->noise), jump = unit * a->jump;
  const float belief = a->random_jumps != 0 ? least(r->belief, 0) : r->belief;
  Output out;
  for (int i = 0; i < 3; i++) {
    const float side = (float)(i - 1), band = p->band_deviations * side;
    out.posterior[i] = unit * (a->blend + a->shift + scale * r->posterior[i]) + band * hint;
    if (jump == 0) continue;
    const float odds = belief + (i == 1 ? 0 : p->edge_odds[side * jump > 0]);
    const float share = clip(p->decisiveness * odds, 0, 1);
    out.posterior[i] += share * (unit * a->blend + jump + band * noise - out.posterior[i]);
  }
  const float first = unit == 0 ? a->jump : 0;
  out.posterior[0] = least(out.posterior[0], out.posterior[1]) + least(first, 0);
  out.posterior[2] = most(out.posterior[2], out.posterior[1]) + most(first, 0);
  out.prior = unit * (a->blend + prior), out.prior_width = unit * width;
  out.rate = unit * (a->rate + scale * r->rate / token->sample.pace);
  out.acceleration =
      unit * (a->acceleration + scale * r->acceleration / square(token->sample.pace));
  out.noise = noise + hint;
  out.surprise = unit > 0 ? (a->innovation - prior) / deviation : 0;
  out.rejected = a->jump == 0 ? 0 : unit > 0 ? clip(1 - p->decisiveness * belief, 0, 1) : 1;
  return out;
}

#endif
