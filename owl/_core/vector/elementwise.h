/* Every elementwise kernel: its name, its types, its cost and its formula in a and b. */
#include "clipping.h"
#include "elementary.h"
#include "map.h"
#include "routines.h"

enum { PLAIN = 300, DIVIDING = 600, SERIES = 1500, LIBRARY = 15000 };

#define OPERATIONS(UNARY, BINARY, COMPARISON)                                   \
    UNARY(copy, PLAIN, a)                                                       \
    UNARY(neg, PLAIN, -a)                                                       \
    UNARY(abs, PLAIN, LIBM(fabs)(a))                                            \
    UNARY(sign, PLAIN, a > 0 ? 1 : a < 0 ? -1 : a == 0 ? 0 : a)                 \
    UNARY(kink_sign, PLAIN, a > 0 ? 1 : a < 0 ? -1 : a == 0 ? 0 : a)            \
    UNARY(floor, PLAIN, LIBM(floor)(a))                                         \
    UNARY(ceil, PLAIN, LIBM(ceil)(a))                                           \
    UNARY(round, PLAIN, LIBM(rint)(a))                                          \
    UNARY(sqr, PLAIN, a * a)                                                    \
    UNARY(relu, PLAIN, a <= 0 ? 0 : a)                                          \
    UNARY(softsign, DIVIDING, isinf(a) ? LIBM(copysign)(1, a) : a / (1 + LIBM(fabs)(a))) \
    BINARY(div, DIVIDING, a / b)                                                \
    BINARY(ratio, DIVIDING, (a == 0) & (b == 0) ? 0 : a / b)                    \
    BINARY(maximum, PLAIN, (a > b) | (a != a) ? a : b)                          \
    BINARY(minimum, PLAIN, (a < b) | (a != a) ? a : b)                          \
    COMPARISON(equal, PLAIN, a == b)                                            \
    COMPARISON(not_equal, PLAIN, a != b)                                        \
    COMPARISON(less, PLAIN, a < b)                                              \
    COMPARISON(less_equal, PLAIN, a <= b)

/* `simd` tells the compiler that the result may replace an operand, but not overlap it askew. */
#define DEFINE_LOOP(name, result_type, read, formula)                               \
    static int name##_loop(ptrdiff_t n, const char *const *operands, char *out) {   \
        const real *first = (const real *)operands[0];                              \
        const real *second __attribute__((unused)) = (const real *)operands[1];     \
        _Pragma("omp simd") for (ptrdiff_t i = 0; i < n; i++) {                     \
            read;                                                                   \
            ((result_type *)out)[i] = (formula);                                    \
        }                                                                           \
        return 0;                                                                   \
    }
#define READ_ONE real a = first[i]
#define READ_TWO real a = first[i], b = second[i]
#define UNARY_LOOP(name, cost, formula) DEFINE_LOOP(name, real, READ_ONE, formula)
#define BINARY_LOOP(name, cost, formula) DEFINE_LOOP(name, real, READ_TWO, formula)
#define COMPARISON_LOOP(name, cost, formula) DEFINE_LOOP(name, uint8_t, READ_TWO, formula)
OPERATIONS(UNARY_LOOP, BINARY_LOOP, COMPARISON_LOOP)

