/* What the vector code offers to Cython. All offsets, steps and pitches are in bytes. */
#ifndef OWL_ROUTINES_H
#define OWL_ROUTINES_H

#include <stddef.h>

/* One elementwise operation on n contiguous elements. It returns nonzero if the chain rule gave
 * an infinity or a NaN. */
typedef int (*owl_loop)(ptrdiff_t n, const char *const *operands, char *out);

/* Types are f(loat), o(ther float type), b(yte or bool), w(ord of 32 bits) or i(nt64). */
typedef struct {
    const char *name;
    const char *types; /* a letter for each operand, and then the result's */
    int cost;          /* rough picoseconds for one element, to decide whether threads pay */
    owl_loop loop;
    owl_loop from_memory; /* unless null, the same for operands that are in no near cache */
} owl_operation;

struct owl_instruction; /* see instructions.h */

typedef enum { OWL_SUM, OWL_MAX, OWL_MIN, OWL_DOT } owl_reducer;

/* `count` results, each made from `length` elements of x. */
typedef struct {
    owl_reducer reducer;
    const char *x;
    const char *weights; /* `length` factors, for OWL_DOT */
    char *out;
    ptrdiff_t count, length, x_pitch, out_pitch;
} owl_reduction;

/* Memory that will be needed soon. Products fetch it a little before each tile, so that the wait
 * for it is hidden behind their arithmetic. */
typedef struct {
    const char *next, *end;
    ptrdiff_t bytes_per_row; /* of a product */
} owl_stream;

enum { OWL_STREAMS = 2 };

/* c[i, :] = sum over k of a[a_rows[i] + a_steps[k]] * panel[k, :]
 *
 * The two tables make `a` a matrix of any strides, or the windows of an image, or the
 * transpose of either, without moving it. */
typedef struct {
    const char *a;
    const ptrdiff_t *a_rows, *a_steps;
    const char *panel;    /* rows of whole vectors, as `pack` makes them */
    ptrdiff_t panel_pitch;
    ptrdiff_t next_panel; /* how far on a block's next lies, or the next product's, or 0 */
    owl_stream *streams;  /* OWL_STREAMS of them, or null */
    char *c;
    const ptrdiff_t *c_rows;
    ptrdiff_t rows, depth, columns;
    int accumulate;   /* add to c instead of overwriting it */
    const char *bias; /* unless null, a row to add afterwards */
    int relu;         /* ... and then to keep only what is positive */
    const ptrdiff_t *strip_lengths; /* these two are for strips.h */
    ptrdiff_t lane_step;
} owl_product;

/* A row of `count` pixels of a depthwise layer that have the same taps. Channels are contiguous. */
typedef struct {
    const char *x;
    char *kernel, *y;
    const ptrdiff_t *x_taps, *kernel_taps; /* the former are those of the first pixel */
    ptrdiff_t taps, count, channels, x_pitch, y_pitch;
    int accumulate; /* these three are as in a product, and are not for the kernel gradient */
    const char *bias;
    int relu;
} owl_depthwise;

enum { OWL_WINOGRAD_POINTS = 6 }; /* along each of two axes */

/* A row of tiles of cells, and their values at Winograd's points. Channels are contiguous. */
typedef struct {
    int side;
    char *cells, *points;
    ptrdiff_t count, cells_pitch, points_pitch; /* from one tile to the next */
    ptrdiff_t channels, row_step, column_step, point_step;
    ptrdiff_t rows, columns; /* for `from_points`: the cells that are wanted */
    const char *bias;        /* ... and how to finish them, as in a product */
    int relu;
} owl_tiles;

typedef enum {
    OWL_MAX_POOL,
    OWL_MAX_SELECT,
    OWL_MAX_SPREAD,
    OWL_AVG_POOL,
    OWL_AVG_SPREAD
} owl_pooler;

/* A row of equally shaped pooling windows, each clipped to the image. */
typedef struct {
    owl_pooler pooler;
    const char *x; /* the first window's corner in the image that decides the maxima */
    char *fine;    /* the same corner in the image that is pooled, or spread into */
    char *coarse;  /* the first window's pooled pixel */
    ptrdiff_t count, step, channels;
    ptrdiff_t cells[3], pitch[3];
    int overwrites; /* when spreading: every cell is in just one window, so none was zeroed */
} owl_windows;

typedef struct {
    char *data;
    ptrdiff_t row, column;
} owl_matrix;

enum { OWL_ATTENTION_UNIT = 64 }; /* a piece of attention starts at a multiple of this many rows */

/* Some of one head's queries, and some of its keys: forwards, all of them. The columns of y and of
 * the results are contiguous. */
typedef struct {
    owl_matrix q, k, v, mask; /* the mask's data may be null */
    owl_matrix y, norms;      /* for each query: its largest score, and the sum of its weights */
    owl_matrix dy, dq, dk, dv;
    ptrdiff_t queries, keys, width, value_width;
    ptrdiff_t lead; /* query i sees no key after i + lead */
    double scale;
    int has_flags;  /* the mask holds booleans */
    int is_literal; /* -inf is a score like any other, and hides nothing */
    int is_backward, adds_to_dq, adds_to_dk; /* the last goes for dv too */
    char *scratch;
} owl_attention;

typedef struct {
    ptrdiff_t itemsize, lanes, panel_columns;
    const owl_operation *operations, *glue; /* each ends with a null name */
    void (*reduce_rows)(const owl_reduction *);
    void (*reduce_columns)(const owl_reduction *);
    void (*repeat_each)(char *out, const char *x, ptrdiff_t count, ptrdiff_t times);
    int (*accumulate)(const struct owl_instruction *code, ptrdiff_t n, ptrdiff_t period);
    void (*pack)(char *panel, const char *b, const ptrdiff_t *b_rows, ptrdiff_t depth,
                 ptrdiff_t columns, ptrdiff_t column_step);
    void (*multiply)(const owl_product *);
    void (*pack_panels)(const owl_product *, const char *b, const ptrdiff_t *b_rows,
                       ptrdiff_t column_step);
    void (*multiply_panels)(const owl_product *);
    void (*slide_depthwise)(const owl_depthwise *);
    void (*depthwise_gradient)(const owl_depthwise *);
    void (*to_points)(const owl_tiles *);
    int (*from_points)(const owl_tiles *);
    void (*pack_strips)(const owl_product *, const char *b, const ptrdiff_t *b_rows,
                        ptrdiff_t column_step);
    void (*scale_strips)(const owl_product *);
    void (*dot_strips)(const owl_product *);
    void (*transpose)(char *to, ptrdiff_t to_pitch, const char *from, ptrdiff_t from_pitch,
                      ptrdiff_t rows, ptrdiff_t columns);
    void (*pool)(const owl_windows *);
    ptrdiff_t (*attention_bytes)(const owl_attention *);
    void (*attend)(const owl_attention *);
    int (*attend_backwards)(const owl_attention *);
} owl_routines;

#endif
