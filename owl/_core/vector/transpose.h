/* Transposition in squares of vectors. */
#ifndef OWL_TRANSPOSE_H
#define OWL_TRANSPOSE_H

#include "floats.h"

/* Alternate the lanes of two vectors, from `first` on. Clang makes a shuffle of the loop. */
INLINE vec interleave(vec a, vec b, const int first) {
#ifdef __clang__
    vec mixed;
    UNROLLED for (int i = 0; i < LANES; i++) mixed[i] = (i % 2 ? b : a)[first + i / 2];
    return mixed;
#else
    mask order;
    UNROLLED for (int i = 0; i < LANES; i++) order[i] = i % 2 * LANES + first + i / 2;
    return __builtin_shuffle(a, b, order);
#endif
}

INLINE void transpose_square(char *to, ptrdiff_t to_pitch, const char *from, ptrdiff_t from_pitch,
                             ptrdiff_t rows, ptrdiff_t columns) {
    vec lines[LANES], mixed[LANES];
    UNROLLED for (int i = 0; i < LANES; i++, from = stepped(from, from_pitch))
        lines[i] = i < rows ? load_first(from, columns) : splat(0);
    UNROLLED for (int done = 1; done < LANES; done *= 2) {
        UNROLLED for (int i = 0; i < LANES; i++)
            mixed[i] = interleave(lines[i / 2], lines[i / 2 + LANES / 2], i % 2 * LANES / 2);
        UNROLLED for (int i = 0; i < LANES; i++) lines[i] = mixed[i];
    }
    UNROLLED for (int i = 0; i < LANES; i++, to = stepped(to, to_pitch))
        if (i < columns) store_first(to, lines[i], rows);
}

/* AVX2's shuffles are quick only within each half of a vector. So loads put the halves in place. */
INLINE void transpose_whole_square(char *to, ptrdiff_t to_pitch, const char *from,
                                   ptrdiff_t from_pitch) {
#if X86_BITS == 256
    enum { HALF = LANES / 2 };
    UNROLLED for (int half = 0; half < 2; half++) {
        vec lines[HALF], mixed[HALF];
        const char *row = from + half * VECTOR_BYTES / 2;
        UNROLLED for (int i = 0; i < HALF; i++, row = stepped(row, from_pitch)) {
            const __m128 low = _mm_loadu_ps((const float *)row);
            const __m128 high = _mm_loadu_ps((const float *)(row + HALF * from_pitch));
            lines[i] = (vec)_mm256_insertf128_ps(_mm256_castps128_ps256(low), high, 1);
        }
        UNROLLED for (int done = 1; done < HALF; done *= 2) {
            UNROLLED for (int i = 0; i < HALF / 2; i++) {
                mixed[2 * i] = X86(unpacklo)(lines[i], lines[i + HALF / 2]);
                mixed[2 * i + 1] = X86(unpackhi)(lines[i], lines[i + HALF / 2]);
            }
            UNROLLED for (int i = 0; i < HALF; i++) lines[i] = mixed[i];
        }
        UNROLLED for (int i = 0; i < HALF; i++, to = stepped(to, to_pitch)) store(to, lines[i]);
    }
#else
    transpose_square(to, to_pitch, from, from_pitch, LANES, LANES);
#endif
}

/* Make each of the contiguous rows of `from` a column of `to`. */
static void transpose(char *to, ptrdiff_t to_pitch, const char *from, ptrdiff_t from_pitch,
                      ptrdiff_t rows, ptrdiff_t columns) {
    if (4 * fewer(rows, columns) <= LANES || columns == 1) { /* a square would be mostly empty */
        for (ptrdiff_t j = 0; j < columns; j++)
            for (ptrdiff_t i = 0; i < rows; i++)
                ((real *)(to + j * to_pitch))[i] = ((const real *)(from + i * from_pitch))[j];
        return;
    }
    for (ptrdiff_t i = 0; i < rows; i += LANES)
        for (ptrdiff_t j = 0; j < columns; j += LANES) {
            char *corner = to + j * to_pitch + i * sizeof(real);
            const char *source = from + i * from_pitch + j * sizeof(real);
            if (i + LANES <= rows && j + LANES <= columns)
                transpose_whole_square(corner, to_pitch, source, from_pitch);
            else
                transpose_square(corner, to_pitch, source, from_pitch, rows - i, columns - j);
        }
}

#endif
