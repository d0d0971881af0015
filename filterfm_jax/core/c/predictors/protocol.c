/* See predictors/protocol.py. */

#define PATCH 16

/* What is known of a channel before the row's readings. */
typedef struct {
  float trend, scale, count, usual_change, mean, variance, baseline;
} Context;

typedef struct {
  int fresh, trusted;
  float value, raw, blend, innovation, relative_noise, origin_step;
} Reading;
