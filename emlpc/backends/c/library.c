/* The matrix kernels, and the rest of what library.h declares. */

#if defined(__clang__)
#define WRITTEN_OUT _Pragma("unroll")
#elif defined(__GNUC__) && __GNUC__ >= 8
#define WRITTEN_OUT _Pragma("GCC unroll 16")
#else
#define WRITTEN_OUT
#endif

#ifdef __GNUC__
#define PREFETCH(p) __builtin_prefetch(p)
#else
#define PREFETCH(p) (void)(p)
#endif

/* A tile of the result stays in registers. It is up to WIDEST vectors wide, and as tall as they allow. */
#if VECTOR_BYTES == 64 || (LANES > 1 && defined(__aarch64__))
#define WIDEST 4
#define TALLEST(wide) ((wide) == 4 ? 6 : 8)
#else
#define WIDEST 2
#define TALLEST(wide) (LANES == 1 ? 4 : 6)
#endif

struct product {
  ptrdiff_t j, k, a_m, a_j, a_k, b_j, b_k, c_m;
  int adds;
};

/* `tall` and `wide` are constants. The last vector has `live` lanes. */
INLINE void multiply_tile(const int tall, const int wide, int live, const struct product *p, const real *a,
                          const real *b, real *c) {
  const ptrdiff_t a_m = p->a_m, a_k = p->a_k, b_k = p->b_k, c_m = p->c_m;
  vec sums[9][8];
  WRITTEN_OUT for (int y = 0; y < tall; y++) {
    WRITTEN_OUT for (int x = 0; x < wide; x++) sums[y][x] = NUMBER(0);
  }
  if (p->adds) {
    WRITTEN_OUT for (int y = 0; y < tall; y++) {
      WRITTEN_OUT for (int x = 0; x < wide; x++) PREFETCH(c + y * c_m + x * LANES);
      PREFETCH(c + y * c_m + (wide - 1) * LANES + live - 1);
    }
  }
  for (ptrdiff_t j = 0; j < p->j; j++) {
    const real *left = a + j * p->a_j, *right = b + j * p->b_j;
    uintptr_t ahead = (uintptr_t)left + sizeof(real) * (a_k == 1 ? tall * a_m : 24); /* what later tiles read */
    const ptrdiff_t pace = sizeof(real) * (a_k == 1 ? tall : a_k);
    for (ptrdiff_t k = p->k; k > 0; k--, left += a_k, right += b_k, ahead += pace) {
      PREFETCH((const void *)ahead);
      vec row[8];
      WRITTEN_OUT for (int x = 0; x < wide; x++) {
        row[x] = x < wide - 1 ? LOAD(right + x * LANES) : load_part(right + x * LANES, live);
      }
      WRITTEN_OUT for (int y = 0; y < tall; y++) {
        const vec factor = SPLAT(left[y * a_m]);
        WRITTEN_OUT for (int x = 0; x < wide; x++) sums[y][x] += factor * row[x];
      }
    }
  }
  if (p->adds) {
    WRITTEN_OUT for (int y = 0; y < tall; y++) {
      WRITTEN_OUT for (int x = 0; x < wide; x++) {
        sums[y][x] += x < wide - 1 ? LOAD(c + y * c_m + x * LANES) : load_part(c + y * c_m + x * LANES, live);
      }
    }
  }
  WRITTEN_OUT for (int y = 0; y < tall; y++) {
    WRITTEN_OUT for (int x = 0; x < wide - 1; x++) STORE(c + y * c_m + x * LANES, sums[y][x]);
    store_part(c + y * c_m + (wide - 1) * LANES, sums[y][wide - 1], live);
  }
}

/* All m rows of a panel that is `wide` vectors wide. A tile of one row has too few sums to keep the
   arithmetic busy, so the last rows are dealt out in fours and threes. */
#define PANEL(wide)                                                                                       \
  static APART void panel##wide(ptrdiff_t m, int live, const struct product *p, const real *a,           \
                                const real *b, real *c) {                                                 \
    ptrdiff_t y = wide == 1 && WIDEST == 4 && m > 1 && m % 8 == 1 ? 9 : 0;                                \
    if (y) multiply_tile(9, 1, live, p, a, b, c);                                                         \
    for (; y + TALLEST(wide) == m || y + TALLEST(wide) + 3 <= m; y += TALLEST(wide))                      \
      multiply_tile(TALLEST(wide), wide, live, p, a + y * p->a_m, b, c + y * p->c_m);                     \
    for (; LANES > 1 && (y + 4 == m || y + 7 <= m); y += 4)                                               \
      multiply_tile(4, wide, live, p, a + y * p->a_m, b, c + y * p->c_m);                                 \
    for (; y + 3 <= m; y += 3) multiply_tile(3, wide, live, p, a + y * p->a_m, b, c + y * p->c_m);        \
    for (; y < m; y++) multiply_tile(1, wide, live, p, a + y * p->a_m, b, c + y * p->c_m);                \
  }
