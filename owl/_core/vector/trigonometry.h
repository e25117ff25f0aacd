/* The circular functions and their inverses. */
#ifndef OWL_TRIGONOMETRY_H
#define OWL_TRIGONOMETRY_H

#include "floats.h"
#include "polynomial.h"
#include "roots.h"

static const real RIGHT_ANGLE = 1.5707963267948966;

/* Up to this size, the parts of pi / 2 give what is left of an angle to full precision. */
static const real LARGEST_ANGLE = FUSES ? BY_TYPE(1e5, 1e12) : BY_TYPE(6400, 1.6e6);

/* Write x as n pi / 2 + r, with n whole: set n and return r. */
INLINE vec reduce_by_half_pi(vec x, rounded *n) {
    *n = round_to(x * (real)0.6366197723675814, 0);
    if (FUSES) {
        UNROLLED for (int i = 0; i < COUNT(HALF_PI); i++)
            x = fused(n->value, splat(-HALF_PI[i]), x);
    } else {
        UNROLLED for (int i = 0; i < COUNT(HALF_PI_SHORT); i++) x -= n->value * HALF_PI_SHORT[i];
    }
    return x;
}

/* Mend y = f(x) where the angle is too large to have been reduced. */
INLINE vec or_from_library(real (*f)(real), vec x, vec y, mask *doubts) {
    mask huge = (mask)(without_sign(x) > LARGEST_ANGLE);
    if (rarely(huge, doubts))
        for (int i = 0; i < LANES; i++)
            if (huge[i]) y[i] = f(x[i]);
    return y;
}

/* The sine of x plus a number of quarter turns. Each lane takes the sine's series or the
 * cosine's, so that no result exceeds 1 and small angles are exact. */
INLINE vec turned_sine(vec x, int turns, mask *doubts) {
    rounded n;
    vec r = reduce_by_half_pi(x, &n);
    const int last = COUNT(SINE_SERIES) - 1;
    words quadrant = n.steps + turns;
    vec square = r * r, series = by_parity(quadrant, SINE_SERIES[last], COSINE_SERIES[last]);
    UNROLLED for (int i = last - 1; i >= 0; i--)
        series = series * square + by_parity(quadrant, SINE_SERIES[i], COSINE_SERIES[i]);
    vec y = blend((mask)((quadrant & 1) == 0), r, splat(1)) * (1 + square * series);
    y = (vec)((words)y ^ (quadrant << (REAL_BITS - 2) & SIGN_BIT));
    return or_from_library(turns ? LIBM(cos) : LIBM(sin), x, y, doubts);
}

/* r cot r has a much shorter series than tan r, and one division serves for either quadrant. */
INLINE vec vec_tan(vec x, mask *doubts) {
    rounded n;
    vec r = reduce_by_half_pi(x, &n), run = 1 + r * r * POLYNOMIAL(r * r, COTANGENT_SERIES);
    mask even = (mask)((n.steps & 1) == 0);
    return or_from_library(LIBM(tan), x, blend(even, r, -run) / blend(even, run, r), doubts);
}

/* start + k asin(s), given u = k s and the square of s. */
INLINE vec plus_arcsine(vec start, vec u, vec square) {
    return (start + u) + u * square * LONG_POLYNOMIAL(square, ASIN_SERIES);
}

/* Beyond 1/2, these two use acos(x) = 2 asin(s), where s^2 = (1 - x) / 2. */
INLINE vec vec_asin(vec x) {
    vec size = without_sign(x), square = (real)0.5 - (real)0.5 * size;
    mask steep = (mask)(size > (real)0.5);
    vec start = blend(steep, splat(RIGHT_ANGLE), splat(0));
    vec u = blend(steep, -2 * vec_sqrt(square), size);
    return with_sign_of(x, plus_arcsine(start, u, lesser(square, x * x)));
}

INLINE vec vec_acos(vec x) {
    vec size = without_sign(x), square = (real)0.5 - (real)0.5 * size;
    mask steep = (mask)(size > (real)0.5);
    vec start = RIGHT_ANGLE - times_sign_of(x, blend(steep, splat(RIGHT_ANGLE), splat(0)));
    vec u = times_sign_of(x, blend(steep, 2 * vec_sqrt(square), -size));
    return plus_arcsine(start, u, lesser(square, x * x));
}

/* For t from 0 to 1. The limit makes 4 atan(1) exactly pi. */
INLINE vec bounded_atan(vec t) {
    return at_most(t + t * (t * t) * LONG_POLYNOMIAL(t * t, ATAN_SERIES), RIGHT_ANGLE / 2);
}

INLINE vec vec_atan(vec x) {
    vec size = without_sign(x), angle = bounded_atan(at_most(size, 1) / at_least(size, 1));
    return with_sign_of(x, blend((mask)(size > 1), RIGHT_ANGLE - angle, angle));
}

INLINE vec vec_atan2(vec y, vec x, mask *doubts) {
    vec rise = without_sign(y), run = without_sign(x), t = lesser(rise, run) / greater(run, rise);
    if (rarely((mask)(t != t), doubts)) /* two zeros or two infinities */
        t = blend((mask)(rise == run), blend((mask)(run == 0), run, splat(1)), t);

    /* Measure from the nearest axis. */
    mask steep = (mask)(rise > run);
    vec axis = RIGHT_ANGLE - times_sign_of(x, blend(steep, splat(0), splat(RIGHT_ANGLE)));
    vec angle = times_sign_of(x, bounded_atan(t));
    return with_sign_of(y, blend(steep, axis - angle, axis + angle));
}

#endif
