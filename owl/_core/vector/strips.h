/* Register tiles for convolutions with too few filters to fill a vector.
 *
 * Here a vector holds a *strip* of the image: neighbouring pixels of one channel, or neighbouring
 * channels of one pixel. `strip_lengths` says how many of its lanes are real, and the others may
 * hold anything. A convolution and its kernel gradient each use one of the two tiles. */
#include "reduce.h"
#include "routines.h"
#include "tile.h"
#include "vector.h"

#if VECTOR_BYTES == 64 || defined(__aarch64__)
#define STRIP_ROWS(filters) 8
#else
#define STRIP_ROWS(filters) ((filters) == 1 ? 8 : 4)
#endif
enum { MOST_STRIP_ROWS = 8, MOST_STRIP_FILTERS = 3 };

/* The rows are strips, whose results lie `lane_step` apart. The panel is one vector wide. */
INLINE void scale_tile(const owl_product *job, ptrdiff_t first, ptrdiff_t filter,
                          const int filters) {
    const int rows = STRIP_ROWS(filters);
    const ptrdiff_t live_rows = fewer(rows, job->rows - first);
    char *a[MOST_STRIP_ROWS];
    vec totals[MOST_STRIP_ROWS][MOST_STRIP_FILTERS] = {0};
    locate_rows(a, rows, job->a, job->a_rows + first, live_rows);

    const real *weights = (const real *)job->panel + filter;
    for (ptrdiff_t k = 0; k < job->depth; k++, weights += LANES)
        UNROLLED for (int i = 0; i < rows; i++) {
            vec strip = load_once(a[i] + job->a_steps[k]);
            UNROLLED for (int j = 0; j < filters; j++) totals[i][j] += strip * weights[j];
        }

    real results[MOST_STRIP_ROWS][MOST_STRIP_FILTERS][LANES];
    UNROLLED for (int i = 0; i < rows; i++)
        UNROLLED for (int j = 0; j < filters; j++) store(results[i][j], totals[i][j]);
    const ptrdiff_t step = job->lane_step;
    for (int i = 0; i < live_rows; i++)
        for (int j = 0; j < filters; j++) {
            char *c = job->c + job->c_rows[first + i] + (filter + j) * sizeof(real);
            const ptrdiff_t length = job->strip_lengths[first + i];
            vec y = load(results[i][j]);
            if (job->accumulate) y += load_spaced(c, step, length);
            if (job->bias) y += ((const real *)job->bias)[filter + j];
            store_spaced(c, step, job->relu ? positive_part(y) : y, length);
        }
}

/* The depth is strips, whose lanes are added up. The panel is as `pack_strips` lays it out. */
INLINE void dot_tile(const owl_product *job, ptrdiff_t first, ptrdiff_t filter,
                           const int filters) {
    const int rows = STRIP_ROWS(filters);
    const ptrdiff_t live_rows = fewer(rows, job->rows - first);
    char *a[MOST_STRIP_ROWS];
    vec totals[MOST_STRIP_ROWS][MOST_STRIP_FILTERS] = {0};
    locate_rows(a, rows, job->a, job->a_rows + first, live_rows);

    const real *b = (const real *)job->panel + filter * LANES;
    for (ptrdiff_t k = 0; k < job->depth; k++, b += job->columns * LANES) {
        const ptrdiff_t step = job->a_steps[k], length = job->strip_lengths[k];
        if (length == LANES) {
            UNROLLED for (int i = 0; i < rows; i++) {
                vec strip = filters > 1 ? load_once(a[i] + step) : load(a[i] + step);
                UNROLLED for (int j = 0; j < filters; j++)
                    totals[i][j] += strip * load(b + j * LANES);
            }
            continue;
        }
        UNROLLED for (int i = 0; i < rows; i++) {
            vec strip = (vec)(first_lanes(length) & (mask)load(a[i] + step));
            UNROLLED for (int j = 0; j < filters; j++) totals[i][j] += strip * load(b + j * LANES);
        }
    }

    UNROLLED for (int i = 0; i < rows; i++) {
        if (i >= live_rows) break;
        real *c = (real *)(job->c + job->c_rows[first + i]) + filter;
        UNROLLED for (int j = 0; j < filters; j++) {
            real y = combine_lanes(OWL_SUM, totals[i][j], LANES);
            if (job->accumulate) y += c[j];
            if (job->bias) y += ((const real *)job->bias)[filter + j];
            c[j] = job->relu && y <= 0 ? 0 : y;
        }
    }
}

#define OVER_ROWS(tile, filters)                                               \
    for (ptrdiff_t first = 0; first < job->rows; first += STRIP_ROWS(filters)) \
    fetch_streams(job->streams, STRIP_ROWS(filters)), tile(job, first, filter, filters)

#define OVER_FILTERS(tile)                                                            \
    for (ptrdiff_t filter = 0; filter < job->columns; filter += MOST_STRIP_FILTERS) { \
        switch (job->columns - filter) {                                              \
        case 1: OVER_ROWS(tile, 1); break;                                            \
        case 2: OVER_ROWS(tile, 2); break;                                            \
        default: OVER_ROWS(tile, 3);                                                  \
        }                                                                             \
    }

static void scale_strips(const owl_product *job) { OVER_FILTERS(scale_tile) }
static void dot_strips(const owl_product *job) { OVER_FILTERS(dot_tile) }

/* Lay out the strips at `b_rows` as [strip][filter][lane], with zeros in the spare lanes. */
static void pack_strips(const owl_product *job, const char *b, const ptrdiff_t *b_rows,
                        ptrdiff_t column_step) {
    real *to = (real *)job->panel;
    for (ptrdiff_t k = 0; k < job->depth; k++)
        for (ptrdiff_t j = 0; j < job->columns; j++, to += LANES)
            store(to, load_spaced(b + b_rows[k] + j * column_step, job->lane_step,
                                  job->strip_lengths[k]));
}
