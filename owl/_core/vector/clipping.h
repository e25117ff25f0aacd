/* Maxima, minima and clipping, and the share of their derivative that the first operand gets. */
#ifndef OWL_CLIPPING_H
#define OWL_CLIPPING_H

#include "floats.h"

/* As in NumPy, a NaN on either side is the result, and of two zeros the second is. */
INLINE vec vec_maximum(vec a, vec b) { return blend((mask)(a != a), a, greater(b, a)); }
INLINE vec vec_minimum(vec a, vec b) { return blend((mask)(a != a), a, lesser(b, a)); }

INLINE vec half_unless(mask chosen) { return (vec)(~chosen & (mask)splat(0.5)); }

/* 0 where a is less than b, a half at a tie, and 1 elsewhere. */
INLINE vec vec_share(vec a, vec b) {
    return half_unless((mask)(a < b)) + half_unless((mask)(a <= b));
}

/* These two are for limits that are in order, and differ. */
INLINE vec vec_clip(vec x, vec low, vec high) {
    return blend((mask)(x <= low), low, blend((mask)(high <= x), high, x));
}

INLINE vec vec_clip_share(vec x, vec low, vec high) {
    return half_unless((mask)(x < low) | (mask)(high < x)) +
           half_unless((mask)(x <= low) | (mask)(high <= x));
}

#endif
