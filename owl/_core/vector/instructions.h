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

/* A second operand is that of the next instruction, `with`, which is skipped. */
#define OWL_INSTRUCTIONS(ENTRY) \
    OWL_FORMULAS(ENTRY)         \
    ENTRY(with, 1, )            \
    ENTRY(chain, 1, )           \
    ENTRY(checked, 0, )         \
    ENTRY(prefetch, 1, )        \
    ENTRY(store, 1, )

#define OWL_CODE(name, operands, formula) OWL_##name,
typedef enum { OWL_INSTRUCTIONS(OWL_CODE) OWL_END } owl_code;

typedef struct owl_instruction {
    owl_code code;
    char *operand;
    ptrdiff_t moves; /* all ones; or zero if the operand repeats a number, so its start will do */
} owl_instruction;

typedef struct {
    const char *name;
    int operands;
} owl_signature;

#define OWL_SIGNATURE(name, operands, formula) {#name, operands},
static const owl_signature owl_signatures[] = {OWL_INSTRUCTIONS(OWL_SIGNATURE)};

#endif
