/* The end of an integer product: zero points, scales, the float epilogue, and quantisation. */
#include "requantize.h"

enum { RUN = 4, VECTORS = SUM_COLUMNS / LANES };

/* What does not change from row to row. */
typedef struct {
    column_factors factors[VECTORS];
    uvec zeros[VECTORS], sums[VECTORS]; /* `sums` are of the weights less their zero points */
} column_terms;

static uint32_t row_zero(const gemm_block *block, int64_t row) {
    const sampan_quantization *q = block->parameters;
    const uint32_t given = q->in_zero[(block->first_row + row) * q->in_zero_stride];
    const bool is_signed = block->tile && block->tile->form == &signed_rows;
    return (q->in_dtype == SAMPAN_INT8 ? given ^ 0x80 : given) - (is_signed ? 128 : 0);
}

static void gather_terms(const gemm_block *block, const raw_sums *raw, column_terms *terms) {
    const sampan_quantization *q = block->parameters;
    const int64_t depth = block->taps * block->depth, bytes = int8_panel_bytes(depth), end = raw->column + raw->columns;
    const uint32_t common_zero = q->in_zero_stride ? 0 : row_zero(block, 0);
    for (int64_t v = 0, column = raw->column; column < end; v++, column += LANES) {
        const int64_t at = block->first_column + column, lanes = end - column;
        const int8_panel *panel = (const int8_panel *)((const char *)block->panels + column / PANEL * bytes);
        terms->zeros[v] = weight_zeros(q, at, lanes);
        terms->sums[v] = load_words(panel->column_sums + column % PANEL) - (uint32_t)depth * terms->zeros[v];
        const uvec offsets = q->offsets ? (uvec)load_some((const float *)q->offsets + at, lanes) : (uvec){0};
        column_factors *factors = &terms->factors[v];
        factors->offset = offsets - common_zero * terms->sums[v];
        factors->scale = q->weight_scale ? load_some(q->weight_scale + at, lanes) : splat(1);
        if (q->in_scale) factors->scale *= *q->in_scale;
        factors->bias = block->bias ? load_some(block->bias + column, lanes) : splat(0);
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

/* Unless the sums are `ragged`, they consist of whole runs. */
INLINE void scale_run(const bool ragged, const raw_sums *raw, const column_terms *terms,
                      const prepared_epilogue *epilogue, const float *residual, int64_t residual_stride, float *out,
                      int64_t out_stride, int64_t row, int64_t first) {
    const int64_t left = raw->columns - first * LANES;
    vec x[RUN] = {{0}};
    UNROLLED_FOR (int v = 0; v < RUN; v++) {
        if (ragged && v * LANES >= left) break;
        const column_factors *factors = &terms->factors[first + v];
        const int64_t column = (first + v) * LANES, lanes = ragged ? left - v * LANES : LANES;
        const uvec sums = load_words((uint32_t *)raw->sums + row * SUM_COLUMNS + column) + factors->offset;
        x[v] = as_floats(sums) * factors->scale + factors->bias;
        if (residual) x[v] += load_some(residual + row * residual_stride + column, lanes);
    }
    finish_in_registers(epilogue, x, RUN);
    UNROLLED_FOR (int v = 0; v < RUN; v++)
        if (!ragged || v * LANES < left)
            store_some(out + row * out_stride + (first + v) * LANES, x[v], ragged ? left - v * LANES : LANES);
}

/* Makes the sums real, with the part of the epilogue that works in registers. `out` may be their own buffer. */
static void scale_rows(const raw_sums raw, const column_terms *restrict terms, const prepared_epilogue epilogue,
                       const float *residual, int64_t residual_stride, float *out, int64_t out_stride) {
    const int64_t whole = raw.columns / (RUN * LANES) * RUN;
    for (int64_t row = 0; row < raw.rows; row++) {
        for (int64_t v = 0; v < whole; v += RUN)
            scale_run(false, &raw, terms, &epilogue, residual, residual_stride, out, out_stride, row, v);
        if (whole * LANES < raw.columns)
            scale_run(true, &raw, terms, &epilogue, residual, residual_stride, out, out_stride, row, whole);
    }
}

/* Makes the factors give steps of the output's scale, unless that would overflow. */
static bool fold_scale(const column_terms *terms, int64_t columns, float scale, column_factors *folded) {
    vec doubt = splat(0);
    for (int64_t v = 0; v * LANES < columns; v++) {
        const column_factors *given = &terms->factors[v];
        folded[v] = (column_factors){given->offset, given->scale / scale, given->bias / scale};
        doubt += nan_unless_finite(folded[v].scale) + nan_unless_finite(folded[v].bias);
    }
    return scale > 0 && !any_lane(doubt != doubt);
}

static void store_quantized(const gemm_block *block, const raw_sums *raw, const column_terms *terms, int64_t corner) {
    const prepared_epilogue *epilogue = block->epilogue;
    const float scale = (float)((const sampan_quantization *)block->parameters)->out_scale;
    const bool only_clips = !block->residual && !epilogue->deferred && !epilogue->hard_swishes && !epilogue->rescales;
    column_factors folded[VECTORS];
    if (only_clips && fold_scale(terms, raw->columns, scale, folded)) {
        const requantization plan = plan_requantization(block, corner, epilogue->clips ? epilogue->alpha / scale : -256,
                                                        epilogue->clips ? epilogue->beta / scale : 256);
        requantize(&plan, raw, folded);
        return;
    }
    float *floats = raw->sums;
    scale_rows(*raw, terms, *epilogue, advance(block->residual, corner), block->out_stride, floats, SUM_COLUMNS);
    finish_stored(epilogue, floats, SUM_COLUMNS, raw->rows, raw->columns);
    for (int64_t row = 0; row < raw->rows; row++, floats += SUM_COLUMNS)
        for (int64_t column = 0; column < raw->columns; column += LANES)
            store(floats + column, load_some(floats + column, raw->columns - column) / scale);
    const requantization plan = plan_requantization(block, corner, -256, 256);
    requantize(&plan, raw, NULL);
}

static void store_floats(const gemm_block *block, const raw_sums *raw, const column_terms *terms, int64_t corner) {
    const prepared_epilogue *epilogue = block->epilogue;
    const float *residual = advance(block->residual, corner);
    float *out = (float *)block->out + corner;
    /* The output's rows may share a few cache sets, so they are written only once. */
    if (epilogue->deferred) {
        scale_rows(*raw, terms, *epilogue, residual, block->out_stride, raw->sums, SUM_COLUMNS);
        finish_into(epilogue, (float_rows){raw->sums, SUM_COLUMNS, false}, out, block->out_stride, raw->rows,
                    raw->columns);
    } else {
        scale_rows(*raw, terms, *epilogue, residual, block->out_stride, out, block->out_stride);
    }
}

static void store_sums(const raw_sums *raw, const column_terms *terms, int32_t *out, int64_t stride) {
    for (int64_t row = 0; row < raw->rows; row++) {
        uint32_t *sums = (uint32_t *)raw->sums + row * SUM_COLUMNS;
        for (int64_t v = 0; v * LANES < raw->columns; v++)
            store_words(sums + v * LANES, load_words(sums + v * LANES) + terms->factors[v].offset);
        memcpy(out + row * stride, sums, (size_t)raw->columns * sizeof *out);
    }
}

static void finish_sums(const gemm_block *block, const raw_sums *raw) {
    const sampan_quantization *q = block->parameters;
    column_terms terms;
    gather_terms(block, raw, &terms);
    if (block->row_terms || q->in_zero_stride) correct_rows(block, raw, &terms);
    const int64_t corner = raw->row * block->out_stride + raw->column;
    if (q->out_dtype == SAMPAN_INT32)
        store_sums(raw, &terms, (int32_t *)block->out + corner, block->out_stride);
    else if (q->out_dtype == SAMPAN_FLOAT32)
        store_floats(block, raw, &terms, corner);
    else
        store_quantized(block, raw, &terms, corner);
}

void finish_int8(const gemm_block *block, const raw_sums *raw) {
    const uint64_t mode = swap_float_mode(KERNEL_FLOAT_MODE); /* a scale may be tiny, and must not count as zero */
    finish_sums(block, raw);
    swap_float_mode(mode);
}
