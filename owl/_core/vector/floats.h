/* Taking vectors of floats apart and putting them together. Where x86 has an instruction for the
 * job, a portable twin stands beside it. */
#ifndef OWL_FLOATS_H
#define OWL_FLOATS_H

#include <float.h>

#include "vector.h"

#if defined(__AVX512F__) && VECTOR_BYTES == 64
#define X86_BITS 512
typedef __m512i x86_integers;
#define X86(name) BY_TYPE(_mm512_##name##_ps, _mm512_##name##_pd)
#elif defined(__AVX2__) && VECTOR_BYTES == 32
#define X86_BITS 256
typedef __m256i x86_integers;
#define X86(name) BY_TYPE(_mm256_##name##_ps, _mm256_##name##_pd)
#else
#define X86_BITS 0
#endif

/* Whether code may rely on `fused`. Emulated 512-bit vectors do, to follow AVX-512's paths. */
#if defined(__FMA__) || defined(__ARM_FEATURE_FMA) || VECTOR_BYTES == 64
#define FUSES 1
#else
#define FUSES 0
#endif

#define FRACTION_BITS BY_TYPE(23, 52)
#define EXPONENT_BIAS BY_TYPE(127, 1023)
#define SIGN_BIT ((real_bits)1 << (REAL_BITS - 1))
#define FRACTION_MASK (((real_bits)1 << FRACTION_BITS) - 1)

typedef real_bits words __attribute__((vector_size(VECTOR_BYTES)));

INLINE words bits_of(real x) { return (words)splat(x); }

INLINE vec without_sign(vec x) { return (vec)((words)x & ~SIGN_BIT); }

/* For a y that is positive or already has x's sign. */
INLINE vec with_sign_of(vec x, vec y) { return (vec)((words)y | ((words)x & SIGN_BIT)); }

/* y, negated where x has a minus sign. */
INLINE vec times_sign_of(vec x, vec y) { return (vec)((words)y ^ ((words)x & SIGN_BIT)); }

INLINE int any_lane(mask chosen) {
#if X86_BITS == 512
    return _mm512_test_epi32_mask((__m512i)chosen, (__m512i)chosen) != 0;
#elif X86_BITS == 256
    return X86(movemask)((vec)chosen) != 0;
#else
    lane_flag any = 0;
    for (int i = 0; i < LANES; i++) any |= chosen[i];
    return any != 0;
#endif
}

/* Guards the handling of special inputs, which must leave the other lanes as they are. Given
 * `doubts`, it only notes the lanes there, so that the code has no branch. The caller must then
 * start again with null if any were noted. */
INLINE int rarely(mask special, mask *doubts) {
    if (!doubts) return any_lane(special);
    *doubts |= special;
    return 0;
}

/* These four give x if either operand is NaN. */
INLINE vec lesser(vec x, vec y) {
#if X86_BITS
    return X86(min)(y, x);
#else
    return blend((mask)(x > y), y, x);
#endif
}

INLINE vec greater(vec x, vec y) {
#if X86_BITS
    return X86(max)(y, x);
#else
    return blend((mask)(x < y), y, x);
#endif
}

INLINE vec at_most(vec x, real limit) { return lesser(x, splat(limit)); }
INLINE vec at_least(vec x, real limit) { return greater(x, splat(limit)); }

/* a * b + c, rounded once. */
INLINE vec fused(vec a, vec b, vec c) {
#if X86_BITS
    return X86(fmadd)(a, b, c);
#else
    for (int i = 0; i < LANES; i++) c[i] = LIBM(fma)(a[i], b[i], c[i]);
    return c;
#endif
}

/* For a c that is itself a product, where compilers would choose which of the two to fuse. */
INLINE vec multiply_add(vec a, vec b, vec c) { return FUSES ? fused(a, b, c) : a * b + c; }

