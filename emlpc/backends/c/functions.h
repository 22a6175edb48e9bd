/* Pointwise functions of vectors. Each gives NaN for NaN. Only the first `live` lanes need be right. */

#define EACH(name, x) each(LIBM(name), x, live)

SOMETIMES vec each(real (*function)(real), vec x, int live) {
  real lanes[LANES];
  STORE(lanes, x);
  for (int k = 0; k < live; k++) lanes[k] = function(lanes[k]);
  return LOAD(lanes);
}

SOMETIMES vec each_power(vec x, real exponent, int live) {
  real lanes[LANES];
  STORE(lanes, x);
  for (int k = 0; k < live; k++) lanes[k] = LIBM(pow)(lanes[k], exponent);
  return LOAD(lanes);
}

INLINE vec sign(vec x) { return WHERE(x > 0, NUMBER(1), WHERE(x < 0, NUMBER(-1), x)); }

#if LANES > 1
INLINE vec absolute(vec x) { return (vec)((bits)x & ~(bits)NUMBER(-0.0)); }
#else
INLINE vec absolute(vec x) { return LIBM(fabs)(x); }
#endif

/* To `pow` with a half exponent, minus infinity and minus 0 are positive. */
INLINE vec base_of_root(vec x) { return WHERE((x == -(real)INFINITY) | (x == 0), absolute(x), x); }

INLINE vec square_root(vec x) {
#if MASKED_BYTES && REAL_BYTES == 4
  __asm__("vsqrtps %1, %0" : "=v"(x) : "v"(x));
  return x;
#elif MASKED_BYTES
  __asm__("vsqrtpd %1, %0" : "=v"(x) : "v"(x));
  return x;
#else
  return each(LIBM(sqrt), x, LANES);
#endif
}

#if REAL_BYTES == 4 && LANES > 1

/* Adding 1.5 * 2^23 rounds a number below 2^22 to a whole one, which the sum's last bits then hold. */
#define ROUNDER 12582912.0f

INLINE vec rounded_down(vec x) {
  const vec magic = WHERE(x < 0, NUMBER(-8388608.0f), NUMBER(8388608.0f)), nearest = stored(x + magic) - magic;
  return WHERE(absolute(x) < 8388608.0f, WHERE(nearest > x, nearest - 1, nearest), x);
}

/* With x = n ln 2 + r, it gives exp(r) - 1 by its series, and n. ln 2 is in two parts, the first exact. */
INLINE vec reduced_exponential(vec x, bits *n) {
  const vec rounded = stored(x * 1.44269504f + ROUNDER), whole = rounded - ROUNDER;
  const vec r = (x - whole * 0.693145752f) - whole * 1.42860677e-6f;
  const vec tail = 1.0f / 24 + r * (1.0f / 120 + r * (1.0f / 720 + r * (1.0f / 5040)));
  *n = ((bits)rounded & 1023) - (((bits)rounded & 512) << 1);
  return r + r * r * (0.5f + r * (1.0f / 6 + r * tail));
}

INLINE vec power_of_two(bits n) { return (vec)(((n + 127) & 255) << 23); }

INLINE vec within(vec x, real low, real high) {
  x = WHERE(x < low, SPLAT(low), x);
  return WHERE(x > high, SPLAT(high), x);
}

/* 2^n is taken in two halves, so that the result can overflow or vanish as it should. */
INLINE vec exponential(vec x) {
  bits n;
  const vec series = reduced_exponential(within(x, -110.0f, 90.0f), &n);
  return (1 + series) * power_of_two(n >> 1) * power_of_two(n - (n >> 1));
}

/* It is used for x up to 0 alone. */
INLINE vec exp_minus_1(vec x) {
  bits n;
  const vec series = reduced_exponential(within(x, -30.0f, 30.0f), &n), scale = power_of_two(n);
  return series * scale + (scale - 1);
}

/* At the ends, 2^n is 0 and infinity. */
INLINE vec sigmoid(vec x) {
  bits n;
  const vec series = reduced_exponential(within(-x, -88.0f, 88.8f), &n);
  return 1 / (1 + (1 + series) * power_of_two(n));
}

