/* Vectors of 8-bit integers: one to a lane for loads and stores, four to a lane for products. */
#pragma once

#include "simd.h"

typedef int16_t shorts __attribute__((vector_size(LANES * 4)));
typedef uint16_t unsigned_shorts __attribute__((vector_size(LANES * 4)));
typedef uint8_t byte_vec __attribute__((vector_size(LANES * 4)));
typedef uint8_t lane_bytes __attribute__((vector_size(LANES), aligned(1), may_alias));
typedef uint32_t unaligned_uvec __attribute__((vector_size(LANES * 4), aligned(1), may_alias));
typedef uint32_t unaligned_word __attribute__((aligned(1), may_alias));

INLINE uvec load_words(const void *from) { return *(const unaligned_uvec *)from; }
INLINE void store_words(void *to, uvec x) { *(unaligned_uvec *)to = x; }
INLINE uvec repeat_word(const void *from) { return (uvec){0} + *(const unaligned_word *)from; }
INLINE vec as_floats(uvec x) { return __builtin_convertvector((ivec)x, vec); }

/* The first and third, or the second and fourth, byte of each lane, widened to 16 bits. */
INLINE shorts even_unsigned(uvec x) { return (shorts)((unsigned_shorts)x & 0xff); }
INLINE shorts odd_unsigned(uvec x) { return (shorts)((unsigned_shorts)x >> 8); }
INLINE shorts even_signed(uvec x) { return (shorts)((unsigned_shorts)x << 8) >> 8; }
INLINE shorts odd_signed(uvec x) { return (shorts)x >> 8; }

/* Each branch defines:
 *   load_bytes, store_bytes   LANES bytes, zero-extended and truncated
 *   join_bytes(x)             four vectors of values up to 255, as the bytes of one
 *   larger_bytes(a, b)        the maximum of each unsigned byte
 *   scale_bytes(x, w)         x * w, for x from load_bytes and w within 16 signed bits
 *   dot(sum, x, w)            adds the four products of unsigned x and signed w to each lane, exactly
 * With PAIR_PRODUCTS also:
 *   pair_products(x, w)       the 16-bit sums of two such products, which saturate
 *   byte_signs(x)             a mask of the bytes' highest bits
 *   pair_sums(x)              adds the halves of each lane
 * With NATIVE_DOT also, for CPUs that have the instruction:
 *   native_dot(sum, x, w)     as `dot`, but x is signed too if NATIVE_DOT_IS_SIGNED */
#if defined(__AVX2__) && !defined(PORTABLE_LANES)
#define PAIR_PRODUCTS
#if LANES == 16
#define WHOLE(operation, a, b) _mm512_##operation((__m512i)(a), (__m512i)(b))
INLINE uvec load_bytes(const uint8_t *from) { return (uvec)_mm512_cvtepu8_epi32(_mm_loadu_si128((const void *)from)); }
INLINE void store_bytes(uint8_t *to, uvec x) { _mm_storeu_si128((void *)to, _mm512_cvtepi32_epi8((__m512i)x)); }
INLINE uint64_t byte_signs(uvec x) { return _mm512_movepi8_mask((__m512i)x); }
#define PACKED_ORDER 0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15
#define PERMUTE(x, order) _mm512_permutexvar_epi32((__m512i)(order), x)

#define NATIVE_DOT __attribute__((target("avx512vnni")))
#define NATIVE_DOT_IS_SIGNED 0
NATIVE_DOT static inline uvec native_dot(uvec sum, uvec x, uvec w) {
    return (uvec)_mm512_dpbusd_epi32((__m512i)sum, (__m512i)x, (__m512i)w);
}
#else
#define WHOLE(operation, a, b) _mm256_##operation((__m256i)(a), (__m256i)(b))
INLINE uint64_t byte_signs(uvec x) { return (uint32_t)_mm256_movemask_epi8((__m256i)x); }
#define PACKED_ORDER 0, 4, 1, 5, 2, 6, 3, 7
#define PERMUTE(x, order) _mm256_permutevar8x32_epi32(x, (__m256i)(order))
INLINE uvec load_bytes(const uint8_t *from) { return (uvec)_mm256_cvtepu8_epi32(_mm_loadu_si64(from)); }