PANEL(1)
PANEL(2)
#if WIDEST == 4
PANEL(3)
PANEL(4)
#endif

static APART void multiply_block(ptrdiff_t m, ptrdiff_t n, const struct product *p, const real *a, const real *b,
                                 real *c) {
  ptrdiff_t x = 0;
#if LANES > 1
  for (; m == 1 && x + 8 * LANES <= n; x += 8 * LANES) multiply_tile(1, 8, LANES, p, a, b + x, c + x);
  for (; m == 2 && x + 4 * LANES <= n; x += 4 * LANES) multiply_tile(2, 4, LANES, p, a, b + x, c + x);
#endif
  while (x < n) {
    const ptrdiff_t left = (n - x + LANES - 1) / LANES;
    const ptrdiff_t wide = left == WIDEST + 1 && WIDEST > 2 ? WIDEST - 1 : least(left, WIDEST);
    const int live = (int)least(LANES, n - x - (wide - 1) * LANES);
    if (wide == 1) panel1(m, live, p, a, b + x, c + x);
    if (wide == 2) panel2(m, live, p, a, b + x, c + x);
#if WIDEST == 4
    if (wide == 3) panel3(m, live, p, a, b + x, c + x);
    if (wide == 4) panel4(m, live, p, a, b + x, c + x);
#endif
    x += wide * LANES;
  }
}

#define CACHED (1 << 17) /* numbers that stay in a core's own cache */

/* A matrix that is larger than that is taken a few rows at a time, so that it is read in the order of memory. */
LIBRARY void multiply(ptrdiff_t m, ptrdiff_t n, ptrdiff_t j, ptrdiff_t k, const real *a, ptrdiff_t a_m,
                      ptrdiff_t a_j, ptrdiff_t a_k, const real *b, ptrdiff_t b_j, ptrdiff_t b_k, real *c,
                      ptrdiff_t c_m, int adds) {
  struct product p = {j, k, a_m, a_j, a_k, b_j, b_k, c_m, adds};
  const int is_long = (m * k > CACHED && a_k > a_m) || (n * k > CACHED && n * m <= CACHED);
  const ptrdiff_t deep = is_long ? 32 : k, tall = m * n > CACHED && j * deep * n <= CACHED ? 2 * TALLEST(WIDEST) : m;
  if (deep >= k && tall >= m) {
    multiply_block(m, n, &p, a, b, c);
    return;
  }
  for (ptrdiff_t z = 0; z < k; z += deep, p.adds = 1) {
    p.k = least(deep, k - z);
    for (ptrdiff_t y = 0; y < m; y += tall)
      multiply_block(least(tall, m - y), n, &p, a + y * a_m + z * a_k, b + z * b_k, c + y * c_m);
  }
}

/* Tiles are 4 by WIDEST. Past an edge they repeat the last row, and that sum is dropped. */
LIBRARY void dots(ptrdiff_t m, ptrdiff_t n, ptrdiff_t k, const real *a, ptrdiff_t a_m, const real *b,
                  ptrdiff_t b_n, real *c, ptrdiff_t c_m, ptrdiff_t c_n, int adds) {
  for (; k > 1536; k -= 1024, a += 1024, b += 1024, adds = 1) /* so that each row is read again from cache */
    dots(m, n, 1024, a, a_m, b, b_n, c, c_m, c_n, adds);
  for (ptrdiff_t top = 0; top < m; top += 4) {
    for (ptrdiff_t side = 0; side < n; side += WIDEST) {
      vec sums[4 * WIDEST];
      WRITTEN_OUT for (int z = 0; z < 4 * WIDEST; z++) sums[z] = NUMBER(0);
      for (ptrdiff_t i = 0; i < k; i += LANES) {
        const int live = (int)least(LANES, k - i);
        vec right[WIDEST];
        WRITTEN_OUT for (int x = 0; x < WIDEST; x++) right[x] = load_part(b + least(side + x, n - 1) * b_n + i, live);
        WRITTEN_OUT for (int y = 0; y < 4; y++) {
          const vec left = load_part(a + least(top + y, m - 1) * a_m + i, live);
          WRITTEN_OUT for (int x = 0; x < WIDEST; x++) sums[y * WIDEST + x] += left * right[x];
        }
      }
      real kept[4 * WIDEST] = {0};
      WRITTEN_OUT for (int z = 0; z < 4 * WIDEST; z += 4) {
        add_sums_of_lanes(kept + z, sums[z], kept + z + 1, sums[z + 1], kept + z + 2, sums[z + 2], kept + z + 3,
                          sums[z + 3]);
      }
      for (ptrdiff_t y = 0; y < least(4, m - top); y++) {
        for (ptrdiff_t x = 0; x < least(WIDEST, n - side); x++) {
          real *place = c + (top + y) * c_m + (side + x) * c_n;
          *place = kept[y * WIDEST + x] + (adds ? *place : 0);
        }
      }
    }
  }
}

