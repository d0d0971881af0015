/* The matrix product, the symmetric eigenproblem, and picking the smallest of many values. */
#ifndef FFM_MATRICES_C
#define FFM_MATRICES_C

#include "maths.c"

/* out = start + x w. A stride of zero makes `start` a bias, and null leaves it out. The columns of
 * w are padded. `x_step` is the stride of x along the inner axis. */
typedef struct {
  float *out;
  const float *start, *x, *w;
  ptrdiff_t out_stride, start_stride, x_stride, x_step, w_stride;
  int inner;
} Product;

/* A tile's sums and one row of weights fill the vector registers. */
enum { TILE_ROWS = 6, TILE_VECTORS = FFM_VECTOR_BYTES == 64 ? 4 : 2 };

INLINE void product_tile(const Product *p, ptrdiff_t row, int column, int rows, int vectors) {
  Vector sums[TILE_ROWS][TILE_VECTORS], weights[TILE_VECTORS], zero;
  const float *x = p->x + row * p->x_stride, *w = p->w + column;
  memset(&zero, 0, sizeof zero);
  UNROLLED
  for (int r = 0; r < rows; r++) {
    UNROLLED
    for (int v = 0; v < vectors; v++)
      sums[r][v] =
          p->start ? ((const Vector *)(p->start + (row + r) * p->start_stride + column))[v] : zero;
  }
  for (int k = 0; k < p->inner; k++, x += p->x_step, w += p->w_stride) {
    UNROLLED
    for (int v = 0; v < vectors; v++) weights[v] = ((const Vector *)w)[v];
    UNROLLED
    for (int r = 0; r < rows; r++) {
      UNROLLED
      for (int v = 0; v < vectors; v++) sums[r][v] += x[r * p->x_stride] * weights[v];
    }
  }
  UNROLLED
  for (int r = 0; r < rows; r++) {
    UNROLLED
    for (int v = 0; v < vectors; v++)
      ((Vector *)(p->out + (row + r) * p->out_stride + column))[v] = sums[r][v];
  }
}

INLINE void product_panel(const Product *p, int rows, int column, int vectors) {
  int row = 0;
  for (; row + TILE_ROWS <= rows; row += TILE_ROWS)
    product_tile(p, row, column, TILE_ROWS, vectors);
  if (row + 4 <= rows) product_tile(p, row, column, 4, vectors), row += 4;
  if (row + 3 <= rows) product_tile(p, row, column, 3, vectors), row += 3;
  if (row + 2 <= rows) product_tile(p, row, column, 2, vectors), row += 2;
  if (row < rows) product_tile(p, row, column, 1, vectors);
}

/* A row's result does not depend on how many rows come with it. */
static inline void multiply(Product p, int rows, int columns) {
  int column = 0;
  for (; column + TILE_VECTORS * VECTOR <= columns; column += TILE_VECTORS * VECTOR)
    product_panel(&p, rows, column, TILE_VECTORS);
  for (; column + 2 * VECTOR <= columns; column += 2 * VECTOR) product_panel(&p, rows, column, 2);
  if (column < columns) product_panel(&p, rows, column, 1);
}

enum { EIGEN_SIZE = 32, MOST_SWEEPS = 40 };
typedef float EigenRow[EIGEN_SIZE];

/* Householder's reduction of `a`, whose padding is zero. `basis` gets the reflections' product. */
static inline void tridiagonalise(EigenRow *a, int size, EigenRow *basis, float *off_diagonal) {
  for (int k = 0; k + 1 < size; k++) {
    EigenRow v, w = {0}, through = {0};
    SIMD
    for (int i = 0; i < EIGEN_SIZE; i++) v[i] = i > k ? a[k][i] : 0;
    const float length = sqrtf(dot(v, v, EIGEN_SIZE)), target = v[k + 1] > 0 ? -length : length;
    off_diagonal[k] = target;
    if (!(length > 1e-15f)) continue;
    v[k + 1] -= target;
    const float gain = -1 / (target * v[k + 1]);
    for (int i = k + 1; i < size; i++) {
      add_scaled(w, gain * v[i], a[i], EIGEN_SIZE);
      add_scaled(through, gain * v[i], basis[i], EIGEN_SIZE);
    }
    add_scaled(w, -gain * dot(v, w, EIGEN_SIZE) / 2, v, EIGEN_SIZE);
    for (int i = k + 1; i < size; i++) {
      add_scaled(a[i], -v[i], w, EIGEN_SIZE);
      add_scaled(a[i], -w[i], v, EIGEN_SIZE);
      add_scaled(basis[i], -v[i], through, EIGEN_SIZE);
    }
  }
}

/* Symmetric QR steps with Wilkinson's shift. Each row of `vectors` goes with one of `values`, in no
 * order. It overwrites `a`. */
