/* The end of an integer product: zero points, scales, the float epilogue, and quantisation. */
#include "elementwise/quantize.h"
#include "integer.h"

enum { RUN = 4, VECTORS = BLOCK_COLUMNS / LANES };

/* What does not change from row to row. */
typedef struct {
    uvec offsets[VECTORS], zeros[VECTORS], sums[VECTORS]; /* `sums` are of the weights less their zero points */
    vec scales[VECTORS], biases[VECTORS];
} column_terms;

static uint32_t row_zero(const sampan_integer_product_args *args, const integer_block *block, int64_t row) {
    const int64_t index = block->group * line_count(&args->window) * args->window.width.out + block->row + row;
    const uint32_t given = args->in_zero[index * args->in_zero_stride];
    return (args->in_dtype == SAMPAN_INT8 ? given ^ 0x80 : given) - (block->signed_rows ? 128 : 0);
}

static void gather_terms(const sampan_integer_product_args *args, const integer_block *block, column_terms *terms) {
    const int64_t panel_bytes = integer_panel_bytes(block->depth);
    const uint32_t common_zero = args->in_zero_stride ? 0 : row_zero(args, block, 0);
    for (int64_t v = 0, column = 0; column < block->columns; v++, column += LANES) {
        const int64_t at = block->group * args->out_channels + block->column + column, lanes = block->columns - column;
        const integer_panel *panel = (const integer_panel *)(block->panels + column / PANEL * panel_bytes);
        terms->zeros[v] = weight_zeros(args, at, lanes);
        terms->sums[v] = load_words(panel->column_sums + column % PANEL) - (uint32_t)block->depth * terms->zeros[v];
        uvec offsets = {0};
        for (int lane = 0; args->offsets && lane < LANES && lane < lanes; lane++)
            offsets[lane] = (uint32_t)args->offsets[at + lane];
        terms->offsets[v] = offsets - common_zero * terms->sums[v];
        terms->scales[v] = args->weight_scale ? load_some(args->weight_scale + at, lanes) : splat(1);
        if (args->in_scale) terms->scales[v] *= *args->in_scale;
        terms->biases[v] = args->epilogue.bias ? load_some(args->epilogue.bias + at, lanes) : splat(0);
    }
}

static void correct_rows(const sampan_integer_product_args *args, const integer_block *block,
                         const column_terms *terms) {
    for (int64_t row = 0; row < block->rows; row++) {
        const uint32_t sum = block->row_sums ? block->row_sums[row] : 0;
        const uint32_t zero = args->in_zero_stride ? row_zero(args, block, row) : 0;
        uint32_t *sums = block->sums + row * BLOCK_COLUMNS;
        for (int64_t v = 0; v * LANES < block->columns; v++, sums += LANES)
            store_words(sums, load_words(sums) - sum * terms->zeros[v] - zero * terms->sums[v]);
    }
}

typedef struct {
    void *data;
    int64_t stride;
    float scale, zero, lowest;
} target;

INLINE void store_quantized(const target *to, int64_t row, int64_t column, vec x, int64_t lanes) {
    const uvec bytes = quantized_bytes(x, to->scale, to->zero, to->lowest);
    store_some_bytes((uint8_t *)to->data + row * to->stride + column, bytes, lanes);
}

/* Unless the block is `ragged`, it consists of whole runs and vectors. */
INLINE void scale_rows(const bool quantizes, const bool ragged, const integer_block block, const column_terms *terms,
                       const finisher finish, const float *residual, int64_t residual_stride, const target to) {
    for (int64_t row = 0; row < block.rows; row += RUN) {
        const int64_t rows = ragged ? block.rows - row : RUN;
        for (int64_t v = 0, column = 0; column < block.columns; v++, column += LANES) {
            const int64_t lanes = ragged ? block.columns - column : LANES;
            vec x[RUN];
            UNROLLED_FOR (int r = 0; r < RUN; r++) {
                const uvec sums = load_words(block.sums + (row + r) * BLOCK_COLUMNS + column) + terms->offsets[v];
                x[r] = as_floats(sums) * terms->scales[v] + terms->biases[v];
            }
            if (residual) {
                UNROLLED_FOR (int r = 0; r < RUN; r++)
                    if (r < rows) x[r] += load_some(residual + (row + r) * residual_stride + column, lanes);
            }
            finish_in_registers(&finish, x, RUN);
            UNROLLED_FOR (int r = 0; r < RUN; r++) {
                if (r >= rows) break;
                if (quantizes)
                    store_quantized(&to, row + r, column, x[r], lanes);
                else
                    store_some((float *)to.data + (row + r) * to.stride + column, x[r], lanes);
            }
        }
    }
}

static void store_sums(const integer_block *block, const column_terms *terms, int32_t *out, int64_t stride) {
    for (int64_t row = 0; row < block->rows; row++) {
        uint32_t *sums = block->sums + row * BLOCK_COLUMNS;
        for (int64_t v = 0; v * LANES < block->columns; v++)
            store_words(sums + v * LANES, load_words(sums + v * LANES) + terms->offsets[v]);
        memcpy(out + row * stride, sums, (size_t)block->columns * sizeof *out);
    }
}

void finish_integers(const sampan_integer_product_args *args, const integer_block *block) {
    column_terms terms;
    gather_terms(args, block, &terms);
    if (block->row_sums || args->in_zero_stride) correct_rows(args, block, &terms);
    const int64_t stride = args->window.width.out_stride;
    const int64_t corner = block->group * args->out_group_stride + block->row * stride + block->column;
    if (args->out_dtype == SAMPAN_INT32) {
        store_sums(block, &terms, (int32_t *)args->window.out + corner, stride);
        return;
    }

    const finisher finish = make_finisher(&args->epilogue);
    const float *residual = advance(args->epilogue.residual, corner);
    const bool ragged = block->rows % RUN || block->columns % LANES, quantizes = args->out_dtype != SAMPAN_FLOAT32;
    const target bytes = {(uint8_t *)args->window.out + corner, stride, (float)args->out_scale, (float)args->out_zero,
                          args->out_dtype == SAMPAN_INT8 ? -128 : 0};
    if (quantizes && !finish.deferred) {
        if (ragged)
            scale_rows(true, true, *block, &terms, finish, residual, stride, bytes);
        else
            scale_rows(true, false, *block, &terms, finish, residual, stride, bytes);
        return;
    }

    /* Floats that are still to be quantised take the place of their sums. */
    const target floats = quantizes ? (target){.data = block->sums, .stride = BLOCK_COLUMNS}
                                    : (target){.data = args->window.out + corner, .stride = stride};
    if (ragged)
        scale_rows(false, true, *block, &terms, finish, residual, stride, floats);
    else
        scale_rows(false, false, *block, &terms, finish, residual, stride, floats);
    finish_stored(&finish, floats.data, floats.stride, block->rows, block->columns);
    for (int64_t row = 0; quantizes && row < block->rows; row++)
        for (int64_t column = 0; column < block->columns; column += LANES)
            store_quantized(&bytes, row, column, load((float *)floats.data + row * BLOCK_COLUMNS + column),
                            block->columns - column);
}
