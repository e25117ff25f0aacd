/* The transforms of Winograd's algorithm (Lavin and Gray, 2016), a vector of channels at a time.
 *
 * A square kernel and a tile of outputs, whose sides add up to 7, are read as polynomials and
 * evaluated at 6 by 6 points. Only the float32 routines are ever called.
 *
 * One more point follows those 36. It holds the square of each channel's largest magnitude, so the
 * product there sums the squares of the largest terms that any result can have met. The root of
 * that sum is the results' *reach*. Their rounding error is in proportion to it. */
#include "floats.h"
#include "routines.h"

/* The points are 0, NEAR, -NEAR, FAR, -FAR and infinity. These round about a third as much as the
 * usual 1 and 2, and their powers are still exact. */
#define NEAR ((real)0.625)
#define FAR ((real)1.5)
enum { POINTS = OWL_WINOGRAD_POINTS };

/* A result that is this many times smaller than its reach is *doubtful*. About one in 500 is by
 * chance. Halving this would halve the worst error, and cost a layer of 64 channels 2% more. */
#define DOUBT(side) ((side) == 2 || (side) == 5 ? 256 : 512) /* that pair of sides rounds more */

/* A whole cell is doubted far sooner, as chance never makes all its channels small: when each is
 * this many times smaller than the largest reach. */
enum { WIDEST_RANGE = 16 };

/* A magnitude is raised to FAINTEST unless it is 0, and multiplied by GAIN, so that no product of
 * two squares underflows. Terms above 1e10 then overflow, which makes their results doubtful. */
#define FAINTEST ((real)0x1p-46)
#define GAIN ((real)0x1p15)

/* Without their signs, floats are ordered as their bits are, with NaN above infinity. */
INLINE mask size_bits(vec v) { return (mask)v & ~(mask)splat(-0.0); }

INLINE mask raised_to(mask level, vec v) {
    const mask bits = size_bits(v);
    UNROLLED for (int i = 0; i < LANES; i++) level[i] = level[i] > bits[i] ? level[i] : bits[i];
    return level;
}

INLINE vec squared_magnitude(mask largest) {
    const vec size = (vec)(raised_to(largest, splat(FAINTEST)) & (largest != 0)) * GAIN;
    return size * size;
}

/* To within 4%, as halving the bits of a float halves its logarithm. NaN if it has overflowed. */
INLINE vec reach_of(vec squares) {
    const mask bits = size_bits(squares);
    const mask root = (bits >> 1) + (((mask)splat((real)0.95 / (GAIN * GAIN * GAIN * GAIN))) >> 1);
    return blend(bits < (mask)splat(INFINITY), (vec)(root & (bits != 0)), splat(NAN));
}

/* The transpose of interpolation, but for the divisors that `weigh` applies. */
INLINE void interpolate_transposed(vec *to, const vec *d, const int step) {
    const real near2 = NEAR * NEAR, far2 = FAR * FAR;
    const vec near_even = d[4] - far2 * d[2], near_odd = d[3] - far2 * d[1];
    const vec far_even = d[4] - near2 * d[2], far_odd = d[3] - near2 * d[1];
    to[0] = near2 * far2 * d[0] + (near_even - near2 * d[2]);
    to[step] = near_even + NEAR * near_odd;
    to[2 * step] = near_even - NEAR * near_odd;
    to[3 * step] = far_even + FAR * far_odd;
    to[4 * step] = far_even - FAR * far_odd;
    to[5 * step] = near2 * far2 * d[1] + (d[5] - (near2 + far2) * d[3]);
}

INLINE void weigh(vec *values, const int step) {
    const double near2 = NEAR * NEAR, far2 = FAR * FAR;
    const double near = 2 * near2 * (near2 - far2), far = 2 * far2 * (far2 - near2);
    const double divisors[] = {near2 * far2, near, near, far, far};
    UNROLLED for (int i = 0; i < POINTS - 1; i++) values[i * step] *= (real)(1 / divisors[i]);
}

