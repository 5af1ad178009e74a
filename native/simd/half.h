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
