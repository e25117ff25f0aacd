/* Pooling and its derivatives, a vector of a row at a time.
 *
 * That vector usually holds channels of one window. With few channels it spans several windows,
 * and the lanes that lie between their corners are idle. */
#include "routines.h"
#include "vector.h"

/* Cells that are added up before they join the total, so that large windows stay accurate. */
enum { CELLS_PER_PARTIAL_SUM = 256 };

/* Which lanes hold the windows' channels. */
typedef struct {
    mask live, to_fine, to_coarse;
} spacing;

/* One vector at the windows' corners, and what it is pooled into. */
typedef struct {
    ptrdiff_t corner, lanes;
    char *coarse;
    ptrdiff_t coarse_lanes;
    const spacing *spaced; /* null for a single window */
} place;

/* Visit the offsets of a window's cells in row-major order. */
#define FOR_EACH_CELL(cell)                                                                      \
    for (ptrdiff_t plane = 0; plane < job->cells[0]; plane++)                                    \
        for (ptrdiff_t row = 0; row < job->cells[1]; row++)                                      \
            for (ptrdiff_t cell = at.corner + plane * job->pitch[0] + row * job->pitch[1], n = 0; \
                 n < job->cells[2]; n++, cell += job->pitch[2])

INLINE vec permuted(vec v, mask order) {
#ifdef __clang__
    vec result;
    UNROLLED for (int i = 0; i < LANES; i++) result[i] = v[order[i]];
    return result;
#else
    return __builtin_shuffle(v, order);
#endif
}

INLINE vec load_coarse(place at) {
    const vec v = load_first(at.coarse, at.coarse_lanes);
    return at.spaced ? blend(at.spaced->live, permuted(v, at.spaced->to_fine), splat(0)) : v;
}

INLINE void store_coarse(place at, vec v) {
    store_first(at.coarse, at.spaced ? permuted(v, at.spaced->to_coarse) : v, at.coarse_lanes);
}

INLINE vec load_in_turn(const char *from, ptrdiff_t lanes) {
    fetch_ahead(from);
    return load_first(from, lanes);
}

INLINE void spread_to(const owl_windows *job, place at, ptrdiff_t cell, vec share) {
    vec before = job->overwrites && !at.spaced ? splat(0) : load_first(job->fine + cell, at.lanes);
    if (job->overwrites && at.spaced) before = blend(at.spaced->live, splat(0), before);
    store_first(job->fine + cell, before + share, at.lanes);
}

INLINE void pool_average(const owl_windows *job, owl_pooler pooler, place at) {
    real cells = job->cells[0] * job->cells[1] * job->cells[2];
    if (pooler == OWL_AVG_SPREAD) {
        vec share = load_coarse(at) / cells;
        FOR_EACH_CELL(cell) spread_to(job, at, cell, share);
        return;
    }
    vec total = {0}, partial = {0};
    size_t added = 0;
    FOR_EACH_CELL(cell) {
        partial += load_in_turn(job->fine + cell, at.lanes);
        if (++added % CELLS_PER_PARTIAL_SUM == 0) total += partial, partial = splat(0);
    }
    store_coarse(at, (total + partial) / cells);
}

/* NaNs are noted apart, which shortens the wait from one maximum to the next. */
INLINE vec maximum(const owl_windows *job, place at) {
    vec best = splat(-INFINITY);
    mask has_nan = {0};
    FOR_EACH_CELL(cell) {
        const vec value = load_in_turn(job->x + cell, at.lanes);
        best = blend((mask)(value > best), value, best);
        has_nan |= (mask)(value != value);
    }
    return blend(has_nan, splat(NAN), best);
}

INLINE void pool_maximum(const owl_windows *job, owl_pooler pooler, place at) {
    const vec best = maximum(job, at);
    if (pooler == OWL_MAX_POOL) {
        store_coarse(at, best);
        return;
    }
    vec carried = pooler == OWL_MAX_SPREAD ? load_coarse(at) : splat(0);
    mask settled = {0};
    FOR_EACH_CELL(cell) {
        vec value = load_first(job->x + cell, at.lanes);
        mask wins = ((mask)(value == best) | (mask)(value != value)) & ~settled;
        settled |= wins;
        if (pooler == OWL_MAX_SPREAD)
            spread_to(job, at, cell, blend(wins, carried, splat(0)));
        else
            carried = blend(wins, load_first(job->fine + cell, at.lanes), carried);
    }
    if (pooler == OWL_MAX_SELECT) store_coarse(at, carried);
}

INLINE void pool_vector(const owl_windows *job, owl_pooler pooler, ptrdiff_t window,
                        ptrdiff_t channel, ptrdiff_t lanes, ptrdiff_t coarse_lanes,
                        const spacing *spaced) {
    char *coarse = job->coarse + (window * job->channels + channel) * sizeof(real);
    place at = {window * job->step + channel * sizeof(real), lanes, coarse, coarse_lanes, spaced};
    fetch_ahead(coarse);
    if (pooler == OWL_AVG_POOL || pooler == OWL_AVG_SPREAD)
        pool_average(job, pooler, at);
    else
        pool_maximum(job, pooler, at);
}

INLINE void pool_row(const owl_windows *job, owl_pooler pooler) {
    const ptrdiff_t rest = job->channels % LANES, whole = job->channels - rest;
    for (ptrdiff_t window = 0; window < job->count; window++) {
        for (ptrdiff_t channel = 0; channel < whole; channel += LANES)
            pool_vector(job, pooler, window, channel, LANES, LANES, NULL);
        if (rest > 0) pool_vector(job, pooler, window, whole, rest, rest, NULL);
    }
}

/* Run the row if a vector spans two of its windows or more. */
INLINE int pooled_side_by_side(const owl_windows *job, owl_pooler pooler) {
    const ptrdiff_t step = job->step / sizeof(real), channels = job->channels;
    if (job->count == 1 || step + channels > LANES) return 0;
    spacing spaced = {0};
    ptrdiff_t each = 0;
    for (; each * step + channels <= LANES; each++)
        for (ptrdiff_t channel = 0; channel < channels; channel++) {
            const ptrdiff_t fine = each * step + channel, coarse = each * channels + channel;
            spaced.live[fine] = -1, spaced.to_fine[fine] = coarse, spaced.to_coarse[coarse] = fine;
        }
    for (ptrdiff_t window = 0; window < job->count; window += each) {
        const ptrdiff_t n = fewer(each, job->count - window);
        pool_vector(job, pooler, window, 0, (n - 1) * step + channels, n * channels, &spaced);
    }
    return 1;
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
    if (pooled_side_by_side(&job, pooler)) return;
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
