/* Small matrices as one would write them by hand: a loop over rows, with no pivots and no checks. */

#include <complex.h>
#include <math.h>
#include <stddef.h>

#define EACH(i) _Pragma("GCC unroll 3") for (int i = 0; i < 3; i++)
#define ROWS(name, T, inputs, outputs, body)                          \
  void name(const T *restrict xs, T *restrict ys, ptrdiff_t count) {  \
    for (ptrdiff_t row = 0; row < count; row++) {                     \
      const T *const x = xs + inputs * row;                           \
      T *const y = ys + outputs * row;                                \
      body;                                                           \
    }                                                                 \
  }
#define TIMES(y, a, b) \
  EACH(i) EACH(j) (y)[3 * i + j] = (a)[3 * i] * (b)[j] + (a)[3 * i + 1] * (b)[3 + j] + (a)[3 * i + 2] * (b)[6 + j]
#define AT(i, j) x[3 * ((i) % 3) + (j) % 3]
#define COFACTOR(i, j) (AT(i + 1, j + 1) * AT(i + 2, j + 2) - AT(i + 1, j + 2) * AT(i + 2, j + 1))
#define DET (x[0] * COFACTOR(0, 0) + x[1] * COFACTOR(0, 1) + x[2] * COFACTOR(0, 2))
#define DOT(u, v) ((u)[0] * (v)[0] + (u)[1] * (v)[1] + (u)[2] * (v)[2])

/* Horner's rule of degree 8 in x/32, and five squarings. */
#define EXPM(T)                                                                \
  T e[9]; T next[9];                                                           \
  EACH(i) EACH(j) e[3 * i + j] = i == j;                                       \
  for (int k = 8; k > 0; k--) {                                                \
    TIMES(next, x, e);                                                         \
    EACH(i) EACH(j) e[3 * i + j] = next[3 * i + j] * (1.0f / (32 * k)) + (i == j); \
  }                                                                            \
  TIMES(next, e, e); TIMES(e, next, next); TIMES(next, e, e); TIMES(e, next, next); TIMES(y, e, e)

ROWS(product, float, 18, 9, TIMES(y, x, x + 9))
ROWS(complex_product, float complex, 18, 9, TIMES(y, x, x + 9))
ROWS(determinant, float, 9, 1, *y = DET)
ROWS(inverse, float, 9, 9, const float over = 1 / DET; EACH(i) EACH(j) y[3 * j + i] = COFACTOR(i, j) * over)
ROWS(exponential, float, 9, 9, EXPM(float))
ROWS(complex_exponential, float complex, 9, 9, EXPM(float complex))
ROWS(frame, float, 9, 9, EACH(i) {
  float *const v = y + 3 * i;
  EACH(k) v[k] = x[3 * i + k];
  for (int j = 0; j < i; j++) {
    const float along = DOT(y + 3 * j, v);
    EACH(k) v[k] -= along * y[3 * j + k];
  }
  const float over = 1 / sqrtf(DOT(v, v));
  EACH(k) v[k] *= over;
})
