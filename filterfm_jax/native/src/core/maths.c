/* Elementary functions, written without calls or branches so that loops over them vectorise. */
#ifndef FFM_MATHS_C
#define FFM_MATHS_C

#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* With -fopenmp-simd, this tells a compiler that a loop's turns are independent. */
#ifdef FFM_OPENMP_SIMD
#define SIMD _Pragma("omp simd")
#else
#define SIMD
#endif

#ifndef FFM_VECTOR_BYTES
#if defined(__AVX512F__)
#define FFM_VECTOR_BYTES 64
#elif defined(__AVX__)
#define FFM_VECTOR_BYTES 32
#else
#define FFM_VECTOR_BYTES 16
#endif
#endif

#ifdef __GNUC__
typedef float Vector __attribute__((vector_size(FFM_VECTOR_BYTES), aligned(4), may_alias));
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 8")
#else
typedef float Vector;
#define INLINE static inline
#define UNROLLED
#endif

/* Arrays are padded to whole blocks, which every vector's length divides. */
enum { BLOCK = 16, VECTOR = sizeof(Vector) / sizeof(float) };

/* A loop over whole blocks. In it, OWN picks this turn's part of a Partial sum or minimum. */
#define OVER(i, first, end)                                     \
  for (int block = (first); block < (end); block += BLOCK) SIMD \
  for (int turn = 0; turn < BLOCK; turn++)                      \
    for (int i = block + turn, once = 1; once; once = 0)
#define OWN(partial) (partial)[turn]
typedef float Partial[BLOCK];

#define FLOATS(type) (sizeof(type) / sizeof(float))

INLINE int padded(int count) { return (count + BLOCK - 1) / BLOCK * BLOCK; }
INLINE int fewer(int a, int b) { return a < b ? a : b; }
INLINE int more(int a, int b) { return a > b ? a : b; }
INLINE float least(float a, float b) { return a < b ? a : b; }
INLINE float most(float a, float b) { return a > b ? a : b; }
INLINE float clip(float x, float low, float high) { return least(most(x, low), high); }
INLINE float within(float x, float limit) { return clip(x, -limit, limit); }
INLINE float square(float x) { return x * x; }
INLINE float flag(int condition) { return condition ? 1.0f : 0.0f; }
INLINE float sign(float x) { return flag(x > 0) - flag(x < 0); }
INLINE int is_finite(float x) { return fabsf(x) < INFINITY; }
INLINE float known(float x) { return is_finite(x) ? x : 0; }
INLINE int is_whole(float x, float high) { return (x >= 0) & (x <= high) & (x == rintf(x)); }

/* Sums of up to eight such numbers stay finite. */
INLINE float bounded(float x) { return within(x, 4e37f); }

INLINE float wrapped(float x, float wraps) {
  return wraps != 0 ? x - 6.28318531f * rintf(x / 6.28318531f) : x;
}

/* The difference of two numbers that each come in two halves. */
INLINE float apart(float a, float a_residue, float b, float b_residue, float wraps) {
  return wrapped(bounded((a - b) + (a_residue - b_residue)), wraps);
}

/* From zero at `start` to one at `end`. */
INLINE float ramp(float x, float start, float end) {
  return clip((x - start) / (end - start), 0, 1);
}

/* Of two sizes, up to a million. */
INLINE float ratio(float a, float b) { return b > 1e-6f * a ? a / b : 1e6f * flag(a > 0); }

/* A running root mean square that squares nothing large or small. */
INLINE float averaged_size(float size, float x, float gain) {
  const float unit = most(size, fabsf(x));
  return unit > 0 ? unit * sqrtf((1 - gain) * square(size / unit) + gain * square(x / unit)) : 0;
}

/* One for two equal numbers, and minus one for opposite ones. */
INLINE float likeness(float a, float b) {
  const float size = most(fabsf(a), fabsf(b));
  return size > 0 ? 2 * (a / size) * (b / size) / (square(a / size) + square(b / size)) : 0;
}

INLINE void fill(float *to, float value, size_t count) {
  for (size_t i = 0; i < count; i++) to[i] = value;
}

INLINE void copy(float *to, const float *from, size_t count) {
  memcpy(to, from, count * sizeof(float));
}