/* `tall` rows of `wide` numbers become `wide` rows of `filled` numbers. */
INLINE void transpose_square(int tall, int wide, int filled, const real *from, ptrdiff_t from_m, real *to,
                             ptrdiff_t to_n) {
  vec rows[LANES];
  WRITTEN_OUT for (int y = 0; y < LANES; y++) rows[y] = y < tall ? load_part(from + y * from_m, wide) : NUMBER(0);
#if LANES > 1
  /* Each round of interleaving moves one bit of a lane's number into its row's number. */
  WRITTEN_OUT for (int round = 1; round < LANES; round *= 2) {
    vec mixed[LANES];
    WRITTEN_OUT for (int y = 0; y < LANES / 2; y++) {
      mixed[2 * y] = SHUFFLE(rows[y], rows[y + LANES / 2], LOW_HALVES);
      mixed[2 * y + 1] = SHUFFLE(rows[y], rows[y + LANES / 2], HIGH_HALVES);
    }
    WRITTEN_OUT for (int y = 0; y < LANES; y++) rows[y] = mixed[y];
  }
#endif
  WRITTEN_OUT for (int x = 0; x < LANES; x++) {
    if (x < wide) store_part(to + x * to_n, rows[x], filled);
  }
}

LIBRARY void transpose(ptrdiff_t m, ptrdiff_t n, const real *from, ptrdiff_t from_m, real *to, ptrdiff_t to_n,
                       int pads) {
  if (n <= 4 && pads) { /* a square of vectors would be mostly empty */
    for (ptrdiff_t x = 0; x < n; x++, from++, to += to_n) {
      STORE(to + (m - 1) / LANES * LANES, NUMBER(0));
      for (ptrdiff_t y = 0; y < m; y++) to[y] = from[y * from_m];
    }
    return;
  }
  for (ptrdiff_t top = 0; top < m; top += LANES) {
    for (ptrdiff_t side = 0; side < n; side += LANES) {
      const int tall = (int)least(LANES, m - top), wide = (int)least(LANES, n - side);
      const real *const corner = from + top * from_m + side;
      real *const place = to + side * to_n + top;
      if (tall == LANES && wide == LANES) transpose_square(LANES, LANES, LANES, corner, from_m, place, to_n);
      else transpose_square(tall, wide, pads ? LANES : tall, corner, from_m, place, to_n);
    }
  }
}

LIBRARY void fill(real *x, ptrdiff_t count, real value) {
  ptrdiff_t i = 0;
  for (; i + LANES <= count; i += LANES) STORE(x + i, SPLAT(value));
  if (i < count) store_part(x + i, SPLAT(value), (int)(count - i));
}

LIBRARY void join_copies(const struct needs *needs, const struct call *call, int thread, int set,
                         ptrdiff_t offset, real *pool, ptrdiff_t count, int largest) {
  const ptrdiff_t stop = share_start(count, thread + 1, call->threads);
  for (int other = 1; other < call->threads; other++) {
    const real *copy = call->workspace + arena_start(needs, call->sizes, set, other);
    copy += offset * padded_rows(call->sizes, set);
    for (ptrdiff_t i = share_start(count, thread, call->threads); i < stop; i += LANES) {
      const int live = (int)least(LANES, stop - i);
      const vec own = load_part(pool + i, live), more = load_part(copy + i, live);
      store_part(pool + i, largest ? larger(own, more) : own + more, live);
    }
  }
}

