/* See bandwidth.py. */

#define RIPPLE 0.15f
#define RIPPLE_SPAN 192.f

typedef struct {
  float level, real, imaginary, lag, noise, readings;
} LowPass;

static void low_pass_step(LowPass *s, Readout *r, const Observation *o, float bandwidth) {
  const float pace = clipped(1.41421356f * PI * bandwidth * o->stride, 1e-9f, 1e3f);
  const float x = lesser(pace * o->dt, 1e4f), motion = r->level - s->level, cube = x * x * x / 12;
  const float cosine = exponential(-x) * cosf(x), sine = exponential(-x) * sinf(x);
  const int slow = x < 0.05f;
  const float real = s->real * cosine - s->imaginary * sine +
                     motion * (slow ? 1 - x / 2 + cube : (1 - cosine + sine) / (2 * x));
  const float imaginary =
      s->real * sine + s->imaginary * cosine +
      motion * (slow ? x / 2 - x * x / 3 + cube : (1 - cosine - sine) / (2 * x));
  const float behind = real + imaginary;
  s->level = r->level - o->origin_step, s->real = real, s->imaginary = imaginary;
  r->level -= behind;
  if (o->fresh > 0) {
    s->readings = lesser(s->readings + 1, RIPPLE_SPAN);
    s->lag = averaged(s->lag, behind * behind, s->readings, RIPPLE_SPAN);
    s->noise = averaged(s->noise, squared(o->reading - r->level), s->readings, RIPPLE_SPAN);
  }
  const float ripple = RIPPLE * sqrtf(s->lag);
  r->rate = 2 * pace * imaginary, r->acceleration = 2 * pace * pace * (real - imaginary);
  r->rate_reach = pace * (2 * ripple + r->reach) + fabsf(r->acceleration) / pace;
  r->reach += ripple + 2 * fabsf(imaginary), r->noise = greater(r->noise, sqrtf(s->noise));
}
