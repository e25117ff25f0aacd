/* Small matrices in scratch space, padded so that no loop has a ragged end. Pitches count
 * elements here. */
#ifndef OWL_BLOCKS_H
#define OWL_BLOCKS_H

#include "floats.h"
#include "routines.h"
#include "transpose.h"

/* A tile has two vectors in each row. Its totals leave room for the factors in 32 registers, or
 * in 16. Any multiple of ROW_UNIT rows can be made of tall tiles and short ones. */
enum { TALL_ROWS = VECTOR_BYTES == 64 ? 8 : 6, ROW_UNIT = 4, PAIR = 2 * LANES };

INLINE ptrdiff_t in_units(ptrdiff_t n, ptrdiff_t unit) { return (n + unit - 1) / unit * unit; }

INLINE ptrdiff_t padded(ptrdiff_t width) {
    return in_units(width, LANES > ROW_UNIT ? LANES : ROW_UNIT);
}

/* Long rows take an odd number of cache lines, or a column would fall in a few of its sets. */
INLINE ptrdiff_t pitch_for(ptrdiff_t width) {
    const ptrdiff_t line = LINE_BYTES / sizeof(real);
    return width < 4 * line ? padded(width) : in_units(width, line) | line;
}

typedef struct {
    real *data;
    ptrdiff_t pitch;
} block;

INLINE real *cell(block x, ptrdiff_t row, ptrdiff_t column) {
    return x.data + row * x.pitch + column;
}

INLINE block from_cell(block x, ptrdiff_t row, ptrdiff_t column) {
    return (block){cell(x, row, column), x.pitch};
}

INLINE char *entry_of(const owl_matrix *x, ptrdiff_t row, ptrdiff_t column) {
    return x->data + row * x->row + column * x->column;
}

/* Copy some rows times a factor. Zeros pad each row, and follow up to a multiple of `unit` rows. */
static void fetch_block(block to, const owl_matrix *x, ptrdiff_t first, ptrdiff_t rows,
                        ptrdiff_t unit, ptrdiff_t width, real factor) {
    const ptrdiff_t step = x->column, whole = step == sizeof(real) ? width / LANES * LANES : 0;
    for (ptrdiff_t i = 0; i < rows; i++) {
        const char *from = entry_of(x, first + i, 0);
        ptrdiff_t j = 0;
        for (; j < whole; j += LANES) store(cell(to, i, j), load((real *)from + j) * factor);
        for (; j < padded(width); j += LANES) {
            const ptrdiff_t n = j < width ? fewer(width - j, LANES) : 0;
            store(cell(to, i, j), load_spaced(from + j * step, step, n) * factor);
        }
    }
    memset(cell(to, rows, 0), 0, (in_units(rows, unit) - rows) * to.pitch * sizeof(real));
}

/* Copy or add a block, times a factor, to contiguous rows. Tell whether it is all finite. */
static int deliver_block(const owl_matrix *x, ptrdiff_t first, block from, ptrdiff_t rows,
                         ptrdiff_t width, real factor, int adds) {
    mask spoilt = {0};
    for (ptrdiff_t i = 0; i < rows; i++) {
        real *to = (real *)entry_of(x, first + i, 0);
        for (ptrdiff_t j = 0; j < width; j += LANES) {
            vec v = load_first(cell(from, i, j), width - j) * factor;
            spoilt |= ~(mask)(without_sign(v) < (real)INFINITY);
            store_first(to + j, adds ? v + load_first(to + j, width - j) : v, width - j);
        }
    }
    return !any_lane(spoilt);
}

INLINE void transpose_block(block to, block from, ptrdiff_t rows, ptrdiff_t columns) {
    transpose((char *)to.data, to.pitch * sizeof(real), (char *)from.data,
              from.pitch * sizeof(real), rows, columns);
}

/* c = c * kept + a @ b, where `kept` has a pair of vectors, or is null to overwrite c. */
typedef struct {
    block c, a, b;
    int transposes_a;
    ptrdiff_t rows, depth, columns;
    const vec *kept;
} block_product;

INLINE void block_tile(const block_product *job, ptrdiff_t row, ptrdiff_t column, const int rows,
                       const int vectors, const int transposes_a) {
    const ptrdiff_t down = transposes_a ? 1 : job->a.pitch, along = transposes_a ? job->a.pitch : 1;
    const real *a = job->a.data + row * down, *b = job->b.data + column;
    const ptrdiff_t b_pitch = job->b.pitch;
    vec totals[TALL_ROWS][2];
    UNROLLED for (int i = 0; i < rows; i++) totals[i][0] = totals[i][1] = splat(0);
    ptrdiff_t left = job->depth;
    do {
        const vec first = load_once(b), second = vectors > 1 ? load_once(b + LANES) : first;
        UNROLLED for (int i = 0; i < rows; i++) {
            totals[i][0] += a[i * down] * first;
            totals[i][1] += a[i * down] * second;
        }
        a += along, b += b_pitch;
    } while (--left);

    const block c = from_cell(job->c, row, column);
    if (job->kept)
        UNROLLED for (int j = 0; j < vectors; j++)
            UNROLLED for (int i = 0; i < rows; i++)
                totals[i][j] += load(cell(c, i, j * LANES)) * job->kept[j];
    UNROLLED for (int i = 0; i < rows; i++)
        UNROLLED for (int j = 0; j < vectors; j++) store(cell(c, i, j * LANES), totals[i][j]);
}

INLINE void block_tiles(const block_product *job, const int transposes_a) {
    for (ptrdiff_t column = 0; column < job->columns; column += PAIR) {
        const int is_narrow = job->columns - column <= LANES;
        for (ptrdiff_t row = 0, left; (left = in_units(job->rows, ROW_UNIT) - row) > 0;) {
            const int is_tall = left >= TALL_ROWS && left != TALL_ROWS + 2;
            if (is_tall && is_narrow) block_tile(job, row, column, TALL_ROWS, 1, transposes_a);
            else if (is_tall) block_tile(job, row, column, TALL_ROWS, 2, transposes_a);
            else if (is_narrow) block_tile(job, row, column, ROW_UNIT, 1, transposes_a);
            else block_tile(job, row, column, ROW_UNIT, 2, transposes_a);
            row += is_tall ? TALL_ROWS : ROW_UNIT;
        }
    }
}

/* The depth must not be 0. With no tables to read and no edges to mind, this is quicker than
 * tile.h on products as shallow as an attention head's. */
static __attribute__((noinline)) void multiply_blocks(const block_product *job) {
    if (job->transposes_a) block_tiles(job, 1);
    else block_tiles(job, 0);
}

#endif