INLINE void evaluate(vec *to, const vec *coefficients, const int side, const int step) {
    to[0] = coefficients[0];
    UNROLLED for (int pair = 0; pair < 2; pair++) {
        const real point = pair ? FAR : NEAR;
        vec parts[2] = {coefficients[0], coefficients[1]}; /* even and odd */
        real power = 1;
        UNROLLED for (int i = 2; i < side; i++) {
            if (i % 2 == 0) power *= point * point;
            parts[i % 2] += power * coefficients[i];
        }
        to[(2 * pair + 1) * step] = parts[0] + point * parts[1];
        to[(2 * pair + 2) * step] = parts[0] - point * parts[1];
    }
    to[5 * step] = coefficients[side - 1];
}

INLINE void evaluate_transposed(vec *to, const vec *m, const int side, const int step) {
    const vec near[2] = {m[1] + m[2], m[1] - m[2]}, far[2] = {m[3] + m[4], m[3] - m[4]};
    real near_power = 1, far_power = 1;
    UNROLLED for (int i = 0; i < side; i++, near_power *= NEAR, far_power *= FAR) {
        vec sum = near_power * near[i % 2];
        if (i == 0) sum += m[0];
        if (i == side - 1) sum += m[5];
        to[i * step] = sum + far_power * far[i % 2];
    }
}

/* The image's tile has side 6. Of the kernel and y's tile, the one with an odd side is weighed. */
INLINE void line_to_points(vec *to, const vec *line, const int side, const int step) {
    if (side == POINTS)
        interpolate_transposed(to, line, step);
    else
        evaluate(to, line, side, step);
    if (side % 2) weigh(to, step);
}

INLINE void line_from_points(vec *to, vec *line, const int side, const int step) {
    if (side % 2) weigh(line, 1);
    evaluate_transposed(to, line, side, step);
}

INLINE void vector_to_points(const owl_tiles *job, const char *cells, char *points,
                             const int side) {
    vec line[POINTS], columns[POINTS][POINTS];
    mask largest = {0};
    UNROLLED for (int i = 0; i < side; i++, cells = stepped(cells, job->row_step)) {
        const char *cell = cells;
        UNROLLED for (int j = 0; j < side; j++, cell = stepped(cell, job->column_step)) {
            line[j] = load_once(cell);
            largest = raised_to(largest, line[j]);
        }
        line_to_points(&columns[0][i], line, side, POINTS);
    }
    UNROLLED for (int j = 0; j < POINTS; j++) {
        line_to_points(line, columns[j], side, 1);
        UNROLLED for (int i = 0; i < POINTS; i++, points = stepped(points, job->point_step))
            store(points, line[i]);
    }
    store(points, squared_magnitude(largest));
}

/* The job comes by value, so that stores can't be thought to change it. */
INLINE void tiles_to_points(const owl_tiles job, const int side) {
    for (ptrdiff_t n = 0; n < job.count; n++)
        for (ptrdiff_t at = 0; at < job.channels * (ptrdiff_t)sizeof(real); at += VECTOR_BYTES)
            vector_to_points(&job, job.cells + n * job.cells_pitch + at,
                             job.points + n * job.points_pitch + at, side);
}

/* It reads and writes whole vectors, past the last channel too. */
static void to_points(const owl_tiles *job) {
    if (REAL_BITS != 32) return;
    switch (job->side) {
    case 2: tiles_to_points(*job, 2); break;
    case 3: tiles_to_points(*job, 3); break;
    case 4: tiles_to_points(*job, 4); break;
    case 5: tiles_to_points(*job, 5); break;
    case 6: tiles_to_points(*job, 6); break;
    }
}

/* Hide how some bits came about, or GCC would keep their terms in memory to add them up later. */
INLINE mask opaque(mask bits) { return (mask)load_once(&bits); }

INLINE lane_flag highest(mask levels) {
    lane_flag most = 0;
    _Pragma("omp simd reduction(max : most)") for (int i = 0; i < LANES; i++)
        most = most > levels[i] ? most : levels[i];
    return most;
}

INLINE lane_flag united(mask flags) {
    lane_flag any = 0;
    _Pragma("omp simd reduction(| : any)") for (int i = 0; i < LANES; i++) any |= flags[i];
    return any;
}

/* What the results of one vector of channels are compared with, and finished with. */
typedef struct {
    mask least, large; /* sizes: a result is doubtful below the first, and small below the second */
    vec bias, floor;
} bounds;