INLINE vec hyperbolic_tangent(vec x) {
  const vec m = exp_minus_1(-2 * absolute(x)), size = -m / (2 + m);
  return WHERE(x < 0, -size, size);
}

/* Whether each live lane lies between the two. If not, libm knows what to do at the extremes. */
INLINE int are_between(vec x, real low, real high, int live) {
  return sum_of_lanes(ONLY(WHERE((x > low) & (x < high), NUMBER(0), NUMBER(1)), live, 0)) == 0;
}

/* With x = m 2^n and m near 1, log m = 2 atanh((m - 1) / (m + 1)), whose series is short. */
SOMETIMES vec logarithm(vec x, int live) {
  if (!are_between(x, 1e-37f, 1e38f, live)) return EACH(log, x);
  const bits shifted = ((bits)x & 0x3fffffff) + 0x004afb0d; /* so that the exponent steps at the root of 2 */
  const bits n = (shifted >> 23) + ((bits)x >> 30 & 1) * 128 - 127;
  const vec m = (vec)((shifted & 0x007fffff) + 0x3f3504f3), u = (m - 1) / (m + 1), s = u * u;
  const vec whole = stored((vec)((bits)NUMBER(ROUNDER) + n)) - ROUNDER;
  return whole * 0.693147181f + 2 * u * (1 + s * (1.0f / 3 + s * (1.0f / 5 + s * (1.0f / 7 + s * (1.0f / 9)))));
}

/* The second term makes up for the rounding of 1 + x. */
SOMETIMES vec log_1_plus(vec x, int live) {
  if (!are_between(x, -1, 1e37f, live)) return EACH(log1p, x);
  const vec y = stored(1 + x);
  return logarithm(y, live) + stored(x - stored(y - 1)) / y;
}

SOMETIMES vec area_sine(vec x, int live) {
  if (!are_between(x, -1e18f, 1e18f, live)) return EACH(asinh, x);
  const vec size = log_1_plus(absolute(x) + x * x / (1 + square_root(1 + x * x)), live);
  return WHERE(x < 0, -size, size);
}

/* sin(x + quarters * pi/2). With x = n pi/2 + r, it is the sine or the cosine of r, by their series. */
SOMETIMES vec sine(vec x, int quarters, int live) {
  if (!are_between(x, -1000, 1000, live)) return quarters ? EACH(cos, x) : EACH(sin, x);
  const vec rounded = stored(x * 0.636619772f + ROUNDER), whole = rounded - ROUNDER;
  const vec r = ((x - whole * 1.5703125f) - whole * 4.83751297e-4f) - whole * 7.54978995e-8f, s = r * r;
  const vec odd = r + r * s * (-1.0f / 6 + s * (1.0f / 120 + s * (-1.0f / 5040 + s * (1.0f / 362880))));
  const vec even = 1 + s * (-0.5f + s * (1.0f / 24 + s * (-1.0f / 720 + s * (1.0f / 40320 - s * (1.0f / 3628800)))));
  const bits n = ((bits)rounded & 3) + quarters;
  const vec size = WHERE((n & 1) == 0, odd, even);
  return WHERE((n & 2) == 0, size, -size);
}

#else

INLINE vec rounded_down(vec x) { return each(LIBM(floor), x, LANES); }
INLINE vec exponential(vec x) { return each(LIBM(exp), x, LANES); }
INLINE vec exp_minus_1(vec x) { return each(LIBM(expm1), x, LANES); }
INLINE vec sigmoid(vec x) { return 1 / (1 + exponential(-x)); }
INLINE vec hyperbolic_tangent(vec x) { return each(LIBM(tanh), x, LANES); }
INLINE vec logarithm(vec x, int live) { return EACH(log, x); }
INLINE vec log_1_plus(vec x, int live) { return EACH(log1p, x); }
INLINE vec area_sine(vec x, int live) { return EACH(asinh, x); }
INLINE vec sine(vec x, int quarters, int live) { return quarters ? EACH(cos, x) : EACH(sin, x); }

#endif
