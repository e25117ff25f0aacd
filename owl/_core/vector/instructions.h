/* The instructions of the accumulator, which accumulator.h runs. */
#ifndef OWL_INSTRUCTIONS_H
#define OWL_INSTRUCTIONS_H

#include <stddef.h>

/* Those that only compute: the name, the number of operands and the formula. In that, a is the
 * accumulator, and b and c are the operands. Each gives the bits that its loop would. */
#define OWL_FORMULAS(ENTRY)                       \
    ENTRY(load, 1, b)                             \
    ENTRY(neg, 0, -a)                             \
    ENTRY(abs, 0, without_sign(a))                \
    ENTRY(sqr, 0, a * a)                          \
    ENTRY(relu, 0, positive_part(a))              \
    ENTRY(add, 1, a + b)                          \
    ENTRY(sub, 1, a - b)                          \
    ENTRY(sub_from, 1, b - a)                     \
    ENTRY(mul, 1, a * b)                          \
    ENTRY(div, 1, a / b)                          \
    ENTRY(div_into, 1, b / a)                     \
    ENTRY(maximum, 1, vec_maximum(a, b))          \
    ENTRY(minimum, 1, vec_minimum(a, b))          \
    ENTRY(maximum_share, 1, vec_share(a, b))      \
    ENTRY(clip, 2, vec_clip(a, b, c))             \
    ENTRY(clip_share, 2, vec_clip_share(a, b, c))

/* Two operands are both single numbers. The second is that of the next instruction, `with`. */
#define OWL_INSTRUCTIONS(ENTRY) \
    OWL_FORMULAS(ENTRY)         \
    ENTRY(with, 1, )            \
    ENTRY(chain, 1, )           \
    ENTRY(checked, 0, )         \
    ENTRY(store, 1, )

#define OWL_CODE(name, operands, formula) OWL_##name,
typedef enum { OWL_INSTRUCTIONS(OWL_CODE) OWL_END } owl_code;

/* How an operand is read. The start of one that repeats itself will do, and leaves room in L1. */
typedef enum {
    OWL_IN_CACHE,
    OWL_IN_MEMORY,
    OWL_PERIODIC, /* with the loop's period */
    OWL_UNIFORM
} owl_access;

typedef struct owl_instruction {
    owl_code code;
    owl_access access;
    char *operand;
} owl_instruction;

typedef struct {
    const char *name;
    int operands;
} owl_signature;

#define OWL_SIGNATURE(name, operands, formula) {#name, operands},
static const owl_signature owl_signatures[] = {OWL_INSTRUCTIONS(OWL_SIGNATURE)};

#endif