/* A group's sums move when it is about to have so many terms, and again after each half as many. */
#define PLAIN_TERMS 64

static APART void move_sums(real *pool, real *totals, ptrdiff_t size, int is_first) {
  for (ptrdiff_t i = 0; i < size; i += LANES) {
    const int live = (int)least(LANES, size - i);
    const vec part = load_part(pool + i, live), old = is_first ? NUMBER(0) : load_part(totals + i, live);
    /* Knuth's two-sum. Its error is NaN if the total is not finite, which must then stay as it is. */
    const vec total = stored(old + part), added = stored(total - old);
    const vec error = stored(old - stored(total - added)) + stored(part - added);
    store_part(totals + i, total, live);
    store_part(pool + i, WHERE(error == error, error, NUMBER(0)), live);
  }
}

LIBRARY void carry(real *pool, real *totals, ptrdiff_t outer, ptrdiff_t groups, ptrdiff_t inner, ptrdiff_t group,
                   ptrdiff_t terms) {
  const int is_first = totals[group] < PLAIN_TERMS;
  totals[group] += (real)terms;
  if (totals[group] < (is_first ? PLAIN_TERMS : PLAIN_TERMS + PLAIN_TERMS / 2)) return;
  totals[group] = PLAIN_TERMS;
  for (ptrdiff_t k = 0, at = group * inner; k < outer; k++, at += groups * inner)
    move_sums(pool + at, totals + groups + at, inner, is_first);
}

LIBRARY void carry_each(real *pool, real *totals, ptrdiff_t outer, ptrdiff_t groups, ptrdiff_t inner,
                        const int32_t *given, const real *computed, ptrdiff_t ahead, ptrdiff_t count) {
  for (ptrdiff_t i = 0; i < count; i++) {
    const ptrdiff_t group = ahead + (given ? given[i] : (ptrdiff_t)computed[i]);
    const int terms = (int)totals[group] + 1;
    if ((terms != PLAIN_TERMS) & (terms < PLAIN_TERMS + PLAIN_TERMS / 2)) totals[group] = (real)terms;
    else carry(pool, totals, outer, groups, inner, group, 1);
  }
}

LIBRARY void add_totals(real *pool, const real *totals, ptrdiff_t outer, ptrdiff_t groups, ptrdiff_t inner) {
  for (ptrdiff_t group = 0; group < groups; group++) {
    for (ptrdiff_t k = 0; totals[group] >= PLAIN_TERMS && k < outer; k++) {
      for (ptrdiff_t i = 0, at = (k * groups + group) * inner; i < inner; i += LANES, at += LANES) {
        const int live = (int)least(LANES, inner - i);
        store_part(pool + at, load_part(pool + at, live) + load_part(totals + groups + at, live), live);
      }
    }
  }
}

LIBRARY int are_within(const int32_t *indices, ptrdiff_t count, ptrdiff_t size, int ascending) {
  int wrong = 0;
  for (ptrdiff_t i = 0; i < count; i++) wrong |= (indices[i] < 0) | (indices[i] >= size);
  for (ptrdiff_t i = 1; ascending && i < count; i++) wrong |= indices[i] < indices[i - 1];
  return !wrong;
}

LIBRARY ptrdiff_t first_edge(const int32_t *targets, ptrdiff_t count, ptrdiff_t row) {
  ptrdiff_t low = 0, high = count;
  while (low < high) {
    const ptrdiff_t middle = low + (high - low) / 2;
    if (targets[middle] < row) low = middle + 1;
    else high = middle;
  }
  return low;
}

/* The first `sets` parts of an arena. */
static ptrdiff_t arena_size(const ptrdiff_t *widths, const ptrdiff_t *sizes, int sets) {
  ptrdiff_t size = 0;
  for (int set = 0; set < sets; set++) size += widths[set] * padded_rows(sizes, set);
  return size;
}

LIBRARY ptrdiff_t arena_start(const struct needs *needs, const ptrdiff_t *sizes, int set, int thread) {
  if (thread == 0) return arena_size(needs->shared, sizes, set);
  const ptrdiff_t others = (thread - 1) * arena_size(needs->copies, sizes, needs->sets);
  return arena_size(needs->shared, sizes, needs->sets) + others + arena_size(needs->copies, sizes, set);
}

LIBRARY ptrdiff_t tile_start(const struct needs *needs, const ptrdiff_t *sizes, int thread, int threads) {
  return arena_start(needs, sizes, 0, threads) + thread * needs->tile;
}
