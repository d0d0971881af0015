/* See spectrum.py. */

#define BANDS 8
#define DIFFERENCES 8
#define SPECTRUM_FEATURES (2 * BANDS + DIFFERENCES / 2 + 1)
#define BAND_QUALITY 1.5f
#define SPECTRUM_SPAN 400.f
#define SPECTRUM_GROWTH 6.f
static const float BAND_PERIODS[] = {2.6f, 3.7f, 5.5f, 8.5f, 14, 24, 45, 100};

typedef struct {
  float turn[BANDS], decay[BANDS], gain[BANDS], whitening[BANDS];
} BandDesign;

typedef struct {
  float level, differences[DIFFERENCES], difference_sizes[DIFFERENCES];
  float first[2][BANDS], second[2][BANDS], sizes[BANDS], powers[BANDS];
} Spectrum;

static void design_bands(BandDesign *d) {
#if !WHOLE && defined(__GNUC__)
#pragma GCC unroll 8 /* The compiler then works it all out, and links no sines. */
#endif
  for (int k = 0; k < BANDS; k++) {
    const float angle = 2 * PI / BAND_PERIODS[k];
    const float radius = expf(-sinf(angle / 2) / BAND_QUALITY);
    d->turn[k] = 2 * radius * cosf(angle), d->decay[k] = radius * radius;
    d->gain[k] = (1 - d->decay[k]) / 2, d->whitening[k] = sqrtf(2 / (1 - radius));
  }
}

static void spectrum_update(Spectrum *s, const BandDesign *d, float level, float scale,
                            float count) {
  float now[DIFFERENCES];
  now[0] = level - s->level;
  const float rise = now[0] + s->differences[0];
  for (int k = 1; k < DIFFERENCES; k++) now[k] = (now[k - 1] - s->differences[k - 1]) / 2;
  SIMD
  for (int k = 0; k < DIFFERENCES; k++) {
    const float size =
        lesser(fabsf(now[k]) / scale, SPECTRUM_GROWTH * (1 + s->difference_sizes[k]));
    s->difference_sizes[k] = averaged(s->difference_sizes[k], size, count, SPECTRUM_SPAN);
    s->differences[k] = now[k];
  }
  SIMD
  for (int k = 0; k < BANDS; k++) {
    const float once =
        d->gain[k] * rise + d->turn[k] * s->first[0][k] - d->decay[k] * s->first[1][k];
    const float twice = d->gain[k] * (once - s->first[1][k]) + d->turn[k] * s->second[0][k] -
                        d->decay[k] * s->second[1][k];
    const float size =
        lesser(fabsf(twice) * d->whitening[k] / scale, SPECTRUM_GROWTH * (1 + s->sizes[k]));
    s->first[1][k] = s->first[0][k], s->first[0][k] = once;
    s->second[1][k] = s->second[0][k], s->second[0][k] = twice;
    s->sizes[k] = averaged(s->sizes[k], size, count, SPECTRUM_SPAN);
    s->powers[k] = averaged(s->powers[k], size * size, count, SPECTRUM_SPAN);
  }
}

static void spectrum_features(const Spectrum *s, float *features) {
  SIMD
  for (int k = 0; k < BANDS; k++) {
    const float size = s->sizes[k] + 0.01f;
    features[k] = logarithm(size);
    features[BANDS + k] = squashed(5 * logarithm((s->powers[k] + 1.6e-4f) / (1.6f * size * size)));
  }
  for (int k = 0; k <= DIFFERENCES / 2; k++)
    features[2 * BANDS + k] = 1.5f * logarithm(s->difference_sizes[k ? 2 * k - 1 : 0] + 1e-3f) + 1;
}
