/* The code below needs NaN and infinity, and each sum in the order in which it is written. */
#if defined(__FAST_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "compile this file without -ffast-math, -Ofast and -ffinite-math-only"
#endif
_Static_assert(sizeof 0.1 == sizeof(double), "compile this file without -fsingle-precision-constant");

/* Other flags that change results are undone, as are the defaults of Intel's compilers. Multiplications
   may still fuse with additions, which GCC would not do under -std=c11. */
#if defined(__clang__)
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wunknown-pragmas"
#pragma clang diagnostic ignored "-Wignored-pragmas"
#pragma clang diagnostic ignored "-Wunknown-warning-option"
#pragma clang diagnostic error "-Wnan-infinity-disabled"
_Static_assert(sizeof(__builtin_isnan(0.0) + __builtin_isinf(0.0)), "refuses -fno-honor-nans and the like");
#pragma float_control(precise, on)
#pragma clang diagnostic pop
#pragma clang fp contract(fast)
#elif defined(__INTEL_COMPILER) || defined(_MSC_VER)
#pragma float_control(precise, on)
#elif defined(__GNUC__) && (defined(__STRICT_ANSI__) || !__GCC_IEC_559)
#pragma GCC optimize("no-unsafe-math-optimizations", "no-associative-math", "no-reciprocal-math")
#pragma GCC optimize("signed-zeros", "fp-contract=fast")
#endif