/* In these formulas, a and b are whole vectors. */
#define VECTOR_OPERATIONS(UNARY, BINARY)                                        \
    UNARY(exp, SERIES, vec_exp(a, doubts))                                      \
    UNARY(expm1, SERIES, vec_expm1(a, doubts))                                  \
    UNARY(log, SERIES, vec_log(a, doubts))                                      \
    UNARY(log2, SERIES, vec_log2(a, doubts))                                    \
    UNARY(log10, SERIES, vec_log10(a, doubts))                                  \
    UNARY(log1p, SERIES, vec_log1p(a, doubts))                                  \
    UNARY(sin, SERIES, turned_sine(a, 0, doubts))                               \
    UNARY(cos, SERIES, turned_sine(a, 1, doubts))                               \
    UNARY(tan, SERIES, vec_tan(a, doubts))                                      \
    UNARY(asin, SERIES, vec_asin(a))                                            \
    UNARY(acos, SERIES, vec_acos(a))                                            \
    UNARY(atan, SERIES, vec_atan(a))                                            \
    UNARY(sinh, SERIES, vec_sinh(a, doubts))                                    \
    UNARY(cosh, SERIES, vec_cosh(a, doubts))                                    \
    UNARY(tanh, SERIES, vec_tanh(a))                                            \
    UNARY(asinh, SERIES, vec_asinh(a, doubts))                                  \
    UNARY(acosh, SERIES, vec_acosh(a, doubts))                                  \
    UNARY(atanh, SERIES, vec_atanh(a, doubts))                                  \
    UNARY(sech_squared, SERIES, vec_sech_squared(a, doubts))                    \
    UNARY(sigmoid, SERIES, vec_sigmoid(a, doubts))                              \
    UNARY(softplus, SERIES, vec_softplus(a, doubts))                            \
    UNARY(scipy_erf, SERIES, vec_erf(a))                                        \
    BINARY(maximum_share, PLAIN, vec_share(a, b))                               \
    BINARY(atan2, SERIES, vec_atan2(a, b, doubts))                              \
    BINARY(hypot, SERIES, vec_hypot(a, b, doubts))                              \
    BINARY(xlogy, SERIES, vec_xlogy(a, b, doubts))                              \
    BINARY(pow, FUSES ? 2 * SERIES : LIBRARY, vec_pow(a, b, doubts))

#define DEFINE_MAP(name, arity, formula)                                                      \
    INLINE vec name##_formula(vec a, vec b, mask *doubts) { return formula; }                 \
    INTERLEAVED static int name##_loop(ptrdiff_t n, const char *const *operands, char *out) { \
        return map_vectors(name##_formula, name##_formula, arity, n, operands, out);          \
    }
#define UNARY_MAP(name, cost, formula) DEFINE_MAP(name, 1, formula)
#define BINARY_MAP(name, cost, formula) DEFINE_MAP(name, 2, formula)
VECTOR_OPERATIONS(UNARY_MAP, BINARY_MAP)

/* These have both kinds of loop: prefetching speeds up a large array, but slows a fused chain. */
#define ARITHMETIC(BINARY) \
    BINARY(add, PLAIN, a + b) BINARY(sub, PLAIN, a - b) BINARY(mul, PLAIN, a * b)
