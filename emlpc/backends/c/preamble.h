/* The code below rounds by adding large numbers, and finds a bad table by its NaN. */
#if defined(__FAST_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "compile this file without -ffast-math, -Ofast and -ffinite-math-only"
#endif

/* Under -std=c11, GCC would not fuse a multiplication with an addition. */
#if defined(__clang__)
#pragma STDC FP_CONTRACT ON
#elif defined(__GNUC__) && defined(__STRICT_ANSI__)
#pragma GCC optimize("fp-contract=fast")
#endif
