/* Evaluating the series of coefficients.h. */
#ifndef OWL_POLYNOMIAL_H
#define OWL_POLYNOMIAL_H

#include "coefficients.h"

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
#define POLYNOMIAL(x, coefficients) polynomial(x, coefficients, COUNT(coefficients))

INLINE vec polynomial(vec x, const real *coefficients, int terms) {
    vec total = splat(coefficients[terms - 1]);
    UNROLLED for (int i = terms - 2; i >= 0; i--) total = total * x + coefficients[i];
    return total;
}

#endif
