/* The transforms of Winograd's algorithm (Lavin and Gray, 2016), a vector of channels at a time.
 *
 * A kernel of side 3 or 5 and a square of outputs of side 4 or 2 are read as polynomials, which are
 * evaluated at 6 by 6 points. Only the float32 routines are ever called. */
#include "floats.h"
#include "routines.h"

/* The points are 0, NEAR, -NEAR, FAR, -FAR and infinity. These round about a third as much as the
 * usual 1 and 2, and their powers are still exact. */
#define NEAR ((real)0.625)
#define FAR ((real)1.5)
enum { POINTS = OWL_WINOGRAD_POINTS };

/* A result is trusted unless a neighbour is this many times larger, or the terms are. In ordinary
 * data, the terms are about 4 times the results. Half this range would have a fifth of a trained
 * network's squares computed twice. */
enum { WIDEST_RANGE = 32, USUAL_TERM = 4 };

/* That test looks across the filters, so a large filter can hide a small one's error. A result is
 * *drowned* if it is this many times smaller than its own filter's terms, as about one in a
 * thousand is by chance. A square is not trusted with several such in one filter, or many in all. */
enum { DROWNING = 4096 };

INLINE lane_flag most_drowned(const owl_squares *job) { return 2 + job->channels / 16; }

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

/* Of the three squares, the image's has side 6, the kernel's an odd side, and y's an even one. */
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

INLINE void vector_to_points(const owl_squares *job, const char *cells, char *points,
                             const int side) {
    vec line[POINTS], columns[POINTS][POINTS];
    UNROLLED for (int i = 0; i < side; i++, cells = stepped(cells, job->row_step)) {
        const char *cell = cells;
        UNROLLED for (int j = 0; j < side; j++, cell = stepped(cell, job->column_step))
            line[j] = load_once(cell);
        line_to_points(&columns[0][i], line, side, POINTS);
    }
    UNROLLED for (int j = 0; j < POINTS; j++) {
        line_to_points(line, columns[j], side, 1);
        UNROLLED for (int i = 0; i < POINTS; i++, points = stepped(points, job->point_step))
            store(points, line[i]);
    }
}

/* The job comes by value, so that stores can't be thought to change it. */
INLINE void squares_to_points(const owl_squares job, const int side) {
    for (ptrdiff_t n = 0; n < job.count; n++)
        for (ptrdiff_t at = 0; at < job.channels * (ptrdiff_t)sizeof(real); at += VECTOR_BYTES)
            vector_to_points(&job, job.cells + n * job.cells_pitch + at,
                             job.points + n * job.points_pitch + at, side);
}

/* It reads and writes whole vectors, past the last channel too. */
static void to_points(const owl_squares *job) {
    if (REAL_BITS != 32) return;
    switch (job->side) {
    case 2: squares_to_points(*job, 2); break;
    case 3: squares_to_points(*job, 3); break;
    case 4: squares_to_points(*job, 4); break;
    case 5: squares_to_points(*job, 5); break;
    case 6: squares_to_points(*job, 6); break;
    }
}

/* Without their signs, floats are ordered as their bits are, with NaN above infinity. */
INLINE mask size_bits(vec v) { return (mask)v & ~(mask)splat(-0.0); }

INLINE mask raised_to(mask level, vec v) {
    const mask bits = size_bits(v);
    UNROLLED for (int i = 0; i < LANES; i++) level[i] = level[i] > bits[i] ? level[i] : bits[i];
    return level;
}

INLINE lane_flag highest(mask levels) {
    lane_flag most = 0;
    _Pragma("omp simd reduction(max : most)") for (int i = 0; i < LANES; i++)
        most = most > levels[i] ? most : levels[i];
    return most;
}

/* The largest magnitudes seen so far, in each lane. */
typedef struct {
    mask terms, cells[POINTS - 1][POINTS - 1];
    mask drowned; /* not a magnitude, but a count of results */
} magnitudes;

