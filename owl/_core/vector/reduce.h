/* Sums, extrema and weighted sums of one block, along its rows or down its columns. */
#ifndef OWL_REDUCE_H
#define OWL_REDUCE_H

#include "routines.h"
#include "vector.h"

enum {
    SHORT_ROW = 7,
    NARROW_BYTES = 2048,
    CHAINS = 4,           /* independent totals, to cover the latency of an addition */
    ROWS_PER_PARTIAL = 32 /* added up before they join a total, which keeps float32 accurate */
};

INLINE vec neutral(owl_reducer reducer) {
    return splat(reducer == OWL_MAX ? -INFINITY : reducer == OWL_MIN ? INFINITY : 0);
}

INLINE vec combine(owl_reducer reducer, vec a, vec b) {
    return reducer == OWL_MAX ? larger(a, b) : reducer == OWL_MIN ? smaller(a, b) : a + b;
}

/* Combine the first n lanes, as a tree. */
INLINE real combine_lanes(owl_reducer reducer, vec v, ptrdiff_t n) {
    UNROLLED for (int half = LANES / 2; half > 0; half /= 2) {
        if (half >= n) continue;
        vec partner = v;
        UNROLLED for (int i = 0; i < LANES; i++) partner[i] = v[i ^ half];
        v = combine(reducer, v, partner);
    }
    return v[0];
}

INLINE vec terms(owl_reducer reducer, const real *x, const real *weights, ptrdiff_t i,
                 ptrdiff_t n) {
    vec v = load_first(x + i, n);
    if (reducer == OWL_DOT) return v * load_first(weights + i, n);
    return n >= LANES ? v : blend(first_lanes(n), v, neutral(reducer));
}

/* Rows of a few elements, such as points in space or a regression's covariates, are not worth a
 * vector each. */
INLINE void sum_short_rows(owl_reducer reducer, owl_reduction job, const int length) {
    const real *x = (const real *)job.x;
    real weights[SHORT_ROW];
    UNROLLED for (int i = 0; i < length; i++)
        weights[i] = reducer == OWL_DOT ? ((const real *)job.weights)[i] : 1;
#pragma omp simd
    for (ptrdiff_t row = 0; row < job.count; row++) {
        real total = 0;
        UNROLLED for (int i = 0; i < length; i++) total += x[row * length + i] * weights[i];
        ((real *)job.out)[row] = total;
    }
}

INLINE void along_rows(owl_reducer reducer, owl_reduction job) {
    const real *weights = (const real *)job.weights;
    if ((reducer == OWL_SUM || reducer == OWL_DOT) && job.out_pitch == sizeof(real) &&
        job.x_pitch == job.length * job.out_pitch) {
        switch (job.length) {
        case 2: sum_short_rows(reducer, job, 2); return;
        case 3: sum_short_rows(reducer, job, 3); return;
        case 4: sum_short_rows(reducer, job, 4); return;
        case 5: sum_short_rows(reducer, job, 5); return;
        case 6: sum_short_rows(reducer, job, 6); return;
        case 7: sum_short_rows(reducer, job, 7); return;
        }
    }
    for (ptrdiff_t row = 0; row < job.count; row++) {
        const real *x = (const real *)(job.x + row * job.x_pitch);
        vec chains[CHAINS], total = neutral(reducer);
        ptrdiff_t i = 0;
        if (job.length >= CHAINS * LANES) {
            UNROLLED for (int c = 0; c < CHAINS; c++) chains[c] = total;
            while (i + CHAINS * LANES <= job.length)
                UNROLLED for (int c = 0; c < CHAINS; c++, i += LANES) {
                    if (c * VECTOR_BYTES % LINE_BYTES == 0) fetch_ahead(x + i);
                    chains[c] = combine(reducer, chains[c], terms(reducer, x, weights, i, LANES));
                }
            UNROLLED for (int c = 0; c < CHAINS; c++) total = combine(reducer, total, chains[c]);
        }
        for (; i < job.length; i += LANES)
            total = combine(reducer, total, terms(reducer, x, weights, i, job.length - i));
        *(real *)(job.out + row * job.out_pitch) = combine_lanes(reducer, total, job.length);
    }
}

/* Reduce some vectors side by side, each of so many `lanes`. */
INLINE void down_vectors(owl_reducer reducer, owl_reduction job, ptrdiff_t column,
                         const int vectors, const ptrdiff_t lanes) {
    /* A narrow block is one stretch of memory, and the next one usually follows it. */
    const ptrdiff_t ahead = job.x_pitch <= NARROW_BYTES ? job.length * job.x_pitch : 0;
    vec totals[CHAINS], partials[CHAINS];
    UNROLLED for (int j = 0; j < vectors; j++) totals[j] = neutral(reducer);
    for (ptrdiff_t first = 0; first < job.length; first += ROWS_PER_PARTIAL) {
        UNROLLED for (int j = 0; j < vectors; j++) partials[j] = neutral(reducer);
        for (ptrdiff_t row = first; row < fewer(first + ROWS_PER_PARTIAL, job.length); row++) {
            const real *x = (const real *)(job.x + row * job.x_pitch) + column;
            UNROLLED for (int j = 0; j < vectors; j++) {
                if (j * VECTOR_BYTES % LINE_BYTES == 0 && job.length == ROWS_PER_PARTIAL)
                    __builtin_prefetch((void *)((uintptr_t)(x + j * LANES) + ahead), 0, 2);
                vec v = load_first(x + j * LANES, lanes);
                if (reducer == OWL_DOT) v *= ((const real *)job.weights)[row];
                partials[j] = combine(reducer, partials[j], v);
            }
        }
        UNROLLED for (int j = 0; j < vectors; j++)
            totals[j] = combine(reducer, totals[j], partials[j]);
    }
    UNROLLED for (int j = 0; j < vectors; j++)
        store_first((real *)job.out + column + j * LANES, totals[j], lanes);
}

INLINE void down_columns(owl_reducer reducer, owl_reduction job) {
    ptrdiff_t column = 0;
    for (; column + CHAINS * LANES <= job.count; column += CHAINS * LANES)
        down_vectors(reducer, job, column, CHAINS, LANES);
    for (; column < job.count; column += LANES)
        down_vectors(reducer, job, column, 1, job.count - column);
}

/* A constant reducer lets the compiler drop the tests on it from the loops. */
#define SPECIALISED(loops, job)                     \
    switch (job->reducer) {                         \
    case OWL_SUM: loops(OWL_SUM, *job); break;      \
    case OWL_MAX: loops(OWL_MAX, *job); break;      \
    case OWL_MIN: loops(OWL_MIN, *job); break;      \
    case OWL_DOT: loops(OWL_DOT, *job); break;      \
    }

static void reduce_rows(const owl_reduction *job) { SPECIALISED(along_rows, job) }
static void reduce_columns(const owl_reduction *job) { SPECIALISED(down_columns, job) }

/* Give each row its reduction back. A row's last vector may run over into the next row. */
static void repeat_each(char *out, const char *x, ptrdiff_t count, ptrdiff_t times) {
    real *to = (real *)out;
    for (ptrdiff_t row = 0; row < count; row++, to += times) {
        const vec v = splat(((const real *)x)[row]);
        const ptrdiff_t room = (count - row) * times, whole = fewer(times, room - LANES + 1);
        ptrdiff_t i = 0;
        _Pragma("GCC unroll 4") for (; i < whole; i += LANES) store(to + i, v);
        if (i < times) store_first(to + i, v, times - i);
    }
}

#endif