static inline void eigen(EigenRow *a, int size, float *values, EigenRow *vectors) {
  float *d = values, e[EIGEN_SIZE] = {0}, norm = 1e-30f;
  for (int i = 0; i < size; i++) {
    fill(vectors[i], 0, EIGEN_SIZE);
    vectors[i][i] = 1, norm = most(norm, a[i][i]);
  }
  tridiagonalise(a, size, vectors, e);
  for (int i = 0; i < size; i++) d[i] = a[i][i];
  const float negligible = 2e-7f * norm;
  for (int last = size - 1, sweeps = 0; last > 0;) {
    int first = last;
    while (first > 0 && fabsf(e[first - 1]) > negligible) first--;
    if (first == last || ++sweeps > MOST_SWEEPS) {
      last--, sweeps = 0;
      continue;
    }
    const float half = (d[last - 1] - d[last]) / 2, edge = square(e[last - 1]);
    const float root = sqrtf(square(half) + edge);
    float x = d[first] - d[last] + edge / (half < 0 ? half - root : half + root), z = e[first];
    for (int k = first; k < last; k++) {
      const float r = sqrtf(x * x + z * z), c = r > 0 ? x / r : 1, s = r > 0 ? z / r : 0;
      const float turn = s * (d[k + 1] - d[k]) + 2 * c * e[k];
      if (k > first) e[k - 1] = r;
      d[k] += s * turn;
      d[k + 1] -= s * turn;
      x = e[k] = c * turn - e[k];
      if (k + 1 < last) z = s * e[k + 1], e[k + 1] *= c;
      SIMD
      for (int i = 0; i < EIGEN_SIZE; i++) {
        const float upper = vectors[k][i], lower = vectors[k + 1][i];
        vectors[k][i] = c * upper + s * lower;
        vectors[k + 1][i] = c * lower - s * upper;
      }
    }
  }
}

/* How many of `values` come before the one at `index`, with ties in order. `count` is padded. */
INLINE int rank_of(const float *values, int count, int index) {
  const float own = values[index];
  Partial before = {0};
  OVER (i, 0, count) OWN(before) += flag(i < index ? values[i] <= own : values[i] < own);
  return (int)sum(before);
}

enum { COLUMNS = 128 };

/* A constant signal ties everywhere. This keeps the values below `bound`, and the first ties. */
static inline int without_late_ties(const float *values, int count, float bound, int ties,
                                    float *kept, float *places) {
  int found = 0;
  for (int i = 0; i < count; i++) {
    kept[found] = values[i], places[found] = (float)i;
    found += values[i] < bound || (values[i] == bound && ties-- > 0);
  }
  return found;
}

/* The places of the `wanted` smallest values, smallest first; it returns how many there are. No
 * value is NaN, and infinity fills them out to whole COLUMNS. `spare` takes twice as many floats,
 * and two blocks.
 *
 * Laid out in COLUMNS, the columns' minima bound the answer, which leaves few to be ranked. */
static inline int smallest(const float *values, int count, int wanted, float *spare, int *places) {
  float minima[COLUMNS], bound = INFINITY, *kept = spare, *kept_places;
  const int whole = (count + COLUMNS - 1) / COLUMNS * COLUMNS;
  int found = 0;
  kept_places = spare + whole + BLOCK;

  fill(minima, INFINITY, COLUMNS);
  for (int first = 0; first < whole; first += COLUMNS) {
    SIMD
    for (int i = 0; i < COLUMNS; i++) minima[i] = least(minima[i], values[first + i]);
  }
  float too_low = -INFINITY;
  for (int n = 0; n < COLUMNS; n++) {
    const int i = n * 37 % COLUMNS; /* Neighbours are alike, so they are tried out of order. */
    if (minima[i] <= too_low || minima[i] >= bound) continue;
    Partial reached = {0};
    for (int block = 0; block < COLUMNS; block += BLOCK) {
      SIMD
      for (int j = 0; j < BLOCK; j++) reached[j] += flag(minima[block + j] <= minima[i]);
    }
    *(sum(reached) >= (float)wanted ? &bound : &too_low) = minima[i];
  }
  for (int column = 0; column < COLUMNS; column++) {
    for (int i = column; i < count && minima[column] <= bound; i += COLUMNS) {
      kept[found] = values[i], kept_places[found] = (float)i;
      found += values[i] <= bound;
    }
  }
  if (found > 4 * COLUMNS)
    found = without_late_ties(values, count, bound, wanted, kept, kept_places);
  fill(kept + found, 0, BLOCK), fill(kept_places + found, 0, BLOCK);
  for (int first = 0; first < found; first += BLOCK) {
    const float *own = kept + first, *own_places = kept_places + first;
    int ranks[BLOCK] = {0};
    for (int j = 0; j < found; j++) {
      SIMD
      for (int i = 0; i < BLOCK; i++)
        ranks[i] += (kept[j] < own[i]) | ((kept[j] == own[i]) & (kept_places[j] < own_places[i]));
    }
    for (int i = 0; i < BLOCK && first + i < found; i++)
      if (ranks[i] < wanted) places[ranks[i]] = (int)own_places[i];
  }
  return fewer(found, wanted);
}

#endif
