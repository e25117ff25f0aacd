/* Panels: a few vectors' width of a product's right factor, packed for the register tile. */
#ifndef OWL_PANELS_H
#define OWL_PANELS_H

#include "routines.h"
#include "transpose.h"
#include "vector.h"

/* As wide as the tile's totals can be, in 32 registers or in 16. */
#if VECTOR_BYTES == 64 || defined(__aarch64__)
#define PANEL_VECTORS 4
#else
#define PANEL_VECTORS 2
#endif
enum { PANEL_COLUMNS = PANEL_VECTORS * LANES };

/* Copy `depth` rows of b into consecutive rows that are padded with zeros to whole vectors. */
static void pack(char *panel, const char *b, const ptrdiff_t *b_rows, ptrdiff_t depth,
                 ptrdiff_t columns, ptrdiff_t column_step) {
    const ptrdiff_t width = (columns + LANES - 1) / LANES * LANES;
    real *to = (real *)panel;
    if (column_step == sizeof(real)) {
        for (ptrdiff_t k = 0; k < depth; k++)
            for (ptrdiff_t j = 0; j < width; j += LANES)
                store(to + k * width + j,
                      load_first((const real *)(b + b_rows[k]) + j, columns - j));
        return;
    }
    if (width > columns) memset(to, 0, depth * width * sizeof(real));
    /* Each run of rows that lie side by side is a piece of a transposed matrix. */
    for (ptrdiff_t k = 0, run; k < depth; k += run) {
        for (run = 1; k + run < depth; run++)
            if (b_rows[k + run] != b_rows[k] + run * (ptrdiff_t)sizeof(real)) break;
        transpose((char *)(to + k * width), width * sizeof(real), b + b_rows[k], column_step,
                  columns, run);
    }
}

/* A packed block is several whole panels. Reading b along its rows is quicker than down each panel. */
static void pack_panels(const owl_product *job, const char *b, const ptrdiff_t *b_rows,
                       ptrdiff_t column_step) {
    char *const first = (char *)job->panel;
    const ptrdiff_t panels = job->columns / PANEL_COLUMNS, pitch = job->next_panel;
    if (column_step != sizeof(real)) {
        for (ptrdiff_t p = 0; p < panels; p++)
            pack(first + p * pitch, b + p * PANEL_COLUMNS * column_step, b_rows, job->depth,
                 PANEL_COLUMNS, column_step);
        return;
    }
    for (ptrdiff_t k = 0; k < job->depth; k++) {
        const real *from = (const real *)(b + b_rows[k]);
        for (ptrdiff_t p = 0; p < panels; p++, from += PANEL_COLUMNS) {
            real *to = (real *)(first + p * pitch) + k * PANEL_COLUMNS;
            UNROLLED for (int j = 0; j < PANEL_COLUMNS; j += LANES) store(to + j, load(from + j));
        }
    }
}

#endif