#define BOTH_LOOPS(name, cost, formula) \
    BINARY_LOOP(name, cost, formula) DEFINE_MAP(name##_from_memory, 2, formula)
ARITHMETIC(BOTH_LOOPS)

/* Taking turns keeps both the divider and the multipliers busy. */
INLINE vec divider_formula(vec a, vec b, mask *doubts) { return vec_sqrt(a); }
INLINE vec newton_formula(vec a, vec b, mask *doubts) { return newton_sqrt(a, doubts); }
INTERLEAVED static int sqrt_loop(ptrdiff_t n, const char *const *operands, char *out) {
    return map_vectors(divider_formula, newton_formula, 1, n, operands, out);
}

static int where_loop(ptrdiff_t n, const char *const *operands, char *out) {
    const uint8_t *chosen = (const uint8_t *)operands[0];
    const real *yes = (const real *)operands[1], *no = (const real *)operands[2];
#pragma omp simd
    for (ptrdiff_t i = 0; i < n; i++) {
        real a = yes[i], b = no[i];
        ((real *)out)[i] = chosen[i] ? a : b;
    }
    return 0;
}

#define DEFINE_CLIPPING(name)                                                             \
    static int name##_loop(ptrdiff_t n, const char *const *operands, char *out) {         \
        for (ptrdiff_t at = 0; n > 0; at += VECTOR_BYTES, n -= LANES) {                   \
            vec x = load_first(operands[0] + at, n), low = load_first(operands[1] + at, n); \
            store_first(out + at, vec_##name(x, low, load_first(operands[2] + at, n)), n); \
        }                                                                                 \
        return 0;                                                                         \
    }
DEFINE_CLIPPING(clip)
DEFINE_CLIPPING(clip_share)

/* Copies a, or multiplies it by b, and tells whether any result is not finite. */
INLINE int watchful_map(int arity, ptrdiff_t n, const char *const *operands, char *result) {
    const real *a = (const real *)operands[0], *b = (const real *)operands[arity - 1];
    real *out = (real *)result;
    vec zeros[WAYS] = {{0}}; /* until one is NaN */
    ptrdiff_t i = 0;
    for (; i + WAYS * LANES <= n; i += WAYS * LANES) {
        vec results[WAYS];
        UNROLLED for (int way = 0; way < WAYS; way++) {
            results[way] = load(a + i + way * LANES);
            if (arity == 2) results[way] *= load(b + i + way * LANES);
            zeros[way] += results[way] * 0;
        }
        UNROLLED for (int way = 0; way < WAYS; way++) store(out + i + way * LANES, results[way]);
    }
    lane_flag irregular = 0;
    UNROLLED for (int way = 1; way < WAYS; way++) zeros[0] += zeros[way];
#pragma omp simd reduction(| : irregular)
    for (ptrdiff_t j = i; j < n; j++) {
        real y = arity == 2 ? a[j] * b[j] : a[j];
        out[j] = y;
        irregular |= y * 0 != 0;
    }
    return irregular || any_lane((mask)(zeros[0] != zeros[0]));
}

static int checked_loop(ptrdiff_t n, const char *const *operands, char *out) {
    return watchful_map(1, n, operands, out);
}

static int slope_product_loop(ptrdiff_t n, const char *const *operands, char *out) {
    return watchful_map(2, n, operands, out);
}

/* A product in which an exact zero wins over an infinity or a NaN. */
static int chain_loop(ptrdiff_t n, const char *const *operands, char *out) {
    const real *first = (const real *)operands[0], *second = (const real *)operands[1];
    ptrdiff_t done = 0;
    /* Plain products serve until one is NaN, which their sum then is too. */
    for (; done + WAYS * LANES <= n; done += WAYS * LANES) {
        vec products[WAYS], sum = {0};
        UNROLLED for (int way = 0; way < WAYS; way++) {
            products[way] = load(first + done + way * LANES) * load(second + done + way * LANES);
            sum = way ? sum + products[way] : products[0];
        }
        if (any_lane((mask)(sum != sum))) break;
        UNROLLED for (int way = 0; way < WAYS; way++)
            store((real *)out + done + way * LANES, products[way]);
    }
#pragma omp simd
    for (ptrdiff_t i = done; i < n; i++) {
        real a = first[i], b = second[i], product = a * b;
        lane_flag rescued = (product != product) & ((a == 0) | (b == 0));
        ((real *)out)[i] = rescued ? 0 : product;
    }
    return 0;
}

#define UNARY_ENTRY(name, cost, formula) {#name, "ff", cost, name##_loop},
#define BINARY_ENTRY(name, cost, formula) {#name, "fff", cost, name##_loop},
#define COMPARISON_ENTRY(name, cost, formula) {#name, "ffb", cost, name##_loop},
#define BOTH_ENTRY(name, cost, formula) {#name, "fff", cost, name##_loop, name##_from_memory_loop},
static const owl_operation operations[] = {
    OPERATIONS(UNARY_ENTRY, BINARY_ENTRY, COMPARISON_ENTRY)
    VECTOR_OPERATIONS(UNARY_ENTRY, BINARY_ENTRY)
    ARITHMETIC(BOTH_ENTRY)
    {"sqrt", "ff", DIVIDING, sqrt_loop},
    {"where", "bfff", PLAIN, where_loop},
    {"clip", "ffff", PLAIN, clip_loop},
    {"clip_share", "ffff", PLAIN, clip_share_loop},
    {"chain", "fff", PLAIN, chain_loop},
    {"checked", "ff", PLAIN, checked_loop},
    {"slope_product", "fff", PLAIN, slope_product_loop},
    {0},
};