/* The Taylor series of 2^fraction, good to two float32 roundings. */
INLINE float exponential(float x) {
  const float bounded = clip(x, -87, 88), shifted = bounded * 1.44269504f + 127.5f;
  const int32_t exponent = (int32_t)shifted;
  const float whole = (float)(exponent - 127);
  const float r = (bounded - whole * 0.693359375f) + whole * 2.12194440e-4f;
  const uint32_t bits = (uint32_t)exponent << 23;
  const float tail = 1.f / 6 + r * (1.f / 24 + r * (1.f / 120 + r * (1.f / 720)));
  float scale;
  memcpy(&scale, &bits, sizeof scale);
  return scale * (1 + r * (1 + r * (0.5f + r * tail)));
}

/* For positive x: the series of 2 atanh, on a mantissa between root a half and root two. */
INLINE float logarithm(float x) {
  uint32_t bits;
  float mantissa;
  memcpy(&bits, &x, sizeof bits);
  bits += 0x3f800000u - 0x3f3504f3u;
  const float exponent = (float)((int32_t)(bits >> 23) - 127);
  bits = (bits & 0x007fffffu) + 0x3f3504f3u;
  memcpy(&mantissa, &bits, sizeof mantissa);
  const float s = (mantissa - 1) / (mantissa + 1), z = s * s;
  return exponent * 0.693147181f + s * (2 + z * (2.f / 3 + z * (2.f / 5 + z * (2.f / 7))));
}

INLINE float sigmoid(float x) { return 1 / (1 + exponential(-x)); }
INLINE float hyperbolic_tangent(float x) { return 2 * sigmoid(2 * x) - 1; }

INLINE float sum(const Partial parts) {
#ifdef __GNUC__
  typedef float Four __attribute__((vector_size(16)));
  Four quarters[4];
  memcpy(quarters, parts, sizeof quarters);
  const Four four = (quarters[0] + quarters[1]) + (quarters[2] + quarters[3]);
#else
  float four[4];
  for (int i = 0; i < 4; i++) four[i] = (parts[i] + parts[i + 4]) + (parts[i + 8] + parts[i + 12]);
#endif
  return (four[0] + four[2]) + (four[1] + four[3]);
}

/* The least of the first `count` values. Whole blocks are read. */
INLINE float minimum(const float *values, int count) {
  Partial parts;
  float four[4];
  fill(parts, INFINITY, BLOCK);
  OVER (i, 0, count) OWN(parts) = least(OWN(parts), i < count ? values[i] : INFINITY);
  SIMD
  for (int i = 0; i < 4; i++)
    four[i] = least(least(parts[i], parts[i + 4]), least(parts[i + 8], parts[i + 12]));
  return least(least(four[0], four[2]), least(four[1], four[3]));
}

/* `count` is padded. */
INLINE float dot(const float *a, const float *b, int count) {
  Partial total = {0};
  OVER (i, 0, count) OWN(total) += a[i] * b[i];
  return sum(total);
}

#if defined(__GNUC__) && (defined(__clang__) || __GNUC__ >= 12)
#define EVERY_SECOND_4(n) n, n + 2, n + 4, n + 6
#define EVERY_SECOND_8(n) EVERY_SECOND_4(n), EVERY_SECOND_4(n + 8)
#if FFM_VECTOR_BYTES == 64
#define EVERY_SECOND(n) EVERY_SECOND_8(n), EVERY_SECOND_8(n + 16)
#elif FFM_VECTOR_BYTES == 32
#define EVERY_SECOND EVERY_SECOND_8
#else
#define EVERY_SECOND EVERY_SECOND_4
#endif
#endif

/* The sum of each of VECTOR vectors, which it spoils. Taken together they need far fewer steps. */
INLINE Vector totals(Vector *parts) {
#ifdef EVERY_SECOND
  UNROLLED
  for (int count = VECTOR / 2; count > 0; count /= 2) {
    UNROLLED
    for (int i = 0; i < count; i++)
      parts[i] = __builtin_shufflevector(parts[2 * i], parts[2 * i + 1], EVERY_SECOND(0)) +
                 __builtin_shufflevector(parts[2 * i], parts[2 * i + 1], EVERY_SECOND(1));
  }
#else
  float *flat = (float *)parts;
  for (int i = 0; i < VECTOR; i++) {
    float total = 0;
    for (int j = 0; j < VECTOR; j++) total += flat[i * VECTOR + j];
    flat[i] = total;
  }
#endif
  return parts[0];
}

/* to += factor * from, over padded counts. */
INLINE void add_scaled(float *to, float factor, const float *from, int count) {
  for (int i = 0; i < count; i += VECTOR)
    *(Vector *)(to + i) += factor * *(const Vector *)(from + i);
}

#endif
