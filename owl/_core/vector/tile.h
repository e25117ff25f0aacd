/* The register tile behind matrix products and convolutions, and the panels that it reads. */
#include "routines.h"
#include "vector.h"

/* The widest tile has 6 rows: 24 totals in 32 registers, or 12 in 16. Narrower ones have 8, as
 * more row pointers would not fit in x86's integer registers. */
#if VECTOR_BYTES == 64 || defined(__aarch64__)
#define PANEL_VECTORS 4
#else
#define PANEL_VECTORS 2
#endif
enum { WIDE_ROWS = 6, NARROW_ROWS = 8 };

/* Copy `depth` rows of b into consecutive rows that are padded with zeros to whole vectors. */
static void pack(char *panel, const char *b, const ptrdiff_t *b_rows, ptrdiff_t depth,
                 ptrdiff_t columns, ptrdiff_t column_step) {
    ptrdiff_t width = (columns + LANES - 1) / LANES * LANES;
    real *to = (real *)panel;
    if (column_step == sizeof(real)) {
        for (ptrdiff_t k = 0; k < depth; k++)
            for (ptrdiff_t j = 0; j < width; j += LANES)
                store(to + k * width + j, load_first((const real *)(b + b_rows[k]) + j, columns - j));
        return;
    }
    /* A transposed b has a cache line for each column, and they may all share one set. */
    enum { CACHE_WAYS = 8 };
    if (width > columns) memset(to, 0, depth * width * sizeof(real));
    for (ptrdiff_t first = 0; first < columns; first += CACHE_WAYS)
        for (ptrdiff_t k = 0; k < depth; k++)
            UNROLLED for (ptrdiff_t j = first; j < first + CACHE_WAYS; j++)
                if (j < columns) to[k * width + j] = *(const real *)(b + b_rows[k] + j * column_step);
}

INLINE void tile(const owl_product *job, ptrdiff_t first, const int rows, const int vectors) {
    const ptrdiff_t live_rows = fewer(rows, job->rows - first);
    const char *a[NARROW_ROWS];
    vec totals[NARROW_ROWS][PANEL_VECTORS];
    UNROLLED for (int i = 0; i < rows; i++) {
        /* Rows past the end repeat the last one, and are not stored. */
        a[i] = job->a + job->a_rows[first + fewer(i, live_rows - 1)];
        UNROLLED for (int j = 0; j < vectors; j++) totals[i][j] = splat(0);
    }

    const real *panel = (const real *)job->panel;
    const ptrdiff_t *step = job->a_steps, *end = step + job->depth;
    _Pragma("GCC unroll 2") for (; step < end; step++, panel += vectors * LANES) {
        vec b[PANEL_VECTORS];
        UNROLLED for (int j = 0; j < vectors; j++) b[j] = load(panel + j * LANES);
        UNROLLED for (int i = 0; i < rows; i++) {
            vec factor = splat(*(const real *)(a[i] + *step));
            UNROLLED for (int j = 0; j < vectors; j++) totals[i][j] += factor * b[j];
        }
    }

    const ptrdiff_t last_lanes = job->columns - (vectors - 1) * LANES;
    const int accumulate = job->accumulate, relu = job->relu;
    const real *bias = (const real *)job->bias;
    UNROLLED for (int i = 0; i < rows; i++) {
        if (i >= live_rows) break;
        real *c = (real *)(job->c + job->c_rows[first + i]);
        UNROLLED for (int j = 0; j < vectors; j++) {
            ptrdiff_t lanes = j == vectors - 1 ? last_lanes : LANES;
            if (accumulate) totals[i][j] += load_first(c + j * LANES, lanes);
            if (bias) totals[i][j] += load_first(bias + j * LANES, lanes);
            if (relu) totals[i][j] = positive_part(totals[i][j]);
            store_first(c + j * LANES, totals[i][j], lanes);
        }
    }
}

INLINE void tiles(const owl_product *job, const int vectors) {
    const int rows = vectors == PANEL_VECTORS ? WIDE_ROWS : NARROW_ROWS;
    for (ptrdiff_t first = 0; first < job->rows; first += rows) tile(job, first, rows, vectors);
}

static void multiply(const owl_product *job) {
    switch ((job->columns + LANES - 1) / LANES) {
    case 1: tiles(job, 1); break;
    case 2: tiles(job, 2); break;
#if PANEL_VECTORS == 4
    case 3: tiles(job, 3); break;
    case 4: tiles(job, 4); break;
#endif
    }
}
