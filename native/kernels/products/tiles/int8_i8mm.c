/* Arm's i8mm multiplies two rows by two columns over eight depths, twice the work of a dot product. A panel keeps each
 * column's two quads in different vectors, so they are paired up on the way, once for all rows. */
#include "products/formats/int8.h"

#if defined(ASSEMBLES_I8MM) && !defined(PORTABLE_LANES)
#define WITH_I8MM __attribute__((target("arch=armv8.2-a+i8mm")))

/* Fewer rows do not pay for the pairing. */
enum { LEAST_ROWS = 4, MOST_PAIRS = 3, VECTORS = PANEL / LANES };

/* An odd last row is paired with itself. */
WITH_I8MM INLINE void multiply_pairs(const int pairs, const void *const *left, int64_t rows, const int8_panel *panel,
                                     int64_t blocks, uintptr_t ahead, uintptr_t advance, int32_t *out) {
    const uint8_t *runs[2 * MOST_PAIRS];
    int32x4_t sums[MOST_PAIRS][2 * VECTORS]; /* each holds 2 x 2 */
    UNROLLED_FOR (int row = 0; row < 2 * pairs; row++) runs[row] = left[min64(row, rows - 1)];
    UNROLLED_FOR (int pair = 0; pair < pairs; pair++)
        UNROLLED_FOR (int v = 0; v < 2 * VECTORS; v++) sums[pair][v] = vdupq_n_s32(0);
    for (int64_t block = 0; block < blocks; block++, ahead += advance) {
        __builtin_prefetch((const void *)ahead, 0, 2);
        uint8x16_t x[MOST_PAIRS];
        UNROLLED_FOR (int pair = 0; pair < pairs; pair++)
            x[pair] = vcombine_u8(vld1_u8(runs[2 * pair] + 8 * block), vld1_u8(runs[2 * pair + 1] + 8 * block));
        UNROLLED_FOR (int v = 0; v < VECTORS; v++) {
            const uint32x4_t first = (uint32x4_t)load_words(panel->blocks[block][0][v * LANES]);
            const uint32x4_t second = (uint32x4_t)load_words(panel->blocks[block][1][v * LANES]);
            UNROLLED_FOR (int half = 0; half < 2; half++) {
                const int8x16_t w = (int8x16_t)(half ? vzip2q_u32(first, second) : vzip1q_u32(first, second));
                UNROLLED_FOR (int pair = 0; pair < pairs; pair++) {
                    sums[pair][2 * v + half] = vusmmlaq_s32(sums[pair][2 * v + half], x[pair], w);
                    /* GCC would load the whole block first, and spill the sums. */
                    __asm__ volatile("" : "+w"(sums[pair][2 * v + half]) : : "memory");
                }
            }
        }
    }
    UNROLLED_FOR (int row = 0; row < 2 * pairs; row++) {
        if (row == rows) break;
        UNROLLED_FOR (int v = 0; v < VECTORS; v++) {
            const int64x2_t low = (int64x2_t)sums[row / 2][2 * v], high = (int64x2_t)sums[row / 2][2 * v + 1];
            store_words(out + row * SUM_COLUMNS + v * LANES,
                        (uvec)(row % 2 ? vzip2q_s64(low, high) : vzip1q_s64(low, high)));
        }
    }
}

WITH_I8MM static void multiply(const strip *s) {
    const int64_t blocks = ceil_div(s->depth, 8), height = s->stacked * s->height;
    const uintptr_t advance = (uintptr_t)min64(CACHE_LINE, 8 * (int64_t)s->prefetch_step);
    uintptr_t ahead = s->prefetch;
    for (int64_t column = 0; column < s->end; column += PANEL) {
        const int8_panel *panel = (const int8_panel *)(s->panels + column / PANEL * s->panel_stride);
        for (int64_t row = 0; row < height; row += 2 * MOST_PAIRS, ahead += advance * (uintptr_t)blocks) {
            const int64_t rows = min64(2 * MOST_PAIRS, height - row);
            int32_t *out = (int32_t *)s->out + row * SUM_COLUMNS + column;
            UNROLLED_FOR (int pairs = 1; pairs <= MOST_PAIRS; pairs++)
                if (pairs == ceil_div(rows, 2))
                    multiply_pairs(pairs, s->left + row, rows, panel, blocks, ahead, advance, out);
        }
    }
}

static int priority(const sampan_context *context, gemm_sizes sizes) {
    return context->extensions & I8MM && sizes.rows >= LEAST_ROWS ? 3 : 0;
}

TILE(int8_i8mm, int8, .form = &unsigned_rows, .rows = 2 * MOST_PAIRS, .columns = PANEL, .priority = priority,
     .multiply = multiply, .finish = finish_int8);
#else
NO_TILE(int8_i8mm);
#endif
