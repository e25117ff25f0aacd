/* The two loops with which limits.py finds what a core can do. */
#include "../owl/_core/vector/vector.h"

enum { CHAINS = 12 }; /* enough to fill two FMA units, within 16 registers */

/* Returns the count of floating-point operations. */
double multiply_and_add(ptrdiff_t rounds, real *seed) {
    vec chains[CHAINS], factor = splat(*seed), total = {0};
    UNROLLED for (int c = 0; c < CHAINS; c++) chains[c] = splat(c);
    for (ptrdiff_t i = 0; i < rounds; i++)
        UNROLLED for (int c = 0; c < CHAINS; c++) chains[c] = chains[c] * factor + factor;
    UNROLLED for (int c = 0; c < CHAINS; c++) total += chains[c];
    store(seed, total);
    return 2.0 * rounds * CHAINS * LANES;
}

/* Scales the first half of x into the second. Returns the count of bytes read and written. */
double stream(ptrdiff_t rounds, real *x, ptrdiff_t size) {
    const ptrdiff_t half = size / 2 / LANES * LANES;
    for (ptrdiff_t round = 0; round < rounds; round++)
        for (ptrdiff_t i = 0; i < half; i += LANES) {
            fetch_ahead(x + i);
            fetch_ahead(x + half + i);
            store(x + half + i, load(x + i) * (real)round);
        }
    return 2.0 * rounds * half * sizeof(real);
}
