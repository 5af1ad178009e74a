#include <immintrin.h>

INLINE vec fmadd(vec a, vec b, vec c) { return _mm512_fmadd_ps(a, b, c); }
INLINE vec vmin(vec a, vec b) { return _mm512_min_ps(a, b); }
INLINE vec vmax(vec a, vec b) { return _mm512_max_ps(a, b); }
INLINE vec vsqrt(vec x) { return _mm512_sqrt_ps(x); }
INLINE bool any_lane(ivec mask) { return _mm512_movepi32_mask((__m512i)mask) != 0; }

#define HAS_LOOKUP
/* The lanes of `table` that the low four bits of each index name. */
INLINE vec look_up(vec table, ivec index) { return _mm512_permutexvar_ps((__m512i)index, table); }

INLINE __mmask16 part_mask(int64_t count) { return (__mmask16)((1u << count) - 1); }

INLINE vec load_part(const float *from, int64_t count) {
    show_masked_access(from, count);
    return _mm512_maskz_loadu_ps(part_mask(count), from);
}

INLINE void store_part(float *to, vec x, int64_t count) {
    show_masked_access(to, count);
    _mm512_mask_storeu_ps(to, part_mask(count), x);
}
