/* Transposition in squares of 16-byte vectors, whose shuffles are cheap on every CPU. */
#ifndef OWL_TRANSPOSE_H
#define OWL_TRANSPOSE_H

#include "vector.h"

enum { SIDE = 16 / sizeof(real) };
typedef real short_vec __attribute__((vector_size(16)));

INLINE short_vec interleave(short_vec a, short_vec b, const int i) {
    return BY_TYPE(((short_vec){a[i], b[i], a[i + 1], b[i + 1]}), ((short_vec){a[i], b[i]}));
}

INLINE void transpose_square(char *to, ptrdiff_t to_pitch, const char *from, ptrdiff_t from_pitch) {
    short_vec rows[SIDE], mixed[SIDE];
    UNROLLED for (int i = 0; i < SIDE; i++) memcpy(&rows[i], from + i * from_pitch, 16);
    UNROLLED for (int done = 1; done < SIDE; done *= 2) {
        UNROLLED for (int i = 0; i < SIDE; i++)
            mixed[i] = interleave(rows[i / 2], rows[i / 2 + SIDE / 2], i % 2 * SIDE / 2);
        memcpy(rows, mixed, sizeof rows);
    }
    UNROLLED for (int i = 0; i < SIDE; i++) memcpy(to + i * to_pitch, &rows[i], 16);
}

/* Make each of the contiguous rows of `from` a column of `to`. */
static void transpose(char *to, ptrdiff_t to_pitch, const char *from, ptrdiff_t from_pitch,
                      ptrdiff_t rows, ptrdiff_t columns) {
    const ptrdiff_t whole_rows = rows - rows % SIDE, whole_columns = columns - columns % SIDE;
    for (ptrdiff_t i = 0; i < whole_rows; i += SIDE)
        for (ptrdiff_t j = 0; j < whole_columns; j += SIDE)
            transpose_square(to + j * to_pitch + i * sizeof(real), to_pitch,
                             from + i * from_pitch + j * sizeof(real), from_pitch);
    for (ptrdiff_t j = 0; j < columns; j++)
        for (ptrdiff_t i = j < whole_columns ? whole_rows : 0; i < rows; i++)
            ((real *)(to + j * to_pitch))[i] = ((const real *)(from + i * from_pitch))[j];
}

#endif
