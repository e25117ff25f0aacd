/* Pooling and its derivatives, a vector of channels at a time. */
#include "routines.h"
#include "vector.h"

/* Cells that are added up before they join the total, so that large windows stay accurate. */
enum { CELLS_PER_PARTIAL_SUM = 256 };

/* Visit the offsets of a window's cells in row-major order. */
#define FOR_EACH_CELL(cell)                                                                   \
    for (ptrdiff_t plane = 0; plane < job->cells[0]; plane++)                                 \
        for (ptrdiff_t row = 0; row < job->cells[1]; row++)                                   \
            for (ptrdiff_t cell = corner + plane * job->pitch[0] + row * job->pitch[1], n = 0; \
                 n < job->cells[2]; n++, cell += job->pitch[2])

INLINE vec load_in_turn(const char *from, ptrdiff_t lanes) {
    fetch_ahead(from);
    return load_first(from, lanes);
}

INLINE void spread_to(const owl_windows *job, ptrdiff_t cell, vec share, ptrdiff_t lanes) {
    vec before = job->overwrites ? splat(0) : load_first(job->fine + cell, lanes);
    store_first(job->fine + cell, before + share, lanes);
}

INLINE void pool_average(const owl_windows *job, owl_pooler pooler, ptrdiff_t corner,
                         char *coarse, ptrdiff_t lanes) {
    real cells = job->cells[0] * job->cells[1] * job->cells[2];
    if (pooler == OWL_AVG_SPREAD) {
        vec share = load_first(coarse, lanes) / cells;
        FOR_EACH_CELL(cell) spread_to(job, cell, share, lanes);
        return;
    }
    vec total = {0}, partial = {0};
    size_t added = 0;
    FOR_EACH_CELL(cell) {
        partial += load_in_turn(job->fine + cell, lanes);
        if (++added % CELLS_PER_PARTIAL_SUM == 0) total += partial, partial = splat(0);
    }
    store_first(coarse, (total + partial) / cells, lanes);
}

INLINE void pool_maximum(const owl_windows *job, owl_pooler pooler, ptrdiff_t corner,
                         char *coarse, ptrdiff_t lanes) {
    vec best = splat(-INFINITY);
    FOR_EACH_CELL(cell) best = larger(best, load_in_turn(job->x + cell, lanes));
    if (pooler == OWL_MAX_POOL) {
        store_first(coarse, best, lanes);
        return;
    }
    vec carried = pooler == OWL_MAX_SPREAD ? load_first(coarse, lanes) : splat(0);
    mask settled = {0};
    FOR_EACH_CELL(cell) {
        vec value = load_first(job->x + cell, lanes);
        mask wins = ((mask)(value == best) | (mask)(value != value)) & ~settled;
        settled |= wins;
        if (pooler == OWL_MAX_SPREAD)
            spread_to(job, cell, blend(wins, carried, splat(0)), lanes);
        else
            carried = blend(wins, load_first(job->fine + cell, lanes), carried);
    }
    if (pooler == OWL_MAX_SELECT) store_first(coarse, carried, lanes);
}

INLINE void pool_vector(const owl_windows *job, owl_pooler pooler, ptrdiff_t window,
                        ptrdiff_t channel, ptrdiff_t lanes) {
    ptrdiff_t corner = window * job->step + channel * sizeof(real);
    char *coarse = job->coarse + (window * job->channels + channel) * sizeof(real);
    fetch_ahead(coarse);
    if (pooler == OWL_AVG_POOL || pooler == OWL_AVG_SPREAD)
        pool_average(job, pooler, corner, coarse, lanes);
    else
        pool_maximum(job, pooler, corner, coarse, lanes);
}

INLINE void pool_row(const owl_windows *job, owl_pooler pooler) {
    for (ptrdiff_t window = 0; window < job->count; window++) {
        ptrdiff_t channel = 0;
        for (; channel + LANES <= job->channels; channel += LANES)
            pool_vector(job, pooler, window, channel, LANES);
        if (channel < job->channels)
            pool_vector(job, pooler, window, channel, job->channels - channel);
    }
}

/* Run the row if its windows are squares of this side, with loops whose lengths are then known. */
INLINE int pooled_as_squares(owl_windows job, owl_pooler pooler, const ptrdiff_t side) {
    if (job.cells[0] != 1 || job.cells[1] != side || job.cells[2] != side) return 0;
    job.cells[0] = 1, job.cells[1] = job.cells[2] = side;
    pool_row(&job, pooler);
    return 1;
}

/* The job comes by value, so that stores to the image can't be thought to change it. */
INLINE void pool_any_row(owl_windows job, owl_pooler pooler) {
    const int is_rare = pooler == OWL_MAX_SELECT;
    if (is_rare || !(pooled_as_squares(job, pooler, 2) || pooled_as_squares(job, pooler, 3)))
        pool_row(&job, pooler);
}

static void pool(const owl_windows *job) {
    switch (job->pooler) {
    case OWL_MAX_POOL: pool_any_row(*job, OWL_MAX_POOL); break;
    case OWL_MAX_SELECT: pool_any_row(*job, OWL_MAX_SELECT); break;
    case OWL_MAX_SPREAD: pool_any_row(*job, OWL_MAX_SPREAD); break;
    case OWL_AVG_POOL: pool_any_row(*job, OWL_AVG_POOL); break;
    case OWL_AVG_SPREAD: pool_any_row(*job, OWL_AVG_SPREAD); break;
    }
}
