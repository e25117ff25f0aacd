/* The register tile behind matrix products and convolutions. */
#ifndef OWL_TILE_H
#define OWL_TILE_H

#include "panels.h"

/* The widest tile has 6 rows: 24 totals in 32 registers, or 12 in 16. Narrower ones have 8, as
 * more row pointers would not fit in x86's integer registers. A short one finishes the rows. */
enum { WIDE_ROWS = 6, NARROW_ROWS = 8, SHORT_ROWS = 4 };

/* Even in 16 registers a short tile can be 3 vectors wide, which saves a slow tile of 1. */
enum { MOST_VECTORS = PANEL_VECTORS > 3 ? PANEL_VECTORS : 3 };

enum { SHALLOW = 32 }; /* up to this depth, a product waits for its result's memory */

/* Point at a tile's rows. Those past the end repeat the last one, and so does their result. */
INLINE void locate_rows(char **to, const int rows, const char *origin, const ptrdiff_t *offsets,
                        ptrdiff_t live_rows) {
    UNROLLED for (int i = 0; i < rows; i++)
        to[i] = (char *)origin + offsets[fewer(i, live_rows - 1)];
}

#define FOR_EACH_TOTAL(i, j) \
    UNROLLED for (int j = 0; j < vectors; j++) UNROLLED for (int i = 0; i < rows; i++)

INLINE void store_totals(const owl_product *job, ptrdiff_t first, const int rows, const int vectors,
                         vec totals[][MOST_VECTORS], const ptrdiff_t last_lanes) {
    char *c[NARROW_ROWS];
    locate_rows(c, rows, job->c, job->c_rows + first, job->rows - first);
#define LANES_OF(j) ((j) == vectors - 1 ? last_lanes : LANES)
    if (job->accumulate)
        FOR_EACH_TOTAL(i, j) totals[i][j] += load_first(c[i] + j * VECTOR_BYTES, LANES_OF(j));
    if (job->bias)
        FOR_EACH_TOTAL(i, j) totals[i][j] += load_first(job->bias + j * VECTOR_BYTES, LANES_OF(j));
    if (job->relu) FOR_EACH_TOTAL(i, j) totals[i][j] = positive_part(totals[i][j]);
    UNROLLED for (int i = 0; i < rows; i++)
        UNROLLED for (int j = 0; j < vectors; j++)
            store_first(c[i] + j * VECTOR_BYTES, totals[i][j], LANES_OF(j));
#undef LANES_OF
}

/* Unless `ahead` is null, each row of the panel prefetches what lies that many bytes on. */
INLINE void tile(const owl_product *job, ptrdiff_t first, const ptrdiff_t *ahead, const int rows,
                 const int vectors) {
    char *a[NARROW_ROWS];
    vec totals[NARROW_ROWS][MOST_VECTORS];
    locate_rows(a, rows, job->a, job->a_rows + first, job->rows - first);
    FOR_EACH_TOTAL(i, j) totals[i][j] = splat(0);

    const char *panel = job->panel;
    const ptrdiff_t *step = job->a_steps, *end = step + job->depth;
    _Pragma("GCC unroll 2") for (; step < end; step++, panel += job->panel_pitch) {
        vec b[MOST_VECTORS];
        UNROLLED for (int j = 0; j < vectors; j++) b[j] = load(panel + j * VECTOR_BYTES);
        if (vectors > 1 && ahead) __builtin_prefetch(panel + *ahead, 0, 2);
        UNROLLED for (int i = 0; i < rows; i++) {
            const real *factor = (const real *)(a[i] + *step);
            UNROLLED for (int j = 0; j < vectors; j++)
                totals[i][j] += splat(*factor) * b[j];
        }
    }

    const ptrdiff_t last_lanes = job->columns - (vectors - 1) * LANES;
    if (last_lanes == LANES)
        store_totals(job, first, rows, vectors, totals, LANES);
    else
        store_totals(job, first, rows, vectors, totals, last_lanes);
}

INLINE void fetch_streams(owl_stream *streams, const int rows) {
    for (owl_stream *stream = streams; streams && stream < streams + OWL_STREAMS; stream++) {
        const char *line = stream->next;
        const char *end = line + fewer(stream->end - line, rows * stream->bytes_per_row);
        for (; line < end; line += LINE_BYTES) __builtin_prefetch(line, 0, 2);
        stream->next = line;
    }
}

INLINE int ends_in_short_tiles(ptrdiff_t rows_left) {
    return rows_left <= SHORT_ROWS || rows_left == 2 * SHORT_ROWS;
}

INLINE void tiles(const owl_product *job, const int vectors) {
    const int rows = vectors == PANEL_VECTORS ? WIDE_ROWS : NARROW_ROWS;
    /* Each of the first tiles fetches one cache line from every row of the next panel. */
    ptrdiff_t line = 0;
    const int needs_more_tiles = job->next_panel && job->rows <= vectors * SHORT_ROWS;
    for (ptrdiff_t first = 0; first < job->rows; line += LINE_BYTES) {
        const ptrdiff_t ahead = line < vectors * VECTOR_BYTES ? job->next_panel + line : 0;
        fetch_streams(job->streams, rows);
        const int is_short = needs_more_tiles || ends_in_short_tiles(job->rows - first);
        if (vectors > PANEL_VECTORS || (vectors > 1 && is_short)) {
            tile(job, first, &ahead, SHORT_ROWS, vectors);
            first += SHORT_ROWS;
        } else {
            tile(job, first, &ahead, rows, vectors);
            first += rows;
        }
    }
}

static void multiply(const owl_product *job) {
    switch ((job->columns + LANES - 1) / LANES) {
    case 1: tiles(job, 1); break;
    case 2: tiles(job, 2); break;
    case 3: tiles(job, 3); break;
#if PANEL_VECTORS == 4
    case 4: tiles(job, 4); break;
#endif
    }
}

INLINE ptrdiff_t tiles_across(const owl_product *job, ptrdiff_t first, const int rows) {
    owl_product part = *job;
    part.columns = PANEL_COLUMNS;
    part.panel_pitch = PANEL_VECTORS * VECTOR_BYTES;
    for (ptrdiff_t column = 0; column < job->columns; column += PANEL_COLUMNS) {
        part.c = job->c + column * sizeof(real);
        part.bias = job->bias ? job->bias + column * sizeof(real) : NULL;
        if (job->depth <= SHALLOW && first + 2 * rows <= job->rows)
            UNROLLED for (int i = rows; i < 2 * rows; i++)
                for (int at = 0; at < PANEL_VECTORS * VECTOR_BYTES; at += LINE_BYTES)
                    __builtin_prefetch(part.c + job->c_rows[first + i] + at, 1, 2);
        tile(&part, first, NULL, rows, PANEL_VECTORS);
        part.panel += job->next_panel;
    }
    return rows;
}

/* A product with a block of whole panels. One tile's rows of a stay in L1 while the panels pass,
 * and c is written along its rows. */
static void multiply_panels(const owl_product *job) {
    for (ptrdiff_t first = 0; first < job->rows;) {
        fetch_streams(job->streams, WIDE_ROWS);
        first += ends_in_short_tiles(job->rows - first) ? tiles_across(job, first, SHORT_ROWS)
                                                        : tiles_across(job, first, WIDE_ROWS);
    }
}

#endif