/* Set, for each lane, a bit for each doubtful result, and another for each small one. */
INLINE void vector_from_points(const owl_tiles *job, char *cells, const char *points, bounds by,
                               mask *doubts, mask *small, const int side, const int is_whole,
                               ptrdiff_t lanes) {
    vec line[POINTS], rows[POINTS][POINTS];
    UNROLLED for (int j = 0; j < POINTS; j++) {
        UNROLLED for (int i = 0; i < POINTS; i++, points = stepped(points, job->point_step))
            line[i] = load_once(points);
        line_from_points(&rows[0][j], line, side, POINTS);
    }
    /* From the last cell backwards, as each shifts the bits so far up. */
    *doubts = *small = (mask){0};
    cells += (side - 1) * (job->row_step + job->column_step);
    UNROLLED for (int i = side - 1; i >= 0; i--, cells = stepped(cells, -job->row_step)) {
        if (!is_whole && i >= job->rows) continue;
        line_from_points(line, rows[i], side, 1);
        char *cell = cells;
        UNROLLED for (int j = side - 1; j >= 0; j--, cell = stepped(cell, -job->column_step)) {
            *doubts = opaque(*doubts + *doubts - (size_bits(line[j]) < by.least));
            *small = opaque(*small + *small - (size_bits(line[j]) < by.large));
            if (is_whole || j < job->columns)
                store_first(cell, greater(line[j] + by.bias, by.floor), is_whole ? LANES : lanes);
        }
    }
}

#define FOR_EACH_VECTOR(job)                                                                       \
    for (ptrdiff_t n = 0; n < job.count; n++)                                                      \
        for (ptrdiff_t at = 0, lanes = job.channels; lanes > 0; at += VECTOR_BYTES, lanes -= LANES)

INLINE int tiles_from_points(const owl_tiles job, const int side) {
    const char *magnitudes = job.points + POINTS * POINTS * job.point_step;
    mask largest = {0}, seen = {0}, witnessed = {0};
    FOR_EACH_VECTOR(job) largest = raised_to(largest, load(magnitudes + n * job.points_pitch + at));
    bounds by = {.large = (mask)(reach_of((vec)((mask){0} + highest(largest))) / WIDEST_RANGE),
                 .floor = splat(job.relu ? 0 : -INFINITY)};
    lane_flag wanted = 0;
    for (int i = 0; i < job.rows; i++) wanted |= ((1 << job.columns) - 1) << i * side;

    FOR_EACH_VECTOR(job) {
        const vec reach = reach_of(load(magnitudes + n * job.points_pitch + at));
        by.least = (mask)(reach * (real)(1.0 / DOUBT(side)));
        by.bias = job.bias ? load_first(job.bias + at, lanes) + 0 : splat(0); /* never -0 */
        char *cells = job.cells + n * job.cells_pitch + at;
        char *points = job.points + n * job.points_pitch + at;
        mask doubts, small;
        if (lanes >= LANES && job.rows == side && job.columns == side)
            vector_from_points(&job, cells, points, by, &doubts, &small, side, 1, lanes);
        else
            vector_from_points(&job, cells, points, by, &doubts, &small, side, 0, lanes);
        doubts = ((doubts & wanted) | (mask)(reach != reach)) & first_lanes(fewer(lanes, LANES));
        store(points, (vec)doubts);
        store(points + job.point_step, reach);
        seen |= doubts;
        witnessed |= ~small;
    }

    const lane_flag faint = wanted & ~united(witnessed);
    if (!faint) return !united(seen);
    FOR_EACH_VECTOR(job) {
        char *points = job.points + n * job.points_pitch + at;
        store(points, (vec)((mask)load(points) | faint));
    }
    return 0;
}

/* Return whether no result is doubtful. For each channel, the first point is left with a bit for
 * each doubtful cell, row by row, or with all its bits set. The second is left with the reach. */
static int from_points(const owl_tiles *job) {
    if (REAL_BITS != 32) return 0;
    switch (job->side) {
    case 2: return tiles_from_points(*job, 2);
    case 3: return tiles_from_points(*job, 3);
    case 4: return tiles_from_points(*job, 4);
    default: return tiles_from_points(*job, 5);
    }
}
