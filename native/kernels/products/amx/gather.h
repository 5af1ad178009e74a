/* Makes the rows of a left side contiguous, for tiles that cannot follow a pointer for each tap. */
#pragma once

#include "bytes.h"
#include "products/gemm.h"

INLINE void copy_run(char *to, const char *from, int64_t bytes) {
#if defined(__AVX512BW__) && !defined(__SANITIZE_ADDRESS__) /* runs are too short for a call */
    for (; bytes > CACHE_LINE; bytes -= CACHE_LINE, from += CACHE_LINE, to += CACHE_LINE) {
        uvec line = load_words(from);
        KEEP_IN_REGISTER(line);
        store_words(to, line);
    }
    const __mmask64 rest = ~(uint64_t)0 >> (CACHE_LINE - bytes);
    _mm512_mask_storeu_epi8(to, rest, _mm512_maskz_loadu_epi8(rest, from));
#else
    memcpy(to, from, (size_t)bytes);
#endif
}

/* Copies the bytes from `begin` up to `end` of some rows, which are whole cache lines. Past the depth are zeros. */
static void gather_rows(const gemm_block *block, int64_t first_row, int64_t rows, int64_t begin, int64_t end,
                        char *out) {
    const int64_t item_bytes = block->tile->format->item_bytes, run_bytes = block->depth * item_bytes;
    const int64_t stride = end - begin, filled = min64(end, block->taps * run_bytes);
    const int64_t in_bytes = block->in_stride * item_bytes;
    for (int64_t at = filled / CACHE_LINE * CACHE_LINE; at < end; at += CACHE_LINE)
        for (int64_t row = 0; row < rows; row++) store_words(out + row * stride + at - begin, (uvec){0});
    for (int64_t at = begin, count; at < filled; at += count) {
        const int64_t tap = at / run_bytes, skip = at % run_bytes;
        const void *const *runs = block->pointers ? block->pointers + tap * block->rows + first_row : NULL;
        const char *in = block->in;
        count = min64(run_bytes - skip, filled - at);
        for (int64_t row = 0; row < rows; row++)
            copy_run(out + row * stride + at - begin,
                     (runs ? (const char *)runs[row] : in + (first_row + row) * in_bytes) + skip, count);
    }
}
