/* The end of an integer product: zero points, scales, the float epilogue, and quantisation. */
#include "elementwise/quantize.h"
#include "int8.h"

enum { RUN = 4, VECTORS = SUM_COLUMNS / LANES };

/* What does not change from row to row. */
typedef struct {
    uvec offsets[VECTORS], zeros[VECTORS], sums[VECTORS]; /* `sums` are of the weights less their zero points */
    vec scales[VECTORS], biases[VECTORS];
} column_terms;

static uint32_t row_zero(const gemm_block *block, int64_t row) {
    const sampan_quantization *q = block->parameters;
    const uint32_t given = q->in_zero[(block->first_row + row) * q->in_zero_stride];
    const bool is_signed = block->tile && block->tile->form == &signed_rows;
    return (q->in_dtype == SAMPAN_INT8 ? given ^ 0x80 : given) - (is_signed ? 128 : 0);
}

static void gather_terms(const gemm_block *block, const raw_sums *raw, column_terms *terms) {
    const sampan_quantization *q = block->parameters;
    const int64_t bytes = int8_panel_bytes(block->depth), end = raw->column + raw->columns;
    const uint32_t common_zero = q->in_zero_stride ? 0 : row_zero(block, 0);
    for (int64_t v = 0, column = raw->column; column < end; v++, column += LANES) {
        const int64_t at = block->first_column + column, lanes = end - column;
        const int8_panel *panel = (const int8_panel *)((const char *)block->panels + column / PANEL * bytes);
        terms->zeros[v] = weight_zeros(q, at, lanes);
        terms->sums[v] = load_words(panel->column_sums + column % PANEL) - (uint32_t)block->depth * terms->zeros[v];
        const uvec offsets = q->offsets ? (uvec)load_some((const float *)q->offsets + at, lanes) : (uvec){0};
        terms->offsets[v] = offsets - common_zero * terms->sums[v];
        terms->scales[v] = q->weight_scale ? load_some(q->weight_scale + at, lanes) : splat(1);
        if (q->in_scale) terms->scales[v] *= *q->in_scale;
        terms->biases[v] = block->bias ? load_some(block->bias + column, lanes) : splat(0);
    }
}

static void correct_rows(const gemm_block *block, const raw_sums *raw, const column_terms *terms) {
    const sampan_quantization *q = block->parameters;
    const uint32_t *row_sums = block->row_terms;
    for (int64_t row = 0; row < raw->rows; row++) {
        const uint32_t sum = row_sums ? row_sums[raw->row + row] : 0;
        const uint32_t zero = q->in_zero_stride ? row_zero(block, raw->row + row) : 0;
        uint32_t *sums = (uint32_t *)raw->sums + row * SUM_COLUMNS;
        for (int64_t v = 0; v * LANES < raw->columns; v++, sums += LANES)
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

/* Unless the sums are `ragged`, they consist of whole runs and vectors. */
INLINE void scale_rows(const bool quantizes, const bool ragged, const raw_sums raw, const column_terms *terms,
                       const prepared_epilogue epilogue, const float *residual, int64_t residual_stride,
                       const target to) {
    for (int64_t row = 0; row < raw.rows; row += RUN) {
        const int64_t rows = ragged ? raw.rows - row : RUN;
        for (int64_t v = 0, column = 0; column < raw.columns; v++, column += LANES) {
            const int64_t lanes = ragged ? raw.columns - column : LANES;
            vec x[RUN];
            UNROLLED_FOR (int r = 0; r < RUN; r++) {
                const uvec sums =
                    load_words((uint32_t *)raw.sums + (row + r) * SUM_COLUMNS + column) + terms->offsets[v];
                x[r] = as_floats(sums) * terms->scales[v] + terms->biases[v];
            }
            if (residual) {
                UNROLLED_FOR (int r = 0; r < RUN; r++)
                    if (r < rows) x[r] += load_some(residual + (row + r) * residual_stride + column, lanes);
            }
            finish_in_registers(&epilogue, x, RUN);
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

static void store_sums(const raw_sums *raw, const column_terms *terms, int32_t *out, int64_t stride) {
    for (int64_t row = 0; row < raw->rows; row++) {
        uint32_t *sums = (uint32_t *)raw->sums + row * SUM_COLUMNS;
        for (int64_t v = 0; v * LANES < raw->columns; v++)
            store_words(sums + v * LANES, load_words(sums + v * LANES) + terms->offsets[v]);
        memcpy(out + row * stride, sums, (size_t)raw->columns * sizeof *out);
    }
}

static void finish_sums(const gemm_block *block, const raw_sums *raw) {
    const sampan_quantization *q = block->parameters;
    column_terms terms;
    gather_terms(block, raw, &terms);
    if (block->row_terms || q->in_zero_stride) correct_rows(block, raw, &terms);
    const int64_t stride = block->out_stride, corner = raw->row * stride + raw->column;
    void *out = (char *)block->out + corner * result_bytes(q);
    if (q->out_dtype == SAMPAN_INT32) {
        store_sums(raw, &terms, out, stride);
        return;
    }

    const prepared_epilogue *epilogue = block->epilogue;
    const float *residual = advance(block->residual, corner);
    const bool ragged = raw->rows % RUN || raw->columns % LANES, quantizes = q->out_dtype != SAMPAN_FLOAT32;
    const target bytes = {out, stride, (float)q->out_scale, (float)q->out_zero, q->out_dtype == SAMPAN_INT8 ? -128 : 0};
    if (quantizes && !epilogue->deferred) {
        if (ragged)
            scale_rows(true, true, *raw, &terms, *epilogue, residual, stride, bytes);
        else
            scale_rows(true, false, *raw, &terms, *epilogue, residual, stride, bytes);
        return;
    }

    /* Floats that are still to be quantised take the place of their sums. */
    const target floats =
        quantizes ? (target){.data = raw->sums, .stride = SUM_COLUMNS} : (target){.data = out, .stride = stride};
    if (ragged)
        scale_rows(false, true, *raw, &terms, *epilogue, residual, stride, floats);
    else
        scale_rows(false, false, *raw, &terms, *epilogue, residual, stride, floats);
    finish_stored(epilogue, floats.data, floats.stride, raw->rows, raw->columns);
    for (int64_t row = 0; quantizes && row < raw->rows; row++)
        for (int64_t column = 0; column < raw->columns; column += LANES)
            store_quantized(&bytes, row, column, load((float *)floats.data + row * SUM_COLUMNS + column),
                            raw->columns - column);
}

void finish_int8(const gemm_block *block, const raw_sums *raw) {
    const uint64_t mode = swap_float_mode(KERNEL_FLOAT_MODE); /* a scale may be tiny, and must not count as zero */
    finish_sums(block, raw);
    swap_float_mode(mode);
}
