/* Depthwise convolution of bytes. The panels hold a column for each channel, whose depth is the taps. */
#include "formats/int8.h"
#include "indirection.h"

typedef struct {
    sampan_window window; /* as in sampan_integer_product_args */
    const void *panels;
    int64_t channels;
    sampan_quantization quantization;
    sampan_epilogue epilogue;
} sampan_integer_depthwise_args;

enum { RUN = 8 };

/* One vector of channels. Pixels past the last point at the padding. */
INLINE void convolve_channels(const uint32_t to_unsigned, const gemm_block *block, const raw_sums *raw,
                              const uvec *weights, int64_t column, int64_t lanes) {
    const int64_t channel = raw->column + column;
    for (int64_t row = 0; row < raw->rows; row += RUN) {
        uvec sums[RUN] = {{0}};
        for (int64_t tap = 0; tap < block->depth; tap++) {
            UNROLLED_FOR (int i = 0; i < RUN; i++) {
                const uint8_t *pixel = block->pointers[tap * SUM_ROWS + row + i];
                sums[i] += scale_bytes(load_some_bytes(pixel + channel, lanes) ^ to_unsigned, weights[tap]);
            }
        }
        UNROLLED_FOR (int i = 0; i < RUN; i++)
            store_words((uint32_t *)raw->sums + (row + i) * SUM_COLUMNS + column, sums[i]);
    }
}

static void convolve_block(const gemm_block *block, const raw_sums *raw, uvec *weights) {
    const sampan_quantization *q = block->parameters;
    const int64_t bytes = int8_panel_bytes(block->depth);
    const uint32_t to_unsigned = q->in_dtype == SAMPAN_INT8 ? 0x80 : 0;
    for (int64_t column = 0; column < raw->columns; column += LANES) {
        const int64_t channel = raw->column + column, lanes = raw->columns - column;
        const int8_panel *panel = (const int8_panel *)((const char *)block->panels + channel / PANEL * bytes);
        const uvec zeros = weight_zeros(q, channel, lanes);
        for (int64_t tap = 0; tap < block->depth; tap++) {
            const uvec quads = load_words(panel->blocks[tap >> 3][tap >> 2 & 1][column % PANEL]);
            weights[tap] = (uvec)((ivec)(quads << (24 - 8 * (tap & 3))) >> 24) - zeros;
        }
        if (lanes < LANES)
            convolve_channels(to_unsigned, block, raw, weights, column, lanes);
        else if (to_unsigned)
            convolve_channels(0x80, block, raw, weights, column, LANES);
        else
            convolve_channels(0, block, raw, weights, column, LANES);
    }
}

RANGE(convolve_blocks, sampan_integer_depthwise_args) {
    const sampan_window *window = &job->window;
    const int64_t taps = tap_count(window), pixels = line_count(window) * window->width.out;
    const int64_t tap_bytes = (int64_t)(sizeof(uvec) + SUM_ROWS * sizeof(void *));
    char *scratch = thread_scratch(context, thread, SUM_BYTES + taps * tap_bytes + job->channels);
    if (!scratch) return;
    uvec *weights = (uvec *)(scratch + SUM_BYTES);
    indirection table = {.window = window, .item_bytes = 1, .pointers = (const void **)(weights + taps)};
    table.padding = memset(table.pointers + taps * SUM_ROWS, *job->quantization.in_zero, (size_t)job->channels);
    const prepared_epilogue epilogue = prepare_epilogue(&job->epilogue);
    const gemm_block block = {.pointers = table.pointers,
                              .taps = 1,
                              .depth = taps,
                              .panels = job->panels,
                              .out = window->out,
                              .out_stride = window->width.out_stride,
                              .bias = job->epilogue.bias,
                              .residual = job->epilogue.residual,
                              .epilogue = &epilogue,
                              .parameters = &job->quantization,
                              .addend = job->quantization.sum.addend};
    raw_sums raw = {.sums = scratch};
    for (raw.row = begin * SUM_ROWS; raw.row < end * SUM_ROWS; raw.row += SUM_ROWS) {
        raw.rows = min64(SUM_ROWS, pixels - raw.row);
        point_at_windows(table, window->in, raw.row, raw.rows, SUM_ROWS);
        for (int64_t row = raw.rows; row % RUN; row++)
            for (int64_t tap = 0; tap < taps; tap++) table.pointers[tap * SUM_ROWS + row] = table.padding;
        for (raw.column = 0; raw.column < job->channels; raw.column += SUM_COLUMNS) {
            raw.columns = min64(SUM_COLUMNS, job->channels - raw.column);
            convolve_block(&block, &raw, weights);
            finish_int8(&block, &raw);
        }
    }
}

KERNEL(integer_depthwise) {
    const int64_t pixels = line_count(&args->window) * args->window.width.out;
    const double vectors = (double)(min64(pixels, SUM_ROWS) * ceil_div(args->channels, LANES));
    parallel_for(context, ceil_div(pixels, SUM_ROWS), vectors * (double)(6 + tap_count(&args->window)), convolve_blocks,
                 args);
}
