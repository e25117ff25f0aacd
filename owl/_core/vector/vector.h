/* The float type, its vector, and the few operations that C's operators lack. */
#ifndef OWL_VECTOR_H
#define OWL_VECTOR_H

#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#ifdef __AVX2__
#include <immintrin.h>
#endif

#if REAL_BITS == 32
typedef float real;
typedef uint32_t real_bits;
typedef int32_t lane_flag;
#define BY_TYPE(for_float32, for_float64) for_float32
#else
typedef double real;
typedef uint64_t real_bits;
typedef int64_t lane_flag;
#define BY_TYPE(for_float32, for_float64) for_float64
#endif

#define LIBM(name) BY_TYPE(name##f, name)
#define LANES (VECTOR_BYTES * 8 / REAL_BITS)
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")

typedef real vec __attribute__((vector_size(VECTOR_BYTES)));
typedef lane_flag mask __attribute__((vector_size(VECTOR_BYTES)));

INLINE ptrdiff_t fewer(ptrdiff_t a, ptrdiff_t b) { return a < b ? a : b; }

/* Step a pointer where GCC can't see it, or it keeps every address as counters in memory. */
INLINE char *stepped(const char *pointer, ptrdiff_t step) {
    __asm__("" : "+r"(pointer));
    return (char *)pointer + step;
}

INLINE vec splat(real value) { return value - (vec){0}; }

INLINE vec blend(mask chosen, vec yes, vec no) {
    return (vec)((chosen & (mask)yes) | (~chosen & (mask)no));
}

/* As in NumPy, a NaN on either side is the result. */
INLINE vec larger(vec a, vec b) { return blend((mask)(b > a) | (mask)(b != b), b, a); }
INLINE vec smaller(vec a, vec b) { return blend((mask)(b < a) | (mask)(b != b), b, a); }

INLINE vec positive_part(vec v) { return blend((mask)(v <= 0), splat(0), v); }

INLINE mask first_lanes(ptrdiff_t n) {
    mask lane;
    UNROLLED for (int i = 0; i < LANES; i++) lane[i] = i;
    return (mask)(lane < (lane_flag)n);
}

INLINE vec load(const void *from) {
    vec v;
    memcpy(&v, from, sizeof v);
    return v;
}

/* For a vector that is used several times: GCC would rather load it again for each use. */
INLINE vec load_once(const void *from) {
    vec v = load(from);
#if defined(__AVX2__) && (VECTOR_BYTES == 32 || defined(__AVX512F__))
    __asm__("" : "+v"(v));
#endif
    return v;
}

INLINE void store(void *to, vec v) { memcpy(to, &v, sizeof v); }

enum { LINE_BYTES = 64 };

/* For a stream that is visited in order: the hardware's prefetcher stops at every page. Any
 * address is safe. */
INLINE void fetch_ahead(const void *at) { __builtin_prefetch((void *)((uintptr_t)at + 2048)); }

/* The next two touch only n elements of memory, or a vector's if n is more. The lanes that are
 * not loaded hold zero. */
INLINE vec load_first(const void *from, ptrdiff_t n) {
    if (n >= LANES) return load(from);
#if defined(__AVX512F__) && VECTOR_BYTES == 64
    return BY_TYPE(_mm512_maskz_loadu_ps, _mm512_maskz_loadu_pd)((1u << n) - 1, from);
#elif defined(__AVX2__) && VECTOR_BYTES == 32
    return BY_TYPE(_mm256_maskload_ps, _mm256_maskload_pd)(from, (__m256i)first_lanes(n));
#else
    vec v = {0};
    UNROLLED for (int i = 0; i < LANES - 1; i++) v[i] = i < n ? ((const real *)from)[i] : 0;
    return v;
#endif
}

INLINE void store_first(void *to, vec v, ptrdiff_t n) {
    if (n >= LANES) {
        store(to, v);
        return;
    }
#if defined(__AVX512F__) && VECTOR_BYTES == 64
    BY_TYPE(_mm512_mask_storeu_ps, _mm512_mask_storeu_pd)(to, (1u << n) - 1, v);
#else
    /* AVX2 has a masked store, but AMD's cores run it more slowly than this. */
    UNROLLED for (int i = 0; i < LANES - 1; i++) if (i < n) ((real *)to)[i] = v[i];
#endif
}

/* Likewise for n elements that lie `step` bytes apart, where n is at most a vector's. */
INLINE vec load_spaced(const char *from, ptrdiff_t step, ptrdiff_t n) {
    if (step == sizeof(real)) return load_first(from, n);
    real lanes[LANES] = {0};
    for (ptrdiff_t i = 0; i < n; i++) lanes[i] = *(const real *)(from + i * step);
    return load(lanes);
}

INLINE void store_spaced(char *to, ptrdiff_t step, vec v, ptrdiff_t n) {
    if (step == sizeof(real)) {
        store_first(to, v, n);
        return;
    }
    real lanes[LANES];
    store(lanes, v);
    for (ptrdiff_t i = 0; i < n; i++) *(real *)(to + i * step) = lanes[i];
}

#endif
