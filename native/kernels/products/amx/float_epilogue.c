/* From the matrix unit's sums of floats to the output. */
#include "amx.h"

#if LANES == 16
enum { VECTORS = SUM_COLUMNS / LANES };

INLINE void finish_rows(const gemm_block *block, const raw_sums raw, const int64_t columns) {
    const prepared_epilogue epilogue = block->epilogue ? *block->epilogue : (prepared_epilogue){0};
    const int64_t stride = block->out_stride, corner = raw.row * stride + raw.column;
    const float *sums = raw.sums, *residuals = advance(block->residual, corner);
    float *results = (float *)block->out + corner;
    /* The next sums will be those to the right, or else those below. */
    const int64_t ahead = raw.column + 2 * SUM_COLUMNS <= block->columns ? SUM_COLUMNS
                          : raw.row + AMX_STRIP < block->rows            ? AMX_STRIP * stride - raw.column
                                                                         : 0;
#define FOR_VECTORS(v) \
    UNROLLED_FOR (int v = 0; v < VECTORS; v++) \
        if (v * LANES < columns)
#define FETCH(at) __builtin_prefetch((const void *)((uintptr_t)(at) + (uintptr_t)ahead * sizeof(float)), 0, 2)
    vec biases[VECTORS] = {0};
    FOR_VECTORS(v)
    biases[v] = block->bias ? load_some(block->bias + raw.column + v * LANES, columns - v * LANES) : splat(-0.0f);
    for (int64_t row = 0; row < raw.rows; row++) {
        vec x[VECTORS] = {0};
        FOR_VECTORS(v) x[v] = load(sums + row * SUM_COLUMNS + v * LANES) + biases[v];
        if (residuals) {
            FOR_VECTORS(v) {
                FETCH(residuals + row * stride + v * LANES);
                x[v] += load_some(residuals + row * stride + v * LANES, columns - v * LANES);
            }
        }
        finish_in_registers(&epilogue, x, VECTORS);
        FOR_VECTORS(v) {
            FETCH(results + row * stride + v * LANES);
            store_some(results + row * stride + v * LANES, x[v], columns - v * LANES);
        }
    }
    finish_stored(&epilogue, results, stride, raw.rows, columns);
}

static void finish_floats(const gemm_block *block, const raw_sums *raw) {
    if (raw->columns == SUM_COLUMNS)
        finish_rows(block, *raw, SUM_COLUMNS);
    else
        finish_rows(block, *raw, raw->columns);
}

amx_product float_product(const gemm_block *block) {
    const prepared_epilogue *e = block->epilogue;
    const bool acts = e && (e->clips || e->hard_swishes || e->rescales || e->deferred);
    const int64_t depth = max64(block->taps * block->depth, block->panel_depth);
    return (amx_product){.block = block,
                         .items = AMX_BF16,
                         .weights = block->panels,
                         .panel_stride = panel_bytes(block->tile->format, depth),
                         .finish = finish_floats,
                         .finished = block,
                         .sums_are_results = !acts && !block->bias && !block->residual};
}
#endif