/* table[index mod 16] */
INLINE vec look_up(const real table[16], words index) {
#if X86_BITS == 512 && REAL_BITS == 32
    return _mm512_permutexvar_ps((__m512i)index, load(table));
#elif X86_BITS == 512
    return _mm512_permutex2var_pd(load(table), (__m512i)index, load(table + 8));
#elif X86_BITS == 256 && REAL_BITS == 32
    vec low = _mm256_permutevar8x32_ps(load(table), (__m256i)index);
    vec high = _mm256_permutevar8x32_ps(load(table + 8), (__m256i)index);
    return _mm256_blendv_ps(low, high, (vec)(index << 28));
#else
    vec found = {0};
    index &= 15;
    UNROLLED for (int i = 0; i < LANES; i++) found[i] = table[index[i]];
    return found;
#endif
}

INLINE vec by_parity(words n, real even, real odd) {
#if X86_BITS
    vec alternating = X86(unpacklo)(splat(even), splat(odd));
    return X86(permutevar)(alternating, (x86_integers)(BY_TYPE(n, n + n)));
#else
    return blend(-(mask)(n & 1), splat(odd), splat(even));
#endif
}

/* 1 / x within an eighth, and exactly at a power of two. Both must be normal numbers. */
INLINE vec rough_inverse(vec x) { return (vec)(2 * bits_of(1) - (words)x); }

/* Adding this rounds to a whole number, and leaves it in the low bits of the sum. */
static const real ROUNDER = BY_TYPE(0x1.8p23f, 0x1.8p52);

/* A multiple of a step. The two integers, in two's complement, are right in their low bits. */
typedef struct {
    vec value;
    words steps, floor;
} rounded;

/* The step is 2^-places. */
INLINE rounded round_to(vec x, int places) {
    vec sum = x + ROUNDER / (1 << places);
    return (rounded){sum - ROUNDER / (1 << places), (words)sum, (words)sum >> places};
}

/* 2^floor(n), which must be a normal number. */
INLINE vec two_to_the(rounded n) {
#if X86_BITS == 512
    return X86(scalef)(splat(1), n.value);
#else
    return (vec)((n.floor << FRACTION_BITS) + bits_of(1));
#endif
}

/* y * 2^floor(n), for an n up to twice as large, or for any n if SCALES_FREELY. */
enum { SCALES_FREELY = X86_BITS == 512 };
INLINE vec scaled(vec y, rounded n) {
#if X86_BITS == 512
    return X86(scalef)(y, n.value);
#else
    words half = (n.floor << (FRACTION_BITS - 1)) + bits_of(1), first = half & ~FRACTION_MASK;
    return y * (vec)first * (vec)(half + half - first);
#endif
}

/* x = mantissa * 2^exponent, with the mantissa in [0.75, 1.5). The exponent of zero is -inf, and
 * that of inf is inf. For a negative x or a NaN it is NaN. */
typedef struct {
    vec mantissa, exponent;
} factors;

INLINE factors factorise(vec x, mask *doubts) {
#if X86_BITS == 512
    vec mantissa = X86(getmant)(x, _MM_MANT_NORM_p75_1p5, _MM_MANT_SIGN_zero | _MM_MANT_SIGN_nan);
    return (factors){mantissa, X86(getexp)(x) - X86(getexp)(mantissa)};
#else
    const real least = BY_TYPE(FLT_MIN, DBL_MIN);
    vec offset = splat(ROUNDER + EXPONENT_BIAS);
    if (rarely(~((mask)(x >= least) & (mask)(x < (real)INFINITY)), doubts)) {
        offset = blend((mask)(x < least), offset + 60, offset);
        offset = blend((mask)(x == 0), splat(INFINITY), offset);
        offset = blend((mask)(x == (real)INFINITY), -x, offset);
        offset = blend((mask)(x >= 0), offset, splat(NAN));
        x = blend((mask)(x < least), x * (real)0x1p60, x);
    }
    words shifted = (words)x + (bits_of(1) - bits_of(0.75));
    return (factors){(vec)((shifted & FRACTION_MASK) + bits_of(0.75)),
                     (vec)((shifted >> FRACTION_BITS) + bits_of(ROUNDER)) - offset};
#endif
}

#endif
