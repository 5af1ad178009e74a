/* float16 as stored bits. */
#pragma once

#include "simd.h"

typedef union {
    float value;
    uint32_t bits;
} float_bits;

INLINE float from_half(uint16_t half) {
    uint32_t size = half & 0x7fffu;
    float_bits result = {.bits = (size << 13) + (size >= 0x7c00 ? 224u << 23 : 112u << 23)};
    if (size < 0x400) result.value = (float)(int32_t)size * 0x1p-24f;
    result.bits |= (uint32_t)(half & 0x8000u) << 16;
    return result.value;
}

/* Rounds to the nearest, ties to even. */
INLINE uint16_t to_half(float x) {
    float_bits size = {x};
    uint32_t sign = size.bits >> 16 & 0x8000u;
    size.bits &= 0x7fffffffu;
    uint32_t normal = (size.bits - (112u << 23) + 0xfff + (size.bits >> 13 & 1)) >> 13;
    uint32_t tiny = (float_bits){size.value + 0.5f}.bits - (126u << 23);
    uint32_t huge = size.bits > 255u << 23 ? 0x7e00 : 0x7c00;
    return (uint16_t)(sign | (size.bits >= 143u << 23 ? huge : size.bits < 113u << 23 ? tiny : normal));
}

typedef uint16_t lane_halves __attribute__((vector_size(LANES * 2), aligned(1), may_alias));

INLINE uvec load_shorts(const void *from) { return __builtin_convertvector(*(const lane_halves *)from, uvec); }
INLINE void store_shorts(void *to, uvec x) { *(lane_halves *)to = __builtin_convertvector(x, lane_halves); }

/* LANES values, widened exactly in any floating-point mode. */
INLINE vec load_halves(const void *from) {
#if defined(PORTABLE_LANES)
    const uvec half = load_shorts(from), size = half & 0x7fff;
    const uvec normal = (size << 13) + (112u << 23) + ((uvec)((ivec)size >= 0x7c00) & 112u << 23);
    const vec tiny = __builtin_convertvector((ivec)size, vec) * 0x1p-24f;
    return (vec)((uvec)choose((ivec)size < 0x400, tiny, (vec)normal) | (half & 0x8000) << 16);
#elif LANES == 16
    return _mm512_cvtph_ps(_mm256_loadu_si256(from));
#elif LANES == 8
    return _mm256_cvtph_ps(_mm_loadu_si128(from));
#else
    return vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(from)));
#endif
}

/* The float16 bits of values that it holds exactly. Any other value comes out as a different one. */
INLINE uvec cut_to_halves(vec x) {
    const uvec size = (uvec)x & 0x7fffffff;
    const uvec normal = (size - (112u << 23)) >> 13, tiny = (uvec)((vec)size + 0.5f) - (126u << 23);
    const vec finite = choose((ivec)size < 113 << 23, (vec)tiny, (vec)normal);
    const uvec huge = 0x7c00 | (size >> 13 & 0x3ff);
    return (uvec)choose((ivec)size >= 143 << 23, (vec)huge, finite) | ((uvec)x >> 16 & 0x8000);
}
