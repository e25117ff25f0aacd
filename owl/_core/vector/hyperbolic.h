/* The hyperbolic functions. */
#ifndef OWL_HYPERBOLIC_H
#define OWL_HYPERBOLIC_H

#include "exponential.h"

INLINE vec vec_tanh(vec x) {
    vec size = at_most(without_sign(x), 20); /* tanh(20) rounds to 1 */
    vec grown = bounded_expm1(size + size);
    return with_sign_of(x, grown / (grown + 2));
}

INLINE vec vec_sech_squared(vec x, mask *doubts) {
    vec decay = vec_exp(-without_sign(x + x), doubts);
    return 4 * decay / (1 + decay * (2 + decay));
}

#endif
