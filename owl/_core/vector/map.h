/* The loop that applies a function of vectors to arrays. */
#ifndef OWL_MAP_H
#define OWL_MAP_H

#include "floats.h"

/* Vectors in flight. A series is one long chain of dependent steps, and a core looks too few
 * instructions ahead to overlap such chains by itself. */
enum { WAYS = 4 };

/* Has GCC interleave those vectors' instructions, as Clang does unasked. */
#ifdef __clang__
#define INTERLEAVED
#else
#define INTERLEAVED __attribute__((optimize("schedule-insns", "sched-pressure")))
#endif

typedef vec (*vec_function)(vec a, vec b, mask *doubts);

/* Spare lanes hold 1, which is in every function's domain. */
INLINE vec load_padded(const real *from, ptrdiff_t n) {
    if (n >= LANES) return load(from);
    return n == 1 ? splat(*from) : blend(first_lanes(n), load_first(from, n), splat(1));
}

/* The result may replace an operand. A function of one operand is given it twice. Every other
 * vector in flight goes to `twin`, which must give the same bits as f. */
INLINE int map_vectors(vec_function f, vec_function twin, int arity, ptrdiff_t n,
                       const char *const *operands, char *result) {
    const real *a = (const real *)operands[0], *b = (const real *)operands[arity - 1];
    real *out = (real *)result;
    ptrdiff_t i = 0;
    for (; i + WAYS * LANES <= n; i += WAYS * LANES) {
        vec results[WAYS];
        mask doubts = {0};
        UNROLLED for (int way = 0; way < WAYS; way++) {
            ptrdiff_t at = i + way * LANES;
            if (way * VECTOR_BYTES % LINE_BYTES == 0) {
                fetch_ahead(a + at);
                if (arity == 2) fetch_ahead(b + at);
                fetch_ahead(out + at);
            }
            vec x = load(a + at), y = load(b + at);
            results[way] = way % 2 ? twin(x, y, &doubts) : f(x, y, &doubts);
        }
        if (any_lane(doubts)) break;
        UNROLLED for (int way = 0; way < WAYS; way++) store(out + i + way * LANES, results[way]);
    }
    /* Special inputs seldom come alone, so all that follows one goes this way. */
    for (; i < n; i += LANES)
        store_first(out + i, f(load_padded(a + i, n - i), load_padded(b + i, n - i), NULL), n - i);
    return 0;
}

#endif
