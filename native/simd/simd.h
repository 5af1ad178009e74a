/* One vector type for all kernels. Arithmetic and comparisons are the compiler's vector operators; each
 * instruction set adds the few operations that those cannot say, and the tile that fits its registers. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED_FOR _Pragma("GCC unroll 32") for
#define TWICE_UNROLLED_FOR _Pragma("GCC unroll 2") for

#if defined(PORTABLE_LANES)
#define LANES PORTABLE_LANES
#elif defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX2__)
#define LANES 8
#else
#define LANES 4
#endif

#if LANES == 16 || (defined(__aarch64__) && !defined(PORTABLE_LANES))
#define REGISTERS 32
#else
#define REGISTERS 16
#endif

/* Stops the compiler from loading a vector again for each use. */
#if defined(__x86_64__) && !defined(PORTABLE_LANES)
#define KEEP_IN_REGISTER(x) __asm__("" : "+v"(x))
#else
#define KEEP_IN_REGISTER(x) (void)(x)
#endif

typedef float vec __attribute__((vector_size(LANES * 4)));
typedef int32_t ivec __attribute__((vector_size(LANES * 4)));
typedef uint32_t uvec __attribute__((vector_size(LANES * 4)));
typedef float unaligned_vec __attribute__((vector_size(LANES * 4), aligned(1)));

INLINE vec splat(float x) { return x - (vec){0}; }
INLINE vec load(const float *from) { return *(const unaligned_vec *)from; }
INLINE void store(float *to, vec x) { *(unaligned_vec *)to = x; }
INLINE vec choose(ivec mask, vec yes, vec no) { return (vec)((mask & (ivec)yes) | (~mask & (ivec)no)); }

/* True in the first `count` lanes. */
INLINE ivec first_lanes(int64_t count) {
    static const int32_t numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    ivec lanes;
    memcpy(&lanes, numbers, sizeof lanes);
    return lanes < (int32_t)count;
}

/* AddressSanitizer does not see masked loads and stores, so its builds touch both ends. */
INLINE void show_masked_access(const float *at, int64_t count) {
#ifdef __SANITIZE_ADDRESS__
    if (count > 0) (void)((volatile const char *)at)[0], (void)((volatile const char *)(at + count))[-1];
#endif
    (void)at, (void)count;
}

/* Each of these defines:
 *   fmadd(a, b, c)            a * b + c
 *   vmin(a, b), vmax(a, b)    NaN if b is NaN
 *   vsqrt(x)
 *   any_lane(mask)            whether a comparison holds in some lane
 *   load_part, store_part     the first `count` lanes, from 1 to LANES; no other memory is touched */
#if defined(PORTABLE_LANES)
#include "portable.h"
#elif defined(__AVX512F__)
#include "avx512.h"
#elif defined(__AVX2__)
#include "avx2.h"
#else
#include "neon.h"
#endif

/* As many lanes as there are, up to LANES. */
INLINE vec load_some(const float *from, int64_t count) { return count >= LANES ? load(from) : load_part(from, count); }

INLINE void store_some(float *to, vec x, int64_t count) {
    if (count >= LANES)
        store(to, x);
    else
        store_part(to, x, count);
}

INLINE vec load_or(const float *from, int64_t count, float fill) {
    return count >= LANES ? load(from) : choose(first_lanes(count), load_part(from, count), splat(fill));
}

typedef float quad __attribute__((vector_size(16)));

INLINE float sum_lanes(vec x) {
    union {
        vec whole;
        quad quads[LANES / 4];
    } parts = {x};
    quad sum = parts.quads[0];
    UNROLLED_FOR (int i = 1; i < LANES / 4; i++) sum += parts.quads[i];
    return (sum[0] + sum[2]) + (sum[1] + sum[3]);
}

#if LANES == 16
#define SECOND_LANES(n) \
    n, n + 2, n + 4, n + 6, n + 8, n + 10, n + 12, n + 14, n + 16, n + 18, n + 20, n + 22, n + 24, n + 26, n + 28, \
        n + 30
#elif LANES == 8
#define SECOND_LANES(n) n, n + 2, n + 4, n + 6, n + 8, n + 10, n + 12, n + 14
#else
#define SECOND_LANES(n) n, n + 2, n + 4, n + 6
#endif
#if defined(__clang__)
#define ALTERNATE_LANES(a, b, first) __builtin_shufflevector(a, b, SECOND_LANES(first))
#else
#define ALTERNATE_LANES(a, b, first) __builtin_shuffle(a, b, (ivec){SECOND_LANES(first)})
#endif

/* Lane i is the sum of the lanes of x[i]. */
INLINE vec sum_each(const vec x[LANES]) {
#if LANES == 8 && !defined(PORTABLE_LANES) /* shuffles across the halves are slow, so they come last */
    vec fours[2];
    UNROLLED_FOR (int i = 0; i < 2; i++)
        fours[i] = _mm256_hadd_ps(_mm256_hadd_ps(x[4 * i], x[4 * i + 1]), _mm256_hadd_ps(x[4 * i + 2], x[4 * i + 3]));
    return _mm256_blend_ps(fours[0], fours[1], 0xf0) + _mm256_permute2f128_ps(fours[0], fours[1], 0x21);
#else
    vec tree[2 * LANES - 1];
    UNROLLED_FOR (int i = 0; i < LANES; i++) tree[i] = x[i];
    UNROLLED_FOR (int i = 0; i < LANES - 1; i++) {
        const vec a = tree[2 * i], b = tree[2 * i + 1];
        tree[LANES + i] = ALTERNATE_LANES(a, b, 0) + ALTERNATE_LANES(a, b, 1);
    }
    return tree[2 * LANES - 2];
#endif
}

INLINE float max_lanes(vec x) {
    float lanes[LANES];
    store(lanes, x);
    UNROLLED_FOR (int half = LANES / 2; half > 0; half /= 2)
        UNROLLED_FOR (int i = 0; i < half; i++) lanes[i] = lanes[i] > lanes[i + half] ? lanes[i] : lanes[i + half];
    return lanes[0];
}
