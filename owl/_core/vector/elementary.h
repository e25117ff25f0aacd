/* exp, log, sin and the functions built on them. They have no branches or calls, so the
 * compiler vectorises the loops that use them. */
#include <float.h>

#include "vector.h"

#define FRACTION_BITS BY_TYPE(23, 52)
#define EXPONENT_BIAS BY_TYPE(127, 1023)

/* Adding this rounds to a whole number, and leaves it in the low bits of the sum. */
static const real ROUNDER = BY_TYPE(0x1.8p23f, 0x1.8p52);

/* log 2 in two parts. The first is short enough for its product with an exponent to be exact. */
static const real LOG_2_HEAD = BY_TYPE(0x1.62e4p-1f, 0x1.62e42fee00000p-1);
static const real LOG_2_TAIL = BY_TYPE(0x1.7f7d1cp-20f, 0x1.a39ef35793c76p-33);

INLINE real_bits bits_of(real x) {
    real_bits bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

INLINE real from_bits(real_bits bits) {
    real x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

INLINE real nearest_whole(real x) { return (x + ROUNDER) - ROUNDER; }

/* For a whole n in the range of normal exponents. */
INLINE real two_to_the(real n) {
    return from_bits((bits_of(n + ROUNDER) + EXPONENT_BIAS) << FRACTION_BITS);
}

INLINE real polynomial(real x, const real *coefficients, int terms) {
    real total = coefficients[terms - 1];
    UNROLLED for (int i = terms - 2; i >= 0; i--) total = total * x + coefficients[i];
    return total;
}

/* Write exp(x) as (1 + p) * 2^n: return p and set n. Taylor's series suffices, as what is left
 * of x is at most log(2) / 2. */
INLINE real split_exp(real x, real *n) {
    static const real inverse_factorials[] = {
        1. / 2,     1. / 6,      1. / 24,      1. / 120,      1. / 720,       1. / 5040,
        1. / 40320, 1. / 362880, 1. / 3628800, 1. / 39916800, 1. / 479001600, 1. / 6227020800,
    };
    *n = nearest_whole(x * (real)1.4426950408889634);
    real rest = (x - *n * LOG_2_HEAD) - *n * LOG_2_TAIL;
    return rest + rest * rest * polynomial(rest, inverse_factorials, BY_TYPE(6, 12));
}

INLINE real real_exp(real x) {
    const real limit = BY_TYPE(105, 750); /* beyond it, the result is 0 or infinite anyway */
    x = x > limit ? limit : x;
    x = x < -limit ? -limit : x;
    real n, p = split_exp(x, &n);
    real half = nearest_whole(n / 2); /* two factors reach the subnormals; one would not */
    return (1 + p) * two_to_the(half) * two_to_the(n - half);
}

INLINE real real_log(real x) {
    static const real atanh_series[] = {2. / 3,  2. / 5,  2. / 7,  2. / 9,  2. / 11,
                                        2. / 13, 2. / 15, 2. / 17, 2. / 19, 2. / 21};
    const real_bits root_half = bits_of(0.7071067811865476);
    int subnormal = x < BY_TYPE(FLT_MIN, DBL_MIN);
    real normal = x * (subnormal ? (real)0x1p60 : 1);

    /* normal = (1 + f) * 2^n, with 1 + f between the square roots of 1/2 and 2. */
    real_bits shifted = bits_of(normal) + (bits_of(1) - root_half);
    real f = from_bits((shifted & (((real_bits)1 << FRACTION_BITS) - 1)) + root_half) - 1;
    real n = from_bits(bits_of(ROUNDER) + (shifted >> FRACTION_BITS)) - (ROUNDER + EXPONENT_BIAS);
    n -= subnormal ? (real)60 : 0;

    real s = f / (2 + f); /* log(1 + f) = 2 atanh(s), and 2s = f - sf */
    real correction = s * (f - s * s * polynomial(s * s, atanh_series, BY_TYPE(4, 10)));
    real y = n * LOG_2_HEAD + (f - (correction - n * LOG_2_TAIL));
    y = x < (real)INFINITY ? y : x;
    y = x == 0 ? -(real)INFINITY : y;
    return x < 0 ? (real)NAN : y;
}

/* For x of at most 40 in size. */
INLINE real modest_expm1(real x) {
    real n, p = split_exp(x, &n);
    return two_to_the(n) * p + (two_to_the(n) - 1);
}

INLINE real real_expm1(real x) {
    real y = x > 40 ? real_exp(x) : modest_expm1(x < -40 ? -40 : x);
    return x == 0 ? x : y;
}

INLINE real real_tanh(real x) {
    real size = LIBM(fabs)(x);
    real expm1 = modest_expm1(size > 20 ? 40 : 2 * size); /* tanh(20) rounds to 1 */
    return LIBM(copysign)(expm1 / (expm1 + 2), x);
}

INLINE real real_sigmoid(real x) {
    real decay = real_exp(-LIBM(fabs)(x));
    return (x > 0 ? 1 : decay) / (1 + decay);
}

INLINE real real_sech_squared(real x) {
    real decay = real_exp(-2 * LIBM(fabs)(x));
    return 4 * decay / (1 + decay * (2 + decay));
}

INLINE real real_log1p(real x) {
    real sum = 1 + x, lost = (x - (sum - 1)) / sum; /* what the sum rounds away */
    real y = real_log(sum) + ((sum > 0) & (sum < (real)INFINITY) ? lost : 0);
    return sum == 1 ? x : y;
}

INLINE real real_softplus(real x) { return (x > 0 ? x : 0) + real_log1p(real_exp(-LIBM(fabs)(x))); }

/* Up to this size, the product of a count of quarter turns and a part of pi / 2 is exact. */
static const real LARGEST_ANGLE = BY_TYPE(6400, 1.6e6);

/* The sine of x plus a number of quarter turns, for x no larger than that. */
INLINE real turned_sine(real x, int turns) {
#if REAL_BITS == 32
    static const real half_pi[] = {0x1.922p+0, -0x1.2aep-18, -0x1.deap-31, 0x1.184p-44, 0x1.a62634p-58};
#else
    static const real half_pi[] = {0x1.921fb544p+0, 0x1.0b4611a6p-34, 0x1.3198a2ep-69,
                                   0x1.b839a252049c1p-104};
#endif
    static const real sine_series[] = {
        -1. / 6,        1. / 120,        -1. / 5040,          1. / 362880,
        -1. / 39916800, 1. / 6227020800, -1. / 1307674368000, 1. / 355687428096000,
    };
    static const real cosine_series[] = {
        -1. / 2,       1. / 24,        -1. / 720,         1. / 40320,
        -1. / 3628800, 1. / 479001600, -1. / 87178291200, 1. / 20922789888000,
    };
    real n = nearest_whole(x * (real)0.6366197723675814), rest = x;
    UNROLLED for (int i = 0; i < BY_TYPE(5, 4); i++) rest -= n * half_pi[i];
    real square = rest * rest;
    real sine = rest + rest * square * polynomial(square, sine_series, BY_TYPE(4, 8));
    real cosine = 1 + square * polynomial(square, cosine_series, BY_TYPE(5, 8));

    real_bits quadrant = bits_of(n + ROUNDER) + turns, is_odd = -(quadrant & 1);
    real_bits chosen = (bits_of(cosine) & is_odd) | (bits_of(sine) & ~is_odd);
    real y = from_bits(chosen ^ (quadrant >> 1 << (REAL_BITS - 1)));
    return (turns == 0) & (x == 0) ? x : y; /* which keeps the sign of zero */
}
