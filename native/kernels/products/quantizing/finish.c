/* Turns the sums of rounded rows and weights into floats, and applies the epilogue. */
#include "scaled_int8.h"

enum { VECTORS = 4, COLUMNS = VECTORS * LANES };

/* COLUMNS columns from `first` on, or fewer if they are `ragged`. */
INLINE void scale_columns(const bool ragged, const bool adds, const gemm_block *block, const raw_sums *raw,
                          int64_t first) {
    const byte_rows rows = byte_rows_from(((const scaled_operands *)block->parameters)->rows, raw->row);
    const prepared_epilogue epilogue = *block->epilogue;
    const int64_t stride = block->out_stride, bytes = scaled_panel_bytes(block->depth), height = raw->rows;
    const int64_t columns = ragged ? raw->columns - first : COLUMNS, corner = raw->row * stride + raw->column + first;
    uvec column_sums[VECTORS] = {{0}};
    vec scales[VECTORS] = {{0}}, biases[VECTORS] = {{0}};
#define FOR_VECTORS(v) \
    UNROLLED_FOR (int v = 0; v < VECTORS; v++) \
        if (v * LANES < columns)
    FOR_VECTORS(v) {
        const int64_t column = raw->column + first + v * LANES;
        const char *panel = (const char *)block->panels + column / PANEL * bytes;
        column_sums[v] = load_words(((const int8_panel *)panel)->column_sums + column % PANEL);
        scales[v] = load((const float *)(panel + bytes) - PANEL + column % PANEL);
        if (block->bias) biases[v] = load_some(block->bias + column, columns - v * LANES);
    }
    const uint32_t *sums = (const uint32_t *)raw->sums + first;
    const float *residual = adds ? block->residual + corner : NULL;
    float *out = (float *)block->out + corner;
    for (int64_t row = 0; row < height; row++, sums += SUM_COLUMNS) {
        const uint32_t zero = (uint32_t)rows.zeros[row];
        const float scale = rows.scales[row];
        vec x[VECTORS] = {{0}};
        FOR_VECTORS(v) {
            x[v] = fmadd(as_floats(load_words(sums + v * LANES) - zero * column_sums[v]), scales[v] * scale, biases[v]);
            if (adds) x[v] += load_some(residual + row * stride + v * LANES, columns - v * LANES);
        }
        finish_in_registers(&epilogue, x, VECTORS);
        FOR_VECTORS(v) store_some(out + row * stride + v * LANES, x[v], columns - v * LANES);
    }
}

void finish_scaled(const gemm_block *block, const raw_sums *raw) {
    for (int64_t first = 0; first < raw->columns; first += COLUMNS) {
        if (raw->columns - first < COLUMNS)
            scale_columns(true, block->residual, block, raw, first);
        else if (block->residual)
            scale_columns(false, true, block, raw, first);
        else
            scale_columns(false, false, block, raw, first);
    }
    finish_stored(block->epilogue, (float *)block->out + raw->row * block->out_stride + raw->column, block->out_stride,
                  raw->rows, raw->columns);
}
