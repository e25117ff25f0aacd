/* Depthwise convolution and its kernel gradient, with one channel in each lane.
 *
 * A tile is a few pixels by a cache line or two of channels. It passes along the channels before it
 * moves to the next pixels, so the images are read and written nearly in order. */
#include "routines.h"
#include "vector.h"

enum { TILE_PIXELS = 4, TILE_VECTORS = 2, PIXEL_VECTORS = 4 /* of a tile of one pixel */ };

#define EACH_PIXEL UNROLLED for (int i = 0; i < pixels; i++)
#define EACH_VECTOR UNROLLED for (int j = 0; j < vectors; j++)
#define AT(start, pitch) ((start) + i * (pitch) + j * VECTOR_BYTES)

INLINE void slide_tile(const owl_depthwise *job, const char *x, char *y, ptrdiff_t at,
                       const int pixels, const int vectors, const ptrdiff_t lanes) {
    vec totals[TILE_PIXELS][PIXEL_VECTORS];
    EACH_PIXEL EACH_VECTOR totals[i][j] = splat(0);
    for (ptrdiff_t tap = 0; tap < job->taps; tap++) {
        const char *cell = stepped(x, job->x_taps[tap]);
        const char *weights = stepped(job->kernel + at, job->kernel_taps[tap]);
        EACH_VECTOR {
            const vec weight = load_first(weights + j * VECTOR_BYTES, lanes);
            EACH_PIXEL totals[i][j] += load_first(AT(cell, job->x_pitch), lanes) * weight;
        }
    }
    if (job->accumulate)
        EACH_PIXEL EACH_VECTOR totals[i][j] += load_first(AT(y, job->y_pitch), lanes);
    if (job->bias)
        EACH_PIXEL EACH_VECTOR totals[i][j] += load_first(AT(job->bias + at, 0), lanes);
    if (job->relu) EACH_PIXEL EACH_VECTOR totals[i][j] = positive_part(totals[i][j]);
    EACH_PIXEL EACH_VECTOR store_first(AT(y, job->y_pitch), totals[i][j], lanes);
}

/* Adds to the kernel, whose taps must have room for whole vectors. */
INLINE void gradient_tile(const owl_depthwise *job, const char *x, char *y, ptrdiff_t at,
                          const int pixels, const int vectors, const ptrdiff_t lanes) {
    vec dy[TILE_PIXELS][PIXEL_VECTORS];
    EACH_PIXEL EACH_VECTOR dy[i][j] = load_first(AT(y, job->y_pitch), lanes);
    for (ptrdiff_t tap = 0; tap < job->taps; tap++) {
        const char *cell = stepped(x, job->x_taps[tap]);
        char *sums = stepped(job->kernel + at, job->kernel_taps[tap]);
        EACH_VECTOR {
            vec total = load(sums + j * VECTOR_BYTES);
            EACH_PIXEL total += load_first(AT(cell, job->x_pitch), lanes) * dy[i][j];
            store(sums + j * VECTOR_BYTES, total);
        }
    }
}

#define ALONG_CHANNELS(tile, tile_pixels, tile_vectors)                                   \
    for (; pixel + tile_pixels <= job.count; pixel += tile_pixels) {                      \
        const char *x = job.x + pixel * job.x_pitch;                                      \
        char *y = job.y + pixel * job.y_pitch;                                            \
        ptrdiff_t at = 0;                                                                 \
        for (; at + tile_vectors * VECTOR_BYTES <= width; at += tile_vectors * VECTOR_BYTES) { \
            fetch_later_tile(&job, x + at + newest, y + at, tile_pixels, tile_vectors);   \
            tile(&job, x + at, y + at, at, tile_pixels, tile_vectors, LANES);             \
        }                                                                                 \
        for (; at + VECTOR_BYTES <= width; at += VECTOR_BYTES)                            \
            tile(&job, x + at, y + at, at, tile_pixels, 1, LANES);                        \
        if (at < width)                                                                   \
            tile(&job, x + at, y + at, at, tile_pixels, 1, (width - at) / sizeof(real));  \
    }

/* The hardware's prefetcher doesn't follow several pixels that share a page. */
INLINE void fetch_later_tile(const owl_depthwise *job, const char *x, const char *y,
                             const int pixels, const int vectors) {
    const uintptr_t later_x = (uintptr_t)x + 2 * TILE_PIXELS * job->x_pitch;
    const uintptr_t later_y = (uintptr_t)y + 2 * TILE_PIXELS * job->y_pitch;
    EACH_PIXEL EACH_VECTOR if (j * VECTOR_BYTES % LINE_BYTES == 0) {
        __builtin_prefetch((void *)AT(later_x, job->x_pitch), 0, 2);
        __builtin_prefetch((void *)AT(later_y, job->y_pitch), 0, 2);
    }
}

#define OVER_PIXELS(tile)                                                 \
    const owl_depthwise job = *given; /* a copy, which no store can change */ \
    const ptrdiff_t width = job.channels * sizeof(real);                  \
    const ptrdiff_t newest = job.taps ? job.x_taps[job.taps - 1] : 0;     \
    ptrdiff_t pixel = 0;                                                  \
    ALONG_CHANNELS(tile, TILE_PIXELS, TILE_VECTORS)                       \
    ALONG_CHANNELS(tile, 1, PIXEL_VECTORS)

static void slide_depthwise(const owl_depthwise *given) { OVER_PIXELS(slide_tile) }
static void depthwise_gradient(const owl_depthwise *given) { OVER_PIXELS(gradient_tile) }

#undef EACH_PIXEL
#undef EACH_VECTOR
#undef AT
