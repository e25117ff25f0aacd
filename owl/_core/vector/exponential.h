/* Exponentials, logarithms and the activations that are built on them. */
#ifndef OWL_EXPONENTIAL_H
#define OWL_EXPONENTIAL_H

#include "floats.h"
#include "polynomial.h"

static const real LOG_2 = 0.6931471805599453;
static const real LOG2_E = 1.4426950408889634, LOG10_E = 0.4342944819032518;

/* log 2 in two parts. The first is short enough for its product with an exponent to be exact. */
static const real LOG_2_HEAD = BY_TYPE(0x1.62e4p-1f, 0x1.62e42fee00000p-1);
static const real LOG_2_TAIL = BY_TYPE(0x1.7f7d1cp-20f, 0x1.a39ef35793c76p-33);

/* Up to the first size, exp is a normal number. By the second, it is zero or infinite. */
static const real MODEST = BY_TYPE(87, 708), EXP_LIMIT = BY_TYPE(104.2, 746);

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

/* 1 - exp(log(erfc(x))), whose exponent is smooth enough for one polynomial. */
INLINE vec vec_erf(vec x) {
    vec size = at_most(without_sign(x), BY_TYPE(4, 6)); /* where it rounds to 1 */
    vec exponent = size * LONG_POLYNOMIAL(size, ERF_SERIES);
    return with_sign_of(x, without_sign(bounded_expm1(-exponent)));
}

INLINE vec vec_sigmoid(vec x, mask *doubts) {
    vec decay = vec_exp(-without_sign(x), doubts);
    return blend((mask)(x > 0), splat(1), decay) / (1 + decay);
}

INLINE vec log_of_mantissa(factors parts) {
    vec f = parts.mantissa - 1, s = f / (2 + f); /* log(1 + f) = 2 atanh(s), and 2s = f - sf */
    return f - s * (f - s * s * POLYNOMIAL(s * s, ATANH_SERIES));
}

INLINE vec vec_log(vec x, mask *doubts) {
    factors parts = factorise(x, doubts);
    return parts.exponent * LOG_2 + log_of_mantissa(parts);
}

INLINE vec vec_log2(vec x, mask *doubts) {
    factors parts = factorise(x, doubts);
    return parts.exponent + log_of_mantissa(parts) * LOG2_E;
}

/* Only the last sum's rounding is felt at a power of ten, so that the result is whole. */
INLINE vec vec_log10(vec x, mask *doubts) {
    factors parts = factorise(x, doubts);
    vec rest = multiply_add(log_of_mantissa(parts), splat(LOG10_E), parts.exponent * LOG10_2[1]);
    return parts.exponent * LOG10_2[0] + rest;
}

INLINE vec vec_log1p(vec x, mask *doubts) {
    vec sum = 1 + x, modest = at_most(x, 0x1p60), near = 1 + modest;
    vec lost = modest - (near - 1); /* what the sum rounds away */
    return with_sign_of(x, vec_log(sum, doubts) + lost * rough_inverse(near));
}

INLINE vec vec_softplus(vec x, mask *doubts) {
    return at_least(x, 0) + vec_log1p(vec_exp(-without_sign(x), doubts), doubts);
}

INLINE vec vec_xlogy(vec x, vec y, mask *doubts) {
    return blend((mask)(x == 0) & (mask)(y == y), splat(0), x * vec_log(y, doubts));
}

#endif
