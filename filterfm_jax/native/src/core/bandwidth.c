/* The caller's bandwidth. See postfilter/bandwidth.py. */
#ifndef FFM_BANDWIDTH_C
#define FFM_BANDWIDTH_C

#include "postfilter.c"

typedef struct {
  float bandwidth, real, imaginary, lag, noise, count;
} LowPass;

typedef struct {
  float ripple, span;
} Bandwidth;

static inline void bandwidth_set_up(Bandwidth *p, Setup *setup) {
  p->ripple = read_number(setup, "RIPPLE"), p->span = 4 * read_number(setup, "ROUGHNESS_SPAN");
}

static inline void bandwidth_step(const Bandwidth *p, LowPass *s, Refined *out, float motion,
                                  float residual, const Heard *row, float period) {
  const float pace = clip(4.44288294f * s->bandwidth * period, 1e-9f, 1e3f),
              x = least(pace * row->dt, 1e4f);
  const float cosine = expf(-x) * cosf(x), sine = expf(-x) * sinf(x), cube = x * x * x / 12;
  const float fed[2] = {x < 0.05f ? 1 - x / 2 + cube : (1 - cosine + sine) / (2 * x),
                        x < 0.05f ? x / 2 - x * x / 3 + cube : (1 - cosine - sine) / (2 * x)};
  const float real = bounded(s->real * cosine - s->imaginary * sine + motion * fed[0]);
  s->imaginary = bounded(s->real * sine + s->imaginary * cosine + motion * fed[1]), s->real = real;
  s->count = least(s->count + row->fresh, p->span);
  const float behind = real + s->imaginary, gain = row->fresh / most(s->count, 1);
  s->lag = averaged_size(s->lag, behind, gain),
  s->noise = averaged_size(s->noise, residual + behind, gain);
  const float ripple = p->ripple * s->lag;
  out->level -= behind, out->rate = 2 * pace * s->imaginary;
  out->acceleration = bounded(2 * pace * pace * (real - s->imaginary));
  out->rate_reach =
      bounded(pace * (4 * ripple + out->below + out->above) / 2) + fabsf(out->acceleration) / pace;
  out->below += ripple + most(-2 * s->imaginary, 0),
      out->above += ripple + most(2 * s->imaginary, 0);
  out->noise = most(out->noise, s->noise);
}

#endif
