/* A product with one or two columns would leave most lanes of a tile empty. So this one runs along the depth, for a
 * vector of rows at a time. */
#include "products/gemm.h"

enum { MOST_COLUMNS = LANES / 4 < 2 ? LANES / 4 : 2, LEAST_DEPTH = 2 * LANES };

/* The sums of one column, for the rows from `first` on. The last row stands in for those that are missing. */
INLINE vec multiply_column(const gemm_block *block, const float *weights, int64_t first) {
    const int64_t depth = block->depth, whole = depth / LANES * LANES;
    vec sums[LANES] = {0};
    for (int64_t tap = 0; tap < block->taps; tap++, weights += depth) {
        const float *left[LANES];
        UNROLLED_FOR (int r = 0; r < LANES; r++) {
            const int64_t row = min64(first + r, block->rows - 1);
            left[r] = block->pointers ? block->pointers[tap * block->rows + row]
                                      : (const float *)block->in + row * block->in_stride;
        }
        for (int64_t k = 0; k < whole; k += LANES)
            UNROLLED_FOR (int r = 0; r < LANES; r++) sums[r] = fmadd(load(left[r] + k), load(weights + k), sums[r]);
        if (whole == depth) continue;
        const vec last = load_part(weights + whole, depth - whole);
        UNROLLED_FOR (int r = 0; r < LANES; r++)
            sums[r] = fmadd(load_part(left[r] + whole, depth - whole), last, sums[r]);
    }
    return sum_each(sums);
}

static void multiply(sampan_context *context, int thread, const gemm_block *block) {
    const int64_t depth = block->taps * block->depth, stride = block->out_stride;
    float *weights = product_scratch(context, thread, block->columns * depth * FLOAT_BYTES);
    if (!weights) return;
    for (int64_t column = 0; column < block->columns; column++)
        for (int64_t k = 0; k < depth; k++)
            weights[column * depth + k] = ((const float *)block->panels)[k * PANEL + column];
    for (int64_t row = 0; row < block->rows; row += LANES) {
        const int64_t rows = min64(LANES, block->rows - row);
        for (int64_t column = 0, at = row * stride; column < block->columns; column++, at++) {
            vec sums = multiply_column(block, weights + column * depth, row), residual = {0};
            if (block->bias) sums += block->bias[column];
            for (int64_t r = 0; block->residual && r < rows; r++) residual[r] = block->residual[at + r * stride];
            if (block->residual) sums = plus_residual(sums, residual);
            if (block->epilogue) finish_in_registers(block->epilogue, &sums, 1);
            for (int64_t r = 0; r < rows; r++) ((float *)block->out)[at + r * stride] = sums[r];
        }
    }
    if (block->epilogue) finish_stored(block->epilogue, block->out, stride, block->rows, block->columns);
}

static int priority(__attribute__((unused)) const sampan_context *context, gemm_sizes sizes) {
    return sizes.columns <= MOST_COLUMNS && sizes.depth >= LEAST_DEPTH ? 2 : 0;
}

TILE(few_columns, f32, .rows = LANES, .columns = PANEL, .priority = priority, .multiply_block = multiply);
