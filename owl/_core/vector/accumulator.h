/* A run of cheap elementwise operations, whose latest result stays in registers.
 *
 * A loop for each operation would store every result, and only the first would overlap with the
 * wait for memory. Here all the instructions run on a few vectors before the next are touched. */
#include "clipping.h"
#include "instructions.h"
#include "routines.h"

enum { ACCUMULATORS = 8, WATCHERS = 2 };

#define EACH_WAY UNROLLED for (int way = 0; way < ways; way++)
#define PLACE(instruction) ((instruction)->operand + (at & (instruction)->moves))
#define OPERAND(place) load_first((place) + way * VECTOR_BYTES, lanes)

#define FORMULA_CASE(name, operands, formula)                                          \
    case OWL_##name: {                                                                 \
        const char *third = operands == 2 ? PLACE(next) : NULL;                        \
        next += operands == 2;                                                         \
        EACH_WAY {                                                                     \
            vec a = held[way], b __attribute__((unused)) = operands ? OPERAND(place) : a; \
            vec c __attribute__((unused)) = operands == 2 ? OPERAND(third) : a;        \
            held[way] = formula;                                                       \
        }                                                                              \
        break;                                                                         \
    }

/* Run the code on the vectors that lie `at` so many bytes. `zeros` turn NaN if a check fails. */
INLINE void run_code(const owl_instruction *next, ptrdiff_t at, const int ways,
                     const ptrdiff_t lanes, vec zeros[WATCHERS]) {
    vec held[ACCUMULATORS];
    EACH_WAY held[way] = splat(0);
    for (;;) {
        const owl_instruction *instruction = next++;
        char *place = stepped(PLACE(instruction), 0);
        switch (instruction->code) {
            OWL_FORMULAS(FORMULA_CASE)
        case OWL_chain: { /* plain products serve unless one is NaN, which their sum then is too */
            vec sums[2] = {{0}};
            EACH_WAY sums[way % 2] += held[way] * OPERAND(place);
            vec sum = sums[0] + sums[1];
            place = stepped(place, 0); /* so that the products are not kept, and spilt */
            if (__builtin_expect(any_lane((mask)(sum != sum)), 0)) EACH_WAY {
                vec a = held[way], b = OPERAND(place), product = a * b;
                mask rescued = (mask)(product != product) & ((mask)(a == 0) | (mask)(b == 0));
                held[way] = (vec)(~rescued & (mask)product);
            } else EACH_WAY held[way] *= OPERAND(place);
            break;
        }
        case OWL_checked:
            EACH_WAY zeros[way % WATCHERS] += (vec)(first_lanes(lanes) & (mask)held[way]) * 0;
            break;
        case OWL_prefetch:
            EACH_WAY if (way * VECTOR_BYTES % LINE_BYTES == 0)
                fetch_ahead(place + way * VECTOR_BYTES);
            break;
        case OWL_store: EACH_WAY store_first(place + way * VECTOR_BYTES, held[way], lanes); break;
        case OWL_with: break;
        case OWL_END: return;
        default: __builtin_unreachable();
        }
    }
}

/* Tells whether a check met an infinity or a NaN. */
static int accumulate(const owl_instruction *code, ptrdiff_t n) {
    vec zeros[WATCHERS] = {{0}};
    ptrdiff_t i = 0;
    for (; i + ACCUMULATORS * LANES <= n; i += ACCUMULATORS * LANES)
        run_code(code, i * sizeof(real), ACCUMULATORS, LANES, zeros);
    for (; i < n; i += LANES) run_code(code, i * sizeof(real), 1, fewer(n - i, LANES), zeros);
    vec sum = zeros[0] + zeros[1];
    return any_lane((mask)(sum != sum));
}

#undef EACH_WAY
#undef PLACE
#undef OPERAND
