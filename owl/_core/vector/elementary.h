/* exp, log, sin, pow and the functions built on them, each within 4 ulp. A lane's result depends
 * on that lane alone. `doubts` is for `rarely`. */
#ifndef OWL_ELEMENTARY_H
#define OWL_ELEMENTARY_H

#include "coefficients.h"
#include "floats.h"

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
#define POLYNOMIAL(x, coefficients) polynomial(x, coefficients, COUNT(coefficients))

/* With one shuffle to look up 16 numbers, a table is quicker than a longer series. */
enum { TABLES_PAY = VECTOR_BYTES == 64 };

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

/* x - n log 2 */
INLINE vec beyond_powers(vec x, rounded n) {
    return (x - n.value * LOG_2_HEAD) - n.value * LOG_2_TAIL;
}

/* 2^(n - floor(n)) exp(r), for n in sixteenths. Its error is little more than one rounding. */
INLINE vec exp_by_table(rounded n, vec r) {
    vec power = look_up(POWER_HEADS, n.steps);
    vec growth = r * (1 + r * POLYNOMIAL(r, SHORT_EXP_SERIES)) + look_up(POWER_TAILS, n.steps);
    return power + power * growth;
}

/* Set n, and return exp(x) / 2^floor(n). */
INLINE vec unscaled_exp(vec x, rounded *n) {
    const int by_table = TABLES_PAY && REAL_BITS == 64;
    *n = round_to(x * LOG2_E, by_table ? 4 : 0);
    vec r = beyond_powers(x, *n);
    return by_table ? exp_by_table(*n, r) : 1 + r * (1 + r * POLYNOMIAL(r, EXP_SERIES));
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
    rounded n = round_to(x * LOG2_E, 0);
    vec r = beyond_powers(x, n), power = two_to_the(n);
    return power * (r + r * r * POLYNOMIAL(r, EXP_SERIES)) + (power - 1);
}

INLINE vec vec_expm1(vec x, mask *doubts) {
    const mask huge = (mask)(x > MODEST);
    vec y = with_sign_of(x, bounded_expm1(at_least(x, -80)));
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

/* log x = head + tail + log(1 + r), where the head and r are exact and r is small. */
typedef struct {
    vec head, tail, r;
} log_terms;

INLINE log_terms log_by_table(factors x) {
    words j = round_to(x.mantissa * 20, 0).steps;
    return (log_terms){x.exponent * LOG_2_HEAD + look_up(LOG_HEADS, j),
                       x.exponent * LOG_2_TAIL + look_up(LOG_TAILS, j),
                       fused(x.mantissa, look_up(INVERSES, j), splat(-1))};
}

INLINE vec vec_log(vec x, mask *doubts) {
    factors parts = factorise(x, doubts);
    if (TABLES_PAY) {
        log_terms t = log_by_table(parts);
        return (t.head + t.r) + (t.tail + t.r * t.r * POLYNOMIAL(t.r, LOG_SERIES));
    }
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

INLINE mask is_whole(vec x) {
    const real all_whole = (real_bits)1 << FRACTION_BITS;
    vec size = at_most(without_sign(x), all_whole);
    return (mask)((size + all_whole) - all_whole == size);
}

/* exp(y log |x|), with the logarithm carried in two parts since y magnifies its error. Modest
 * results are within 0.6 ulp, so a power that a float can hold, such as 10^3, is exact. */
INLINE vec vec_pow(vec x, vec y, mask *doubts) {
    if (!FUSES) {
        for (int i = 0; i < LANES; i++) x[i] = LIBM(pow)(x[i], y[i]);
        return x;
    }
    log_terms t = log_by_table(factorise(without_sign(x), doubts));
    vec linear = t.head + t.r, half = t.r * (real)-0.5, high = fused(half, t.r, linear);
    vec lost = ((t.head - linear) + t.r) + fused(half, t.r, linear - high);
    vec low = lost + (t.tail + t.r * t.r * t.r * POLYNOMIAL(t.r, LONG_LOG_SERIES));

    vec z = y * high, z_low = fused(y, low, fused(y, high, -z));
    rounded n = round_to((z + z_low) * LOG2_E, 4);
    vec r = fused(n.value, splat(-LOG_2_HEAD), z) + (z_low - n.value * LOG_2_TAIL);
    vec power = scaled(exp_by_table(n, r), n);

    mask in_range = (mask)(without_sign(z) < EXP_LIMIT), negative = (mask)((mask)x < 0);
    if (rarely(~in_range | negative, doubts)) {
        power = blend(in_range, power, at_least(z * (real)INFINITY, 0));
        power = blend((mask)(y == 0) | (mask)(without_sign(x) == 1), splat(1), power);
        mask whole = is_whole(y), odd = whole & ~is_whole(y * (real)0.5);
        power = blend(negative & odd, -power, power);
        power = blend((mask)(x < 0) & (mask)(x > -(real)INFINITY) & ~whole, splat(NAN), power);
    }
    return power;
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
