/* exp, log, sin and the functions built on them, each within 4 ulp. `doubts` is for `rarely`.
 *
 * A lane's result depends on that lane alone. AVX2 and AVX-512 must round alike too, since an
 * array's size chooses between them. */
#ifndef OWL_ELEMENTARY_H
#define OWL_ELEMENTARY_H

#include "coefficients.h"
#include "floats.h"

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
#define POLYNOMIAL(x, coefficients) polynomial(x, coefficients, COUNT(coefficients))

static const real LOG2_E = 1.4426950408889634;

/* log 2 in two parts. The first is short enough for its product with an exponent to be exact. */
static const real LOG_2_HEAD = BY_TYPE(0x1.62e4p-1f, 0x1.62e42fee00000p-1);
static const real LOG_2_TAIL = BY_TYPE(0x1.7f7d1cp-20f, 0x1.a39ef35793c76p-33);

/* Up to the first size, exp is a normal number. By the second, it is zero or infinite. */
static const real MODEST = BY_TYPE(87, 708), EXP_LIMIT = BY_TYPE(104.2, 746);

INLINE vec polynomial(vec x, const real *coefficients, int terms) {
    vec total = splat(coefficients[terms - 1]);
    UNROLLED for (int i = terms - 2; i >= 0; i--) total = total * x + coefficients[i];
    return total;
}

/* Write x as n log 2 + r, with n whole: set n and return r. */
INLINE vec reduce_by_log_2(vec x, rounded *n) {
    *n = round_to(x * LOG2_E, 0);
    return (x - n->value * LOG_2_HEAD) - n->value * LOG_2_TAIL;
}

/* Set n, and return exp(x) / 2^n. */
INLINE vec unscaled_exp(vec x, rounded *n) {
    vec r = reduce_by_log_2(x, n);
    return 1 + r * (1 + r * POLYNOMIAL(r, EXP_SERIES));
}

INLINE vec vec_exp(vec x, mask *doubts) {
    rounded n;
    if (!SCALES_FREELY && !rarely((mask)(without_sign(x) > MODEST), doubts)) {
        vec y = unscaled_exp(x, &n);
        return y * two_to_the(n);
    }
    vec y = unscaled_exp(at_most(SCALES_FREELY ? x : at_least(x, -EXP_LIMIT), EXP_LIMIT), &n);
    /* Intel's cores take ten times as long to underflow to zero as to scale it. */
    return scaled(blend((mask)(x < -EXP_LIMIT), splat(0), y), n);
}

/* For x of MODEST size. */
INLINE vec bounded_expm1(vec x) {
    rounded n;
    vec r = reduce_by_log_2(x, &n), power = two_to_the(n);
    return power * (r + r * r * POLYNOMIAL(r, EXP_SERIES)) + (power - 1);
}

INLINE vec vec_expm1(vec x, mask *doubts) {
    const mask huge = (mask)(x > MODEST);
    vec y = with_sign_of(x, bounded_expm1(at_least(x, -MODEST)));
    return rarely(huge, doubts) ? blend(huge, vec_exp(x, NULL), y) : y;
}

INLINE vec vec_tanh(vec x) {
    vec size = at_most(without_sign(x), 20); /* tanh(20) rounds to 1 */
    vec grown = bounded_expm1(size + size);
    return with_sign_of(x, grown / (grown + 2));
}

INLINE vec vec_sigmoid(vec x, mask *doubts) {
    vec decay = vec_exp(-without_sign(x), doubts);
    return blend((mask)(x > 0), splat(1), decay) / (1 + decay);
}

INLINE vec vec_sech_squared(vec x, mask *doubts) {
    vec decay = vec_exp(-without_sign(x + x), doubts);
    return 4 * decay / (1 + decay * (2 + decay));
}

INLINE vec vec_log(vec x, mask *doubts) {
    factors parts = factorise(x, doubts);
    vec f = parts.mantissa - 1, s = f / (2 + f); /* log(1 + f) = 2 atanh(s), and 2s = f - sf */
    vec rest = f - s * (f - s * s * POLYNOMIAL(s * s, ATANH_SERIES));
    return parts.exponent * (real)0.6931471805599453 + rest;
}

INLINE vec vec_log1p(vec x, mask *doubts) {
    vec sum = 1 + x, modest = at_most(x, 0x1p60), near = 1 + modest;
    vec lost = modest - (near - 1); /* what the sum rounds away */
    vec inverse = (vec)(2 * bits_of(1) - (words)near); /* within an eighth, and exact at 1 */
    return with_sign_of(x, vec_log(sum, doubts) + lost * inverse);
}

INLINE vec vec_softplus(vec x, mask *doubts) {
    return at_least(x, 0) + vec_log1p(vec_exp(-without_sign(x), doubts), doubts);
}

INLINE vec vec_xlogy(vec x, vec y, mask *doubts) {
    return blend((mask)(x == 0) & (mask)(y == y), splat(0), x * vec_log(y, doubts));
}

/* Up to this size, the parts of pi / 2 give what is left of an angle to full precision. */
static const real LARGEST_ANGLE = FUSES ? BY_TYPE(1e5, 1e12) : BY_TYPE(6400, 1.6e6);

/* The sine of x plus a number of quarter turns. Each lane takes the sine's series or the
 * cosine's, so that no result exceeds 1 and small angles are exact. */
INLINE vec turned_sine(vec x, int turns, mask *doubts) {
    rounded n = round_to(x * (real)0.6366197723675814, 0);
    vec r = x;
    if (FUSES) {
        UNROLLED for (int i = 0; i < COUNT(HALF_PI); i++) r = fused(n.value, splat(-HALF_PI[i]), r);
    } else {
        UNROLLED for (int i = 0; i < COUNT(HALF_PI_SHORT); i++) r -= n.value * HALF_PI_SHORT[i];
    }

    const int last = COUNT(SINE_SERIES) - 1;
    words quadrant = n.steps + turns;
    vec square = r * r, series = by_parity(quadrant, SINE_SERIES[last], COSINE_SERIES[last]);
    UNROLLED for (int i = last - 1; i >= 0; i--)
        series = series * square + by_parity(quadrant, SINE_SERIES[i], COSINE_SERIES[i]);
    vec y = blend((mask)((quadrant & 1) == 0), r, splat(1)) * (1 + square * series);
    y = (vec)((words)y ^ (quadrant << (REAL_BITS - 2) & SIGN_BIT));

    mask huge = (mask)(without_sign(x) > LARGEST_ANGLE);
    if (rarely(huge, doubts))
        for (int i = 0; i < LANES; i++)
            if (huge[i]) y[i] = turns ? LIBM(cos)(x[i]) : LIBM(sin)(x[i]);
    return y;
}

#endif
