/* bfloat16, two neighbours of a dot product to a 32-bit lane. A panel of pairs looks like a panel of floats of half
 * the depth, so one product serves both. */
#ifndef SAMPAN_PAIRS_H
#define SAMPAN_PAIRS_H

#include "simd.h"

/* Rounds to the nearest bfloat16, ties to even, in the upper half of each lane. NaN stays NaN. */
INLINE uvec round_to_bf16(vec x) {
    const uvec bits = (uvec)x;
    return (uvec)choose(x == x, (vec)(bits + 0x7fff + (bits >> 16 & 1)), (vec)(bits | 0x400000));
}

/* Rounds two vectors into one. Like dot_pairs, it runs only on CPUs that sampan_has_bf16 accepts. */
INLINE vec pair_vectors(vec first, vec second) {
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

/* Writes ceil(count / 2) words. `out` may be `in`. */
INLINE void pair_row(const float *in, float *out, int64_t count) {
    for (; count >= 2 * LANES; count -= 2 * LANES, in += 2 * LANES, out += LANES)
        store(out, pair_vectors(load(in), load(in + LANES)));
    if (count == 0) return;
    const vec second = count > LANES ? load_part(in + LANES, count - LANES) : splat(0);
    store_part(out, pair_vectors(load_some(in, count), second), (count + 1) / 2);
}

/* Each lane's word gets `even` in its lower half and `odd` in its upper. */
INLINE vec pair_lanes(vec even, vec odd) { return (vec)(round_to_bf16(even) >> 16 | (round_to_bf16(odd) & ~0xffffu)); }
INLINE vec even_of(vec pairs) { return (vec)((uvec)pairs << 16); }
INLINE vec odd_of(vec pairs) { return (vec)((uvec)pairs & ~0xffffu); }

/* Pairs the rows of `runs` pieces of [depth, width], into [ceil(depth / 2), width] each. `out` may be `in`. */
INLINE void pair_panels(const float *in, float *out, int64_t runs, int64_t depth, const int width) {
    for (int64_t run = 0; run < runs; run++, in += depth * width) {
        for (int64_t k = 0; k < depth; k += 2, out += width) {
            UNROLLED_FOR (int lane = 0; lane < width; lane += LANES) {
                const vec odd = k + 1 < depth ? load(in + (k + 1) * width + lane) : splat(0);
                store(out + lane, pair_lanes(load(in + k * width + lane), odd));
            }
        }
    }
}

INLINE vec repeat_pair(const float *from) {
    uint32_t pair;
    memcpy(&pair, from, sizeof pair);
    return (vec)((uvec){0} + pair);
}

/* dot_pairs(x, w, sum) adds both products of each lane. Where it exists, its callers are marked WITH_PAIRS, and run
 * only on CPUs that sampan_has_bf16 accepts. */
#if defined(PORTABLE_LANES) && PORTABLE_LANES == 16 /* the tests' stand-in for AVX-512 */
#define WITH_PAIRS
INLINE vec dot_pairs(vec x, vec w, vec sum) { return sum + odd_of(x) * odd_of(w) + even_of(x) * even_of(w); }
#elif defined(__AVX512F__)
#define WITH_PAIRS __attribute__((target("avx512bf16")))
WITH_PAIRS static inline vec dot_pairs(vec x, vec w, vec sum) {
    return _mm512_dpbf16_ps(sum, (__m512bh)x, (__m512bh)w);
}
#elif defined(__aarch64__) && !defined(PORTABLE_LANES)
#define WITH_PAIRS __attribute__((target("arch=armv8.2-a+bf16")))
WITH_PAIRS static inline vec dot_pairs(vec x, vec w, vec sum) {
    return vbfdotq_f32(sum, vreinterpretq_bf16_f32(x), vreinterpretq_bf16_f32(w));
}
#endif

#endif