INLINE void vector_from_points(const owl_squares *job, char *cells, const char *points, vec bias,
                               magnitudes *seen, const int side, const int is_whole, ptrdiff_t lanes) {
    vec line[POINTS], rows[POINTS][POINTS];
    mask terms = {0}, lost = {0};
    UNROLLED for (int j = 0; j < POINTS; j++) {
        UNROLLED for (int i = 0; i < POINTS; i++, points = stepped(points, job->point_step)) {
            line[i] = load_once(points);
            /* An element leaks to results that it has no part in only through the pairs of points,
             * and reaches both of a pair alike. So one of each shows it. */
            const int is_paired = i == 1 || i == 3 || j == 1 || j == 3;
            if (is_paired && i != 2 && i != 4 && j != 2 && j != 4)
                terms = raised_to(terms, line[i]);
        }
        line_from_points(&rows[0][j], line, side, POINTS);
    }
    seen->terms = raised_to(seen->terms, (vec)terms);
    const mask faint = (mask)((vec)terms * (real)(1.0 / DROWNING));
    UNROLLED for (int i = 0; i < side; i++, cells = stepped(cells, job->row_step)) {
        if (!is_whole && i >= job->rows) break;
        line_from_points(line, rows[i], side, 1);
        char *cell = cells;
        UNROLLED for (int j = 0; j < side; j++, cell = stepped(cell, job->column_step)) {
            if (!is_whole && j >= job->columns) break;
            seen->cells[i][j] = raised_to(seen->cells[i][j], line[j]);
            lost -= size_bits(line[j]) < faint;
            vec y = line[j] + bias;
            store_first(cell, job->relu ? positive_part(y) : y, is_whole ? LANES : lanes);
        }
    }
    /* Not for a kernel's gradient, in which sparse data leaves many exact zeros. */
    if (side % 2 == 0) seen->drowned += lost + ((lost > side / 2) & most_drowned(job));
}

INLINE int squares_from_points(const owl_squares job, const int side) {
    magnitudes seen;
    seen.terms = seen.drowned = (mask){0};
    UNROLLED for (int i = 0; i < side * side; i++) seen.cells[i / side][i % side] = (mask){0};
    for (ptrdiff_t n = 0; n < job.count; n++)
        for (ptrdiff_t channel = 0; channel < job.channels; channel += LANES) {
            const ptrdiff_t at = channel * sizeof(real), lanes = job.channels - channel;
            const vec bias = job.bias ? load_first(job.bias + at, lanes) : splat(0);
            char *cells = job.cells + n * job.cells_pitch + at;
            const char *points = job.points + n * job.points_pitch + at;
            if (lanes >= LANES && job.rows == side && job.columns == side)
                vector_from_points(&job, cells, points, bias, &seen, side, 1, lanes);
            else
                vector_from_points(&job, cells, points, bias, &seen, side, 0, lanes);
        }

    mask levels = (mask)((vec)seen.terms / (real)USUAL_TERM), sound = {0};
    UNROLLED for (int i = 0; i < side * side; i++)
        levels = raised_to(levels, (vec)seen.cells[i / side][i % side]);
    const lane_flag largest = highest(levels);

    /* Each cell needs one lane that is not far below the largest, and sets its bit then. */
    const mask least = (mask)((vec)((mask){0} + largest) / (real)WIDEST_RANGE);
    lane_flag wanted = 0, found = 0, drowned = 0;
    UNROLLED for (int i = 0; i < side; i++)
        UNROLLED for (int j = 0; j < side; j++) {
            const lane_flag bit = 1 << (i * side + j);
            wanted |= i < job.rows && j < job.columns ? bit : 0;
            sound |= (seen.cells[i][j] >= least) & bit;
        }
    _Pragma("omp simd reduction(| : found)") for (int i = 0; i < LANES; i++) found |= sound[i];
    _Pragma("omp simd reduction(+ : drowned)") for (int i = 0; i < LANES; i++)
        drowned += seen.drowned[i];
    return (found & wanted) == wanted && largest < ((mask)splat(INFINITY))[0] &&
           drowned <= most_drowned(&job);
}

/* Return whether every result is finite, and not drowned in the rounding of its neighbours. The
 * points must hold zeros, or NaN, from the last channel to the end of its vector. */
static int from_points(const owl_squares *job) {
    if (REAL_BITS != 32) return 0;
    switch (job->side) {
    case 2: return squares_from_points(*job, 2);
    case 3: return squares_from_points(*job, 3);
    case 4: return squares_from_points(*job, 4);
    default: return squares_from_points(*job, 5);
    }
}
