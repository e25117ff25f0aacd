/* A run of cheap elementwise operations, whose latest result stays in registers.
 *
 * A loop for each operation would store every result, and only the first would overlap with the
 * wait for memory. Here all the instructions run on a few vectors before the next are touched. */
#include "clipping.h"
#include "instructions.h"
#include "routines.h"

enum { ACCUMULATORS = 8, WATCHERS = 2, MOST_STREAMS = 8 };

#define EACH_WAY UNROLLED for (int way = 0; way < ways; way++)
#define PLACE(instruction) ((instruction)->operand + offsets[(instruction)->access])
#define OPERAND(place) load_first((place) + way * VECTOR_BYTES, lanes)
#define NUMBER(instruction) splat(*(const real *)(instruction)->operand)

#define FORMULA_CASE(name, operands, formula)                                          \
    case OWL_##name: {                                                                 \
        __attribute__((unused)) vec a, b, c;                                           \
        if (operands == 2) b = NUMBER(instruction), c = NUMBER(next++);                \
        EACH_WAY {                                                                     \
            a = held[way];                                                             \
            if (operands == 1) b = OPERAND(place);                                     \
            held[way] = formula;                                                       \
        }                                                                              \
        break;                                                                         \
    }

/* Run the code on the vectors at some offsets. `zeros` turn NaN if a check fails. */
INLINE void run_code(const owl_instruction *next, const ptrdiff_t *offsets, const int ways,
                     const ptrdiff_t lanes, vec zeros[WATCHERS]) {
    vec held[ACCUMULATORS];
    EACH_WAY held[way] = OPERAND(PLACE(next)); /* the first instruction is a load */
    for (next++;;) {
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
        case OWL_store:
            EACH_WAY store_first(place + way * VECTOR_BYTES, held[way], lanes);
            if (next->code == OWL_END) return; /* which is quicker than to dispatch on it */
            break;
        case OWL_with: break;
        case OWL_END: return;
        default: __builtin_unreachable();
        }
    }
}

/* Tells whether a check met an infinity or a NaN. The period is in bytes. */
static int accumulate(const owl_instruction *code, ptrdiff_t n, ptrdiff_t period) {
    enum { STEP = ACCUMULATORS * VECTOR_BYTES };
    const char *streams[MOST_STREAMS];
    int count = 0;
    for (const owl_instruction *next = code; next->code != OWL_END && count < MOST_STREAMS; next++)
        if (next->access == OWL_IN_MEMORY) streams[count++] = next->operand;

    vec zeros[WATCHERS] = {{0}};
    const ptrdiff_t end = n * sizeof(real);
    ptrdiff_t at = 0, phase = 0;
    for (; at + STEP <= end; at += STEP) {
        for (int i = 0; i < count; i++)
            UNROLLED for (int line = 0; line < STEP; line += LINE_BYTES)
                fetch_ahead(streams[i] + at + line);
        run_code(code, (ptrdiff_t[]){at, at, phase, 0}, ACCUMULATORS, LANES, zeros);
        phase += STEP;
        phase -= phase < period ? 0 : period;
    }
    for (; at < end; at += VECTOR_BYTES, phase += VECTOR_BYTES) {
        const ptrdiff_t lanes = fewer((end - at) / sizeof(real), LANES);
        run_code(code, (ptrdiff_t[]){at, at, phase, 0}, 1, lanes, zeros);
    }
    vec sum = zeros[0] + zeros[1];
    return any_lane((mask)(sum != sum));
}

#undef EACH_WAY
#undef PLACE
#undef OPERAND
#undef NUMBER
