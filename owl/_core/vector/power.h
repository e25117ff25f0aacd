/* x^y as exp(y log |x|). Since y magnifies the logarithm's error, both halves use tables to carry
 * more bits than a float holds. Short of the extremes the error is then little more than the last
 * rounding's, so a power that a float can hold, such as 10^3, is exact. */
#ifndef OWL_POWER_H
#define OWL_POWER_H

#include "exponential.h"

/* The sum of two parts, of which the second is below a thousandth of the first. */
typedef struct {
    vec high, low;
} two_part;

/* log x = head + tail + log(1 + r), where the head and r are exact and r is small. */
INLINE two_part long_log(vec x, mask *doubts) {
    factors parts = factorise(x, doubts);
    words j = round_to(parts.mantissa * 20, 0).steps;
    vec r = fused(parts.mantissa, look_up(INVERSES, j), splat(-1));
    vec head = parts.exponent * LOG_2_HEAD + look_up(LOG_HEADS, j);
    vec tail = parts.exponent * LOG_2_TAIL + look_up(LOG_TAILS, j);

    vec linear = head + r, half = r * (real)-0.5, high = fused(half, r, linear);
    vec lost = ((head - linear) + r) + fused(half, r, linear - high);
    return (two_part){high, lost + (tail + r * r * r * POLYNOMIAL(r, LOG_SERIES))};
}

/* For z below EXP_LIMIT in size. Here z = n log 2 + r, with n in sixteenths. */
INLINE vec long_exp(two_part z) {
    rounded n = round_to((z.high + z.low) * LOG2_E, 4);
    vec r = fused(n.value, splat(-LOG_2_HEAD), z.high) + (z.low - n.value * LOG_2_TAIL);
    vec power = look_up(POWER_HEADS, n.steps);
    vec growth = r * (1 + r * POLYNOMIAL(r, SHORT_EXP_SERIES)) + look_up(POWER_TAILS, n.steps);
    return scaled(power + power * growth, n);
}

INLINE mask is_whole(vec x) {
    const real all_whole = (real_bits)1 << FRACTION_BITS;
    vec size = at_most(without_sign(x), all_whole);
    return (mask)((size + all_whole) - all_whole == size);
}

INLINE vec vec_pow(vec x, vec y, mask *doubts) {
    if (!FUSES) {
        for (int i = 0; i < LANES; i++) x[i] = LIBM(pow)(x[i], y[i]);
        return x;
    }
    two_part logarithm = long_log(without_sign(x), doubts);
    vec z = y * logarithm.high;
    vec power = long_exp((two_part){z, fused(y, logarithm.low, fused(y, logarithm.high, -z))});

    mask in_range = (mask)(without_sign(z) < EXP_LIMIT), negative = (mask)((mask)x < 0);
    if (rarely(~in_range | negative, doubts)) { /* the special cases of C99 */
        power = blend(in_range, power, at_least(z * (real)INFINITY, 0));
        power = blend((mask)(y == 0) | (mask)(without_sign(x) == 1), splat(1), power);
        mask whole = is_whole(y), odd = whole & ~is_whole(y * (real)0.5);
        power = blend(negative & odd, -power, power);
        power = blend((mask)(x < 0) & (mask)(x > -(real)INFINITY) & ~whole, splat(NAN), power);
    }
    return power;
}

#endif
