/* The hyperbolic functions and their inverses. */
#ifndef OWL_HYPERBOLIC_H
#define OWL_HYPERBOLIC_H

#include "exponential.h"
#include "roots.h"

/* (exp(size) + sign exp(-size)) / 2. With size = n log 2 + r, the addition formulas need no
 * division, and the even and odd terms of exp's series give cosh r and sinh r. */
INLINE vec mean_of_exps(vec size, real sign, mask *doubts) {
    rounded n;
    vec r = reduce_by_log_2(size, &n), square = r * r;
    vec even = square * alternate_terms(square, EXP_SERIES, 0, COUNT(EXP_SERIES));
    vec odd = r + r * square * alternate_terms(square, EXP_SERIES, 1, COUNT(EXP_SERIES));
    vec power = two_to_the(n), inverse = rough_inverse(power);
    vec value = power + sign * inverse, slope = power - sign * inverse;
    vec y = (value + multiply_add(slope, odd, value * even)) * (real)0.5;

    mask huge = (mask)(size > MODEST);
    if (rarely(huge, doubts)) { /* halve first, as exp overflows sooner */
        vec half = unscaled_exp(at_most(size, EXP_LIMIT), &n) * (real)0.5;
        y = blend(huge, scaled(half, n), y);
    }
    return y;
}

INLINE vec vec_sinh(vec x, mask *doubts) {
    return with_sign_of(x, mean_of_exps(without_sign(x), -1, doubts));
}

INLINE vec vec_cosh(vec x, mask *doubts) { return mean_of_exps(without_sign(x), 1, doubts); }

INLINE vec vec_tanh(vec x) {
    vec size = at_most(without_sign(x), 20); /* tanh(20) rounds to 1 */
    vec grown = bounded_expm1(size + size);
    return with_sign_of(x, grown / (grown + 2));
}

INLINE vec vec_sech_squared(vec x, mask *doubts) {
    vec decay = vec_exp(-without_sign(x + x), doubts);
    return 4 * decay / (1 + decay * (2 + decay));
}

/* Mend y = asinh(x) or acosh(x) where x's square may have overflowed. There both are log 2x. */
INLINE vec or_asymptote(vec x, vec y, mask *doubts) {
    mask huge = (mask)(x > (real)0x1p60);
    return rarely(huge, doubts) ? blend(huge, vec_log(x, NULL) + LOG_2, y) : y;
}

/* Each inverse is a logarithm, whose argument's excess over 1 is formed without cancellation. */
INLINE vec vec_asinh(vec x, mask *doubts) {
    vec size = without_sign(x), square = x * x;
    vec excess = size + square / (1 + vec_sqrt(1 + square));
    return with_sign_of(x, or_asymptote(size, vec_log1p(excess, doubts), doubts));
}

INLINE vec vec_acosh(vec x, mask *doubts) {
    vec t = at_least(x, 0) - 1; /* so that the root is NaN for every x below 1 */
    vec excess = t + vec_sqrt(t * t + (t + t));
    return or_asymptote(x, vec_log1p(excess, doubts), doubts);
}

INLINE vec vec_atanh(vec x, mask *doubts) {
    vec size = at_most(without_sign(x), 2); /* a huge one would cancel to 0, not give NaN */
    vec twice = size + size, excess = twice + twice * (size / (1 - size));
    return with_sign_of(x, vec_log1p(excess, doubts) * (real)0.5);
}

#endif
