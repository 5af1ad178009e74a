/* Vectors of bfloat16, two to a 32-bit lane. */
#pragma once

#include "simd.h"

/* Rounds to the nearest bfloat16, ties to even, in the upper half of each lane. NaN stays NaN. */
INLINE uvec round_to_bf16(vec x) {
    const uvec bits = (uvec)x;
    return (uvec)choose(x == x, (vec)(bits + 0x7fff + (bits >> 16 & 1)), (vec)(bits | 0x400000));
}

/* Rounds two vectors into one. Like dot_bf16, it runs only on CPUs that sampan_has_bf16 accepts. */
INLINE vec concatenate_bf16(vec first, vec second) {
    vec both;
#if defined(__AVX512F__) && !defined(PORTABLE_LANES) /* the intrinsic would need its target on every caller */
    __asm__("vcvtne2ps2bf16 %2, %1, %0" : "=v"(both) : "v"(second), "v"(first));
#else
    typedef uint16_t halves __attribute__((vector_size(LANES * 2)));
    const halves rounded[2] = {__builtin_convertvector(round_to_bf16(first) >> 16, halves),
                               __builtin_convertvector(round_to_bf16(second) >> 16, halves)};
    memcpy(&both, rounded, sizeof both);
#endif
    return both;
}

/* Each lane gets `even` in its lower half and `odd` in its upper. */
INLINE vec interleave_bf16(vec even, vec odd) {
    return (vec)(round_to_bf16(even) >> 16 | (round_to_bf16(odd) & ~0xffffu));
}
INLINE vec even_bf16(vec both) { return (vec)((uvec)both << 16); }
INLINE vec odd_bf16(vec both) { return (vec)((uvec)both & ~0xffffu); }

/* dot_bf16(x, w, sum) adds both products of each lane. Where it exists, its callers are marked WITH_BF16. */
#if defined(PORTABLE_LANES) && PORTABLE_LANES == 16 /* the tests' stand-in for AVX-512 */
#define WITH_BF16
INLINE vec dot_bf16(vec x, vec w, vec sum) { return sum + odd_bf16(x) * odd_bf16(w) + even_bf16(x) * even_bf16(w); }
#elif defined(__AVX512F__)
#define WITH_BF16 __attribute__((target("avx512bf16")))
WITH_BF16 static inline vec dot_bf16(vec x, vec w, vec sum) { return _mm512_dpbf16_ps(sum, (__m512bh)x, (__m512bh)w); }
#elif defined(__aarch64__) && !defined(PORTABLE_LANES)
#define WITH_BF16 __attribute__((target("arch=armv8.2-a+bf16")))
WITH_BF16 static inline vec dot_bf16(vec x, vec w, vec sum) {
    return vbfdotq_f32(sum, vreinterpretq_bf16_f32(x), vreinterpretq_bf16_f32(w));
}
#endif
