#include <immintrin.h>

INLINE vec fmadd(vec a, vec b, vec c) { return _mm256_fmadd_ps(a, b, c); }
INLINE vec vmin(vec a, vec b) { return _mm256_min_ps(a, b); }
INLINE vec vmax(vec a, vec b) { return _mm256_max_ps(a, b); }
INLINE vec vsqrt(vec x) { return _mm256_sqrt_ps(x); }
INLINE bool any_lane(ivec mask) { return _mm256_movemask_ps((__m256)mask) != 0; }

INLINE vec load_part(const float *from, int64_t count) {
    show_masked_access(from, count);
    return _mm256_maskload_ps(from, (__m256i)first_lanes(count));
}

/* In pieces, since AMD's masked stores are microcoded. */
INLINE void store_part(float *to, vec x, int64_t count) {
    __m128 rest = _mm256_castps256_ps128(x);
    if (count & 8) store(to, x);
    if (count & 4) _mm_storeu_ps(to, rest), rest = _mm256_extractf128_ps(x, 1), to += 4;
    if (count & 2) _mm_storeu_si64(to, (__m128i)rest), rest = _mm_movehl_ps(rest, rest), to += 2;
    if (count & 1) _mm_store_ss(to, rest);
}