INLINE void store_bytes(uint8_t *to, uvec x) {
    const __m256i halves = WHOLE(shuffle_epi8, x, _mm256_set1_epi32(0x0c080400));
    _mm_storeu_si64(to, _mm_unpacklo_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1)));
}

#ifdef ASSEMBLES_AVX_VNNI
#define NATIVE_DOT __attribute__((target("avxvnni")))
#define NATIVE_DOT_IS_SIGNED 0
NATIVE_DOT static inline uvec native_dot(uvec sum, uvec x, uvec w) {
    return (uvec)_mm256_dpbusd_avx_epi32((__m256i)sum, (__m256i)x, (__m256i)w);
}
#endif
#endif

INLINE uvec join_bytes(const uvec x[4]) { /* packing works within each 128 bits */
    const uvec order = {PACKED_ORDER};
    return (uvec)PERMUTE(WHOLE(packus_epi16, WHOLE(packs_epi32, x[0], x[1]), WHOLE(packs_epi32, x[2], x[3])), order);
}

INLINE uvec larger_bytes(uvec a, uvec b) { return (uvec)WHOLE(max_epu8, a, b); }
INLINE uvec scale_bytes(uvec x, uvec w) { return (uvec)WHOLE(madd_epi16, x, w); }
INLINE shorts pair_products(uvec x, uvec w) { return (shorts)WHOLE(maddubs_epi16, x, w); }
INLINE uvec pair_sums(shorts x) { return (uvec)WHOLE(madd_epi16, x, (shorts){0} + 1); }

INLINE uvec dot(uvec sum, uvec x, uvec w) {
    sum += (uvec)WHOLE(madd_epi16, even_unsigned(x), even_signed(w));
    KEEP_IN_REGISTER(sum);
    return sum + (uvec)WHOLE(madd_epi16, odd_unsigned(x), odd_signed(w));
}

#else
INLINE uvec load_bytes(const uint8_t *from) { return __builtin_convertvector(*(const lane_bytes *)from, uvec); }
INLINE void store_bytes(uint8_t *to, uvec x) { *(lane_bytes *)to = __builtin_convertvector(x, lane_bytes); }

INLINE uvec join_bytes(const uvec x[4]) {
    uint8_t all[4 * LANES];
    UNROLLED_FOR (int v = 0; v < 4; v++) store_bytes(all + v * LANES, x[v]);
    return load_words(all);
}

INLINE uvec larger_bytes(uvec a, uvec b) {
    const uvec first = (uvec)((byte_vec)a > (byte_vec)b);
    return (a & first) | (b & ~first);
}

INLINE uvec scale_bytes(uvec x, uvec w) { return x * w; }
INLINE uvec pair_sums(shorts x) { return (uvec)(((ivec)((uvec)x << 16) >> 16) + ((ivec)x >> 16)); }

/* One product of two bytes always fits 16 bits. */
INLINE uvec dot(uvec sum, uvec x, uvec w) {
    return sum + pair_sums(even_unsigned(x) * even_signed(w)) + pair_sums(odd_unsigned(x) * odd_signed(w));
}

#if !defined(PORTABLE_LANES)
#if defined(__clang__)
#define NATIVE_DOT __attribute__((target("dotprod")))
#else
#define NATIVE_DOT __attribute__((target("arch=armv8.2-a+dotprod")))
#endif
#define NATIVE_DOT_IS_SIGNED 1
NATIVE_DOT static inline uvec native_dot(uvec sum, uvec x, uvec w) {
    return (uvec)vdotq_s32((int32x4_t)sum, (int8x16_t)x, (int8x16_t)w);
}
#endif
#endif

/* As many lanes as there are, up to LANES. No other memory is touched. */
INLINE uvec load_some_bytes(const uint8_t *from, int64_t count) {
    if (count >= LANES) return load_bytes(from);
    uint8_t some[LANES] = {0};
    UNROLLED_FOR (int lane = 0; lane < LANES - 1; lane++)
        if (lane < count) some[lane] = from[lane];
    return load_bytes(some);
}

INLINE void store_some_bytes(uint8_t *to, uvec x, int64_t count) {
    if (count >= LANES) {
        store_bytes(to, x);
        return;
    }
    uint8_t all[LANES];
    store_bytes(all, x);
    UNROLLED_FOR (int lane = 0; lane < LANES - 1; lane++)
        if (lane < count) to[lane] = all[lane];
}
