/* Conversions, logic and integers, so that masks and labels don't break a fused chain. */
#include "../runtime/subnormals.h"
#include "routines.h"
#include "vector.h"

typedef BY_TYPE(double, float) other_real;

/* What is out of range, which C leaves undefined, gives what the processor gives NumPy. */
INLINE int64_t truncated(real x) {
    if (LIBM(fabs)(x) < 0x1p63) return (int64_t)x;
#ifdef __x86_64__
    return INT64_MIN;
#else
    return x > 0 ? INT64_MAX : x < 0 ? INT64_MIN : 0;
#endif
}

#define GLUE(ENTRY)                                                \
    ENTRY(from_bool, "bf", uint8_t, real, a[i] != 0)               \
    ENTRY(from_int64, "if", int64_t, real, a[i])                   \
    ENTRY(from_int32, "wf", int32_t, real, a[i])                   \
    ENTRY(from_uint8, "bf", uint8_t, real, a[i])                   \
    ENTRY(int64_from_bool, "bi", uint8_t, int64_t, a[i] != 0)      \
    ENTRY(int64_from_int32, "wi", int32_t, int64_t, a[i])          \
    ENTRY(int64_from_float, "fi", real, int64_t, truncated(a[i]))  \
    ENTRY(from_other_float, "of", other_real, real, a[i])          \
    ENTRY(logical_not, "bb", uint8_t, uint8_t, !a[i])              \
    ENTRY(logical_and, "bbb", uint8_t, uint8_t, !!a[i] & !!b[i])   \
    ENTRY(logical_or, "bbb", uint8_t, uint8_t, !!a[i] | !!b[i])    \
    ENTRY(logical_xor, "bbb", uint8_t, uint8_t, !a[i] ^ !b[i])     \
    ENTRY(int64_add, "iii", uint64_t, uint64_t, a[i] + b[i])       \
    ENTRY(int64_sub, "iii", uint64_t, uint64_t, a[i] - b[i])       \
    ENTRY(int64_mul, "iii", uint64_t, uint64_t, a[i] * b[i])       \
    ENTRY(int64_equal, "iib", int64_t, uint8_t, a[i] == b[i])      \
    ENTRY(int64_not_equal, "iib", int64_t, uint8_t, a[i] != b[i])  \
    ENTRY(int64_less, "iib", int64_t, uint8_t, a[i] < b[i])        \
    ENTRY(int64_less_equal, "iib", int64_t, uint8_t, a[i] <= b[i])

#define GLUE_LOOP(name, types, operand_type, result_type, formula)                           \
    static int name##_loop(ptrdiff_t n, const char *const *operands, char *out) {            \
        const operand_type *a = (const operand_type *)operands[0];                           \
        const operand_type *b __attribute__((unused)) = (const operand_type *)operands[1];   \
        _Pragma("omp simd") for (ptrdiff_t i = 0; i < n; i++)                                \
            ((result_type *)out)[i] = (result_type)(formula);                                \
        return 0;                                                                            \
    }
GLUE(GLUE_LOOP)

/* The chain rule's product, for derivatives that may fade away. */
static int flushing_product_loop(ptrdiff_t n, const char *const *operands, char *out) {
    const int was_on = owl_swap_flushing(1), is_singular = slope_product_loop(n, operands, out);
    owl_swap_flushing(was_on);
    return is_singular;
}

#define GLUE_ENTRY(name, types, ...) {#name, types, 200, name##_loop},
static const owl_operation glue[] = {
    GLUE(GLUE_ENTRY)
    {"flushing_product", "fff", PLAIN, flushing_product_loop},
    {0},
};
