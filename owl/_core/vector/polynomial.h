/* Evaluating the series of coefficients.h. */
#ifndef OWL_POLYNOMIAL_H
#define OWL_POLYNOMIAL_H

#include "coefficients.h"

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
#define POLYNOMIAL(x, coefficients) polynomial(x, coefficients, COUNT(coefficients))
#define LONG_POLYNOMIAL(x, coefficients) long_polynomial(x, coefficients, COUNT(coefficients))

INLINE vec polynomial(vec x, const real *coefficients, int terms) {
    vec total = splat(coefficients[terms - 1]);
    UNROLLED for (int i = terms - 2; i >= 0; i--) total = total * x + coefficients[i];
    return total;
}

/* The terms first, first + 2 and so on, as a polynomial in the square. */
INLINE vec alternate_terms(vec square, const real *coefficients, int first, int terms) {
    const int last = first + (terms - 1 - first) / 2 * 2;
    vec total = splat(coefficients[last]);
    UNROLLED for (int i = last - 2; i >= first; i -= 2) total = total * square + coefficients[i];
    return total;
}

/* Two chains side by side halve the wait for a single number. They can cancel, so the terms that
 * matter most stay in one. */
INLINE vec long_polynomial(vec x, const real *coefficients, int terms) {
    enum { LEADING = 3 };
    if (terms < 3 * LEADING) return polynomial(x, coefficients, terms);
    vec total = alternate_terms(x * x, coefficients, LEADING + 1, terms) * x
                + alternate_terms(x * x, coefficients, LEADING, terms);
    UNROLLED for (int i = LEADING - 1; i >= 0; i--) total = total * x + coefficients[i];
    return total;
}

#endif
