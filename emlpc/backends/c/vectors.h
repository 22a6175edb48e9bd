/* Vectors of LANES numbers, as wide as the machine's. REAL_BYTES is 4 or 8. */

#include <math.h>
#include <stddef.h>
#include <stdint.h>

#if REAL_BYTES == 4
typedef float real;
typedef int32_t real_bits;
#define LIBM(name) name##f
#else
typedef double real;
typedef int64_t real_bits;
#define LIBM(name) name
#endif

#ifndef VECTOR_BYTES
#if !defined(__GNUC__)
#define VECTOR_BYTES REAL_BYTES
#elif defined(__AVX512F__)
#define VECTOR_BYTES 64
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#elif defined(__SSE2__) || defined(__aarch64__)
#define VECTOR_BYTES 16
#else
#define VECTOR_BYTES REAL_BYTES
#endif
#endif
#define LANES (VECTOR_BYTES / REAL_BYTES)

#ifdef __GNUC__
#define INLINE static inline __attribute__((always_inline, unused))
#define SOMETIMES static __attribute__((unused))
#define APART __attribute__((noinline))
#else
#define INLINE static inline
#define SOMETIMES static inline
#define APART
#endif

/* The sanitizers see only plain loads and stores. */
#ifdef __has_feature
#if __has_feature(address_sanitizer) && !defined(PLAIN_MEMORY)
#define PLAIN_MEMORY
#endif
#endif
#if defined(__SANITIZE_ADDRESS__) || defined(PLAIN_MEMORY) || !defined(__GNUC__)
#define MASKED_BYTES 0
#elif (VECTOR_BYTES == 64 && defined(__AVX512F__)) || (VECTOR_BYTES == 32 && defined(__AVX2__))
#define MASKED_BYTES VECTOR_BYTES
#else
#define MASKED_BYTES 0
#endif

#if LANES > 1

typedef real vec __attribute__((vector_size(VECTOR_BYTES)));
typedef real vec_anywhere __attribute__((vector_size(VECTOR_BYTES), aligned(REAL_BYTES), may_alias));
typedef real_bits bits __attribute__((vector_size(VECTOR_BYTES)));

#define LOAD(p) ((vec)*(const vec_anywhere *)(p))
#define STORE(p, x) (*(vec_anywhere *)(p) = (x))
#define SPLAT(x) ((real)(x) - (vec){0})
#define LANE(x, k) ((x)[k])
#define WHERE(condition, yes, no) chosen((bits)(condition), yes, no)

INLINE vec chosen(bits mask, vec yes, vec no) { return (vec)((mask & (bits)yes) | (~mask & (bits)no)); }

/* All ones in the first `live` lanes. */
INLINE bits first_lanes(int live) {
  static const real_bits numbers[16] __attribute__((aligned(64))) = {0, 1, 2,  3,  4,  5,  6,  7,
                                                                     8, 9, 10, 11, 12, 13, 14, 15};
  return (bits)((bits)LOAD(numbers) < (real_bits)live);
}
#define ONLY(x, live, otherwise) chosen(first_lanes(live), x, SPLAT(otherwise))

#else

typedef real vec;
#define LOAD(p) (*(p))
#define STORE(p, x) (*(p) = (x))
#define SPLAT(x) ((real)(x))
#define LANE(x, k) ((void)(k), (x))
#define WHERE(condition, yes, no) ((condition) ? (yes) : (no))
#define ONLY(x, live, otherwise) ((void)(live), (x))

#endif

#define NUMBER(x) SPLAT(x)

/* x, rounded. The compiler cannot see through this, so it cannot fuse or reorder arithmetic across it. */
INLINE vec stored(vec x) {
#if MASKED_BYTES == 64
  __asm__("" : "+v"(x));
#elif MASKED_BYTES || (defined(__GNUC__) && defined(__SSE2__) && VECTOR_BYTES == 16)
  __asm__("" : "+x"(x));
#elif defined(__GNUC__) && defined(__aarch64__) && VECTOR_BYTES <= 16
  __asm__("" : "+w"(x));
#else
  const volatile vec held = x;
  x = held;
#endif
  return x;
}

/* p, as if it were new. So a compiler loads from it where it is told to, and does not fill the stack with
   all that a loop reads, ahead of that loop. */
INLINE const real *afresh(const real *p) {
#ifdef __GNUC__
  __asm__ volatile("" : "+r"(p));
#endif
  return p;
}

/* How many lanes of the vector at `at` lie within `size`. It is a constant if the vectors fit evenly, or
   if there is only one. */
#define LIVE(size, at) \
  ((size) < LANES ? (size) : (size) % LANES == 0 || (size) - (at) >= LANES ? LANES : (int)((size) - (at)))

/* Half a vector has instructions of its own, which are quicker than masked ones. */
#if MASKED_BYTES == 64
typedef real half_vec __attribute__((vector_size(32), aligned(REAL_BYTES), may_alias));
#define IS_HALF(live) (__builtin_constant_p(live) && (live) == LANES / 2)
#endif

