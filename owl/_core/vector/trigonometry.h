/* The circular functions. */
#ifndef OWL_TRIGONOMETRY_H
#define OWL_TRIGONOMETRY_H

#include "floats.h"
#include "polynomial.h"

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
