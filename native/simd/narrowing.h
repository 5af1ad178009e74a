/* What it takes to find the range of some floats, and to round them to bytes. */
#pragma once

#include "bytes.h"

/* Each branch defines:
 *   signed_max, unsigned_max    of 32-bit lanes
 *   round_to_bytes(x)           the lanes of four vectors in order, rounded to even and kept from 0 to 255 */
#if defined(__AVX2__) && !defined(PORTABLE_LANES)
INLINE uvec signed_max(uvec a, uvec b) { return (uvec)WHOLE(max_epi32, a, b); }
INLINE uvec unsigned_max(uvec a, uvec b) { return (uvec)WHOLE(max_epu32, a, b); }

#if LANES == 16
#define ROUNDED(x) _mm512_cvtps_epi32(x)
#define QUAD_ORDER 0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15
#else
#define ROUNDED(x) _mm256_cvtps_epi32(x)
#define QUAD_ORDER 0, 4, 1, 5, 2, 6, 3, 7
#endif

INLINE uvec round_to_bytes(const vec x[4]) {
    const uvec quads = (uvec)WHOLE(packus_epi16, WHOLE(packs_epi32, ROUNDED(x[0]), ROUNDED(x[1])),
                                   WHOLE(packs_epi32, ROUNDED(x[2]), ROUNDED(x[3])));
    return __builtin_shufflevector(quads, quads, QUAD_ORDER);
}

#elif !defined(PORTABLE_LANES)
INLINE uvec signed_max(uvec a, uvec b) { return (uvec)vmaxq_s32((int32x4_t)a, (int32x4_t)b); }
INLINE uvec unsigned_max(uvec a, uvec b) { return (uvec)vmaxq_u32((uint32x4_t)a, (uint32x4_t)b); }

INLINE uvec round_to_bytes(const vec x[4]) {
    const int16x8_t low = vqmovn_high_s32(vqmovn_s32(vcvtnq_s32_f32(x[0])), vcvtnq_s32_f32(x[1]));
    const int16x8_t high = vqmovn_high_s32(vqmovn_s32(vcvtnq_s32_f32(x[2])), vcvtnq_s32_f32(x[3]));
    return (uvec)vqmovun_high_s16(vqmovun_s16(low), high);
}

#else
INLINE uvec signed_max(uvec a, uvec b) { return (uvec)choose((ivec)a > (ivec)b, (vec)a, (vec)b); }
INLINE uvec unsigned_max(uvec a, uvec b) { return (uvec)choose(a > b, (vec)a, (vec)b); }

INLINE uvec round_to_bytes(const vec x[4]) {
    uint8_t bytes[4 * LANES];
    UNROLLED_FOR (int i = 0; i < 4; i++)
        store_bytes(bytes + i * LANES, (uvec)(vmin(splat(255), vmax(splat(0), x[i])) + 0x1.8p23f));
    return load_words(bytes);
}
#endif

#if LANES == 16
#define EVERY_OTHER(i) \
    i, i + 2, i + 4, i + 6, i + 8, i + 10, i + 12, i + 14, i + 16, i + 18, i + 20, i + 22, i + 24, i + 26, i + 28, \
        i + 30
#elif LANES == 8
#define EVERY_OTHER(i) i, i + 2, i + 4, i + 6, i + 8, i + 10, i + 12, i + 14
#else
#define EVERY_OTHER(i) i, i + 2, i + 4, i + 6
#endif

/* Lane i gets the largest lane of x[i], which costs far less than one reduction after another. Overwrites `x`. */
INLINE uvec largest_of_each(uvec (*const larger)(uvec, uvec), uvec x[LANES]) {
    UNROLLED_FOR (int count = LANES / 2; count > 0; count /= 2)
        UNROLLED_FOR (int i = 0; i < count; i++)
            x[i] = larger(__builtin_shufflevector(x[2 * i], x[2 * i + 1], EVERY_OTHER(0)),
                          __builtin_shufflevector(x[2 * i], x[2 * i + 1], EVERY_OTHER(1)));
    return x[0];
}
