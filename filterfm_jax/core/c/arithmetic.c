/* Arithmetic that compilers can vectorise, which libm's is not. */

#ifdef FFM_OPENMP_SIMD
#define PRAGMA(text) _Pragma(#text)
#define SIMD PRAGMA(omp simd)
#define UNROLLED PRAGMA(GCC unroll 32)
#define SIMD_REDUCING(...) PRAGMA(omp simd reduction(__VA_ARGS__))
#else
#define SIMD
#define UNROLLED
#define SIMD_REDUCING(...)
#endif

#define FLOATS(type) (sizeof(type) / sizeof(float))
#define PI 3.14159265f
#define LARGEST 4e37f

static inline float lesser(float a, float b) { return a < b ? a : b; }
static inline float greater(float a, float b) { return a > b ? a : b; }
static inline float clipped(float x, float low, float high) {
  return lesser(greater(x, low), high);
}
static inline float within(float x, float limit) { return clipped(x, -limit, limit); }
static inline float squared(float x) { return x * x; }
static inline float sign_of(float x) { return (float)(x > 0) - (float)(x < 0); }
static inline int is_finite(float x) { return fabsf(x) <= FLT_MAX; }
static inline float known(float x) { return is_finite(x) ? x : 0; }
static inline int fewer(int a, int b) { return a < b ? a : b; }

static inline float averaged(float mean, float x, float count, float span) {
  return mean + (x - mean) / clipped(count, 1, span);
}

static inline float exponential(float x) {
  x = clipped(x, -87, 87);
  const int32_t power = (int32_t)(x * 1.44269504f + 127.5f), bits = power << 23;
  const float whole = (float)(power - 127), r = x - whole * 0.693359375f + whole * 2.12194440e-4f;
  float scale;
  memcpy(&scale, &bits, sizeof scale);
  const float tail = 1.f / 6 + r * (1.f / 24 + r * (1.f / 120 + r * (1.f / 720)));
  return scale * (1 + r * (1 + r * (0.5f + r * tail)));
}

/* Of a positive number, by the series for the inverse hyperbolic tangent. */
static inline float logarithm(float x) {
  uint32_t bits; /* Unsigned, so that the NaN of a damaged state cannot overflow it. */
  memcpy(&bits, &x, sizeof bits);
  const int32_t power = (int32_t)(bits + 0x004afb0d) / (1 << 23) - 127;
  bits -= (uint32_t)power << 23; /* The rest is 0.71 to 1.41. */
  memcpy(&x, &bits, sizeof x);
  const float s = (x - 1) / (x + 1), t = s * s;
  return 0.693147181f * (float)power + s * (2 + t * (2.f / 3 + t * (2.f / 5 + t * (2.f / 7))));
}

static inline float sigmoid(float x) { return 1 / (1 + exponential(-x)); }
static inline float squashed(float x) { return copysignf(lesser(logarithm(1 + fabsf(x)), 10), x); }

static float difference(float high, float low, float other_high, float other_low, int wraps) {
  const float step = within((high - other_high) + (low - other_low), LARGEST);
  return wraps ? step - 2 * PI * rintf(step / (2 * PI)) : step;
}

static inline float dot(const float *a, const float *b, int count) {
  float sum = 0;
  SIMD_REDUCING(+ : sum)
  for (int i = 0; i < count; i++) sum += a[i] * b[i];
  return sum;
}

static inline float total(const float *x, int count) {
  float sum = 0;
  SIMD_REDUCING(+ : sum)
  for (int i = 0; i < count; i++) sum += x[i];
  return sum;
}

static inline float least_of(const float *x, int count) {
  float least = x[0];
  SIMD_REDUCING(min : least)
  for (int i = 0; i < count; i++) least = x[i] < least ? x[i] : least;
  return least;
}

static inline float most_of(const float *x, int count) {
  float most = x[0];
  SIMD_REDUCING(max : most)
  for (int i = 0; i < count; i++) most = x[i] > most ? x[i] : most;
  return most;
}

static inline void add_scaled(float *to, const float *x, float factor, int count) {
  SIMD
  for (int i = 0; i < count; i++) to[i] += factor * x[i];
}

static inline void fill(float *x, float value, int count) {
  for (int i = 0; i < count; i++) x[i] = value;
}

/* Hands out the next floats of an area. */
static inline float *take(float **next, size_t count) { return (*next += count) - count; }
