/* Square roots. */
#ifndef OWL_ROOTS_H
#define OWL_ROOTS_H

#include "floats.h"

/* From here up, underflow takes nothing from a square, even from its rounding error. */
static const real LEAST_SQUARE = BY_TYPE(0x1p-100, 0x1p-900);

INLINE vec vec_sqrt(vec x) {
#if X86_BITS
    return X86(sqrt)(x);
#else
    UNROLLED for (int i = 0; i < LANES; i++) x[i] = LIBM(sqrt)(x[i]);
    return x;
#endif
}

/* The same bits without the divider, which is narrower than AVX-512's vectors. The last step of
 * Newton's method is taken both too short and too long: the true root lies between the two, so if
 * they round alike, they are right. Special inputs give NaNs, which differ. */
INLINE vec newton_sqrt(vec x, mask *doubts) {
#if X86_BITS == 512
    const real margin = 0x1p-20; /* the slope's relative error is less than half of this */
    vec inverse = X86(rsqrt14)(x), root = x * inverse, slope = inverse * (real)0.5;
    vec shortfall = fused(-root, slope, splat(0.5));
    root = fused(root, shortfall, root), slope = fused(slope, shortfall, slope);
    if (REAL_BITS == 64) root = fused(fused(-root, root, x), slope, root);
    vec residual = fused(-root, root, x);
    vec near = fused(residual, slope * (1 - margin), root);
    vec far = fused(residual, slope * (1 + margin), root);
    if (!rarely((mask)(near != far) | (mask)(x < LEAST_SQUARE), doubts)) return near;
#endif
    return vec_sqrt(x);
}

INLINE vec sum_of_squares(vec x, vec y) { return multiply_add(x, x, y * y); }

INLINE vec vec_hypot(vec x, vec y, mask *doubts) {
    x = without_sign(x), y = without_sign(y);
    vec small = lesser(x, y), large = greater(y, x); /* so that order can't change the rounding */
    vec sum = sum_of_squares(large, small);
    mask tiny = (mask)(sum < LEAST_SQUARE), huge = ~(mask)(sum < (real)INFINITY);
    if (!rarely(tiny | huge, doubts)) return vec_sqrt(sum);

    const real up = BY_TYPE(0x1p100, 0x1p700);
    vec scale = blend(tiny, splat(up), blend(huge, splat(1 / up), splat(1)));
    vec length = vec_sqrt(sum_of_squares(large * scale, small * scale)) * rough_inverse(scale);
    mask infinite = (mask)(x == (real)INFINITY) | (mask)(y == (real)INFINITY);
    return blend(infinite, splat(INFINITY), length); /* even beside a NaN */
}

#endif