/* The first `live` lanes. The others are loaded as 0, and their memory is not touched. */
INLINE vec load_part(const real *p, int live) {
#ifdef IS_HALF
  if (IS_HALF(live)) {
    vec half;
    __asm__("vmovups %1, %t0" : "=v"(half) : "m"(*(const half_vec *)p));
    return half;
  }
#endif
#if MASKED_BYTES == 64 && REAL_BYTES == 4
  return __builtin_ia32_loadups512_mask(p, (vec){0}, (unsigned short)((1u << live) - 1));
#elif MASKED_BYTES == 64
  return __builtin_ia32_loadupd512_mask(p, (vec){0}, (unsigned char)((1u << live) - 1));
#elif LANES > 1
  vec x = {0};
  if (live == LANES) return LOAD(p);
#if MASKED_BYTES == 32
  __asm__("vpmaskmovd %1, %2, %0" : "=x"(x) : "m"(*(const vec_anywhere *)p), "x"(first_lanes(live)));
#else
  for (int k = 0; k < live; k++) x[k] = p[k];
#endif
  return x;
#else
  (void)live;
  return *p;
#endif
}

INLINE void store_part(real *p, vec x, int live) {
#ifdef IS_HALF
  if (IS_HALF(live)) {
    __asm__("vmovups %t1, %0" : "=m"(*(half_vec *)p) : "v"(x));
    return;
  }
#endif
#if MASKED_BYTES == 64 && REAL_BYTES == 4
  __builtin_ia32_storeups512_mask(p, x, (unsigned short)((1u << live) - 1));
#elif MASKED_BYTES == 64
  __builtin_ia32_storeupd512_mask(p, x, (unsigned char)((1u << live) - 1));
#else
  if (live == LANES) STORE(p, x);
#if MASKED_BYTES == 32
  else __asm__("vpmaskmovd %2, %1, %0" : "+m"(*(vec_anywhere *)p) : "x"(first_lanes(live)), "x"(x));
#else
  else for (int k = 0; k < live; k++) p[k] = LANE(x, k);
#endif
#endif
}

/* The first halves of two vectors, lane about; and their second halves. */
#if LANES == 16
#define LOW_HALVES 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23
#define HIGH_HALVES 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31
#elif LANES == 8
#define LOW_HALVES 0, 8, 1, 9, 2, 10, 3, 11
#define HIGH_HALVES 4, 12, 5, 13, 6, 14, 7, 15
#elif LANES == 4
#define LOW_HALVES 0, 4, 1, 5
#define HIGH_HALVES 2, 6, 3, 7
#elif LANES == 2
#define LOW_HALVES 0, 2
#define HIGH_HALVES 1, 3
#endif
#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (bits){__VA_ARGS__})
#endif

/* Each of the first four lanes gets the sum of every fourth lane. */
INLINE vec sums_of_quarters(vec x) {
#if LANES == 16
  x += SHUFFLE(x, x, 8, 9, 10, 11, 12, 13, 14, 15, 0, 1, 2, 3, 4, 5, 6, 7);
  x += SHUFFLE(x, x, 4, 5, 6, 7, 0, 1, 2, 3, 12, 13, 14, 15, 8, 9, 10, 11);
#elif LANES == 8
  x += SHUFFLE(x, x, 4, 5, 6, 7, 0, 1, 2, 3);
#endif
  return x;
}

INLINE real sum_of_lanes(vec x) {
  x = sums_of_quarters(x);
#if LANES == 16
  x += SHUFFLE(x, x, 2, 3, 0, 1, 6, 7, 4, 5, 10, 11, 8, 9, 14, 15, 12, 13);
#elif LANES == 8
  x += SHUFFLE(x, x, 2, 3, 0, 1, 6, 7, 4, 5);
#elif LANES == 4
  x += SHUFFLE(x, x, 2, 3, 0, 1);
#endif
#if LANES > 1
  return x[0] + x[1];
#else
  return x;
#endif
}

/* Adds the sum of each vector's lanes to its place. Four share their shuffles. */
INLINE void add_sums_of_lanes(real *to_a, vec a, real *to_b, vec b, real *to_c, vec c, real *to_d, vec d) {
#if LANES >= 4
#define FOLDED(x, y) (SHUFFLE(x, y, LOW_HALVES) + SHUFFLE(x, y, HIGH_HALVES))
  const vec even = FOLDED(a, c), odd = FOLDED(b, d), all = sums_of_quarters(FOLDED(even, odd));
  *to_a += all[0], *to_b += all[1], *to_c += all[2], *to_d += all[3];
#else
  *to_a += sum_of_lanes(a), *to_b += sum_of_lanes(b), *to_c += sum_of_lanes(c), *to_d += sum_of_lanes(d);
#endif
}

/* As in JAX, a maximum is NaN if any of its numbers is. */
INLINE vec larger(vec a, vec b) {
#if MASKED_BYTES && REAL_BYTES == 4 /* b waits only for this instruction, which keeps b's NaN */
  __asm__("vmaxps %0, %1, %0" : "+v"(b) : "v"(a));
  return (vec)((bits)b | (bits)(a != a));
#else
  return WHERE((a > b) | (a != a), a, b);
#endif
}
INLINE real larger_number(real a, real b) { return a > b || a != a ? a : b; }

INLINE real largest_lane(vec x) {
  real found = LANE(x, 0);
  for (int k = 1; k < LANES; k++) found = larger_number(found, LANE(x, k));
  return found;
}
