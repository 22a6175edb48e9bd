/* What the walks over rows call. Sizes and strides count numbers, not bytes. */

#ifndef LIBRARY
#define LIBRARY SOMETIMES
#endif
#ifndef KERNEL
#define KERNEL static APART
#endif

/* One call of a program, which each of its threads is given. */
struct call {
  void *const *arrays;    /* the arguments, weights, constants and results */
  const ptrdiff_t *sizes; /* 1, and then each set's number of rows */
  real *workspace;        /* at a multiple of 64 bytes */
  int threads;
  void (*meet)(void *team); /* returns once all threads have called it */
  void *team;
};

/* A program's needs: for each entry of `sizes`, the numbers for one row. */
struct needs {
  int sets;
  const ptrdiff_t *shared, *copies;
  ptrdiff_t tile;
};

/* c[m][n] = sum over j and k of a[m][j][k] * b[j][k][n], plus what c holds if `adds`. n is contiguous. */
LIBRARY void multiply(ptrdiff_t m, ptrdiff_t n, ptrdiff_t j, ptrdiff_t k, const real *a, ptrdiff_t a_m,
                      ptrdiff_t a_j, ptrdiff_t a_k, const real *b, ptrdiff_t b_j, ptrdiff_t b_k, real *c,
                      ptrdiff_t c_m, int adds);

/* c[m][n] = sum over k of a[m][k] * b[n][k], likewise. k is contiguous. */
LIBRARY void dots(ptrdiff_t m, ptrdiff_t n, ptrdiff_t k, const real *a, ptrdiff_t a_m, const real *b,
                  ptrdiff_t b_n, real *c, ptrdiff_t c_m, ptrdiff_t c_n, int adds);

/* to[n][m] = from[m][n]. With `pads`, each row of `to` is filled up to a whole vector with zeros. */
LIBRARY void transpose(ptrdiff_t m, ptrdiff_t n, const real *from, ptrdiff_t from_m, real *to, ptrdiff_t to_n,
                       int pads);

LIBRARY void fill(real *x, ptrdiff_t count, real value);

/* Add the other threads' copies of a pool to it, or take their maximum. Each thread does a part. */
LIBRARY void join_copies(const struct needs *needs, const struct call *call, int thread, int set,
                         ptrdiff_t offset, real *pool, ptrdiff_t count, int largest);

/* Sums that keep their digits at any length. `pool` is an array (outer, groups, inner). `totals` has a count
   of terms for each group, which starts at 0, and then room for an array like the pool.

   `carry` counts more terms of a group. Every few dozen, it moves the group's sums to its totals, and leaves
   only the rounding error of that in the pool. `carry_each` counts a term for each index, whose type is
   either of the two, plus `ahead`. `add_totals` makes the pool whole again. */
LIBRARY void carry(real *pool, real *totals, ptrdiff_t outer, ptrdiff_t groups, ptrdiff_t inner, ptrdiff_t group,
                   ptrdiff_t terms);
LIBRARY void carry_each(real *pool, real *totals, ptrdiff_t outer, ptrdiff_t groups, ptrdiff_t inner,
                        const int32_t *given, const real *computed, ptrdiff_t ahead, ptrdiff_t count);
LIBRARY void add_totals(real *pool, const real *totals, ptrdiff_t outer, ptrdiff_t groups, ptrdiff_t inner);

/* Whether every index is from 0 to size - 1, and if `ascending`, none is less than the one before it. */
LIBRARY int are_within(const int32_t *indices, ptrdiff_t count, ptrdiff_t size, int ascending);

/* The first of the sorted edges whose target is at least `row`. */
LIBRARY ptrdiff_t first_edge(const int32_t *targets, ptrdiff_t count, ptrdiff_t row);

/* Where a set's part starts: of the shared buffers for thread 0, and of its copies for any other. */
LIBRARY ptrdiff_t arena_start(const struct needs *needs, const ptrdiff_t *sizes, int set, int thread);

/* Where a thread's tile starts. For the number of threads, it is the size of the whole workspace. */
LIBRARY ptrdiff_t tile_start(const struct needs *needs, const ptrdiff_t *sizes, int thread, int threads);

INLINE ptrdiff_t least(ptrdiff_t a, ptrdiff_t b) { return a < b ? a : b; }

/* 0 for a ratio of at most 1. Otherwise the ratio, rounded up; NaN counts as very large. */
INLINE int excess(real ratio) { return ratio <= 1 ? 0 : ratio < (real)1e9 ? (int)ratio + 1 : 1000000000; }

/* A set's rows, rounded up so that each shared buffer starts at a whole vector. */
INLINE ptrdiff_t padded_rows(const ptrdiff_t *sizes, int set) { return set ? (sizes[set] + 15) / 16 * 16 : 1; }

INLINE ptrdiff_t share_start(ptrdiff_t count, int thread, int threads) {
  return count / threads * thread + least(count % threads, thread);
}

/* The same at a multiple of `unit`. */
INLINE ptrdiff_t run_start(ptrdiff_t count, ptrdiff_t unit, int thread, const struct call *call) {
  return least(count, unit * share_start((count + unit - 1) / unit, thread, call->threads));
}

INLINE void meet(const struct call *call) {
  if (call->threads > 1) call->meet(call->team);
}
