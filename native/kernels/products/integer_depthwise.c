/* Depthwise convolution of bytes. The panels hold a column for each channel, whose depth is the taps. */
#include "integer.h"

/* One group, with `out_channels` channels. */
typedef sampan_integer_product_args sampan_integer_depthwise_args;

enum { RUN = 8 };

/* One vector of channels of a block. Pixels past its last point at the padding. */
INLINE void convolve_channels(const uint32_t to_unsigned, const integer_block *block, const uint8_t *const *taps,
                              const uvec *weights, int64_t column, int64_t lanes) {
    const int64_t channel = block->column + column;
    for (int64_t row = 0; row < block->rows; row += RUN) {
        uvec sums[RUN] = {{0}};
        for (int64_t tap = 0; tap < block->depth; tap++) {
            UNROLLED_FOR (int i = 0; i < RUN; i++) {
                const uvec x = load_some_bytes(taps[tap * BLOCK_ROWS + row + i] + channel, lanes);
                sums[i] += scale_bytes(x ^ to_unsigned, weights[tap]);
            }
        }
        UNROLLED_FOR (int i = 0; i < RUN; i++) store_words(block->sums + (row + i) * BLOCK_COLUMNS + column, sums[i]);
    }
}

static void convolve_block(const sampan_integer_product_args *args, const integer_block *block,
                           const uint8_t *const *taps, uvec *weights) {
    const int64_t panel_bytes = integer_panel_bytes(block->depth);
    const uint32_t to_unsigned = args->in_dtype == SAMPAN_INT8 ? 0x80 : 0;
    for (int64_t column = 0; column < block->columns; column += LANES) {
        const integer_panel *panel = (const integer_panel *)(block->panels + column / PANEL * panel_bytes);
        const int64_t lanes = block->columns - column;
        const uvec zeros = weight_zeros(args, block->column + column, lanes);
        for (int64_t tap = 0; tap < block->depth; tap++) {
            const uvec quads = load_words(panel->octets[tap >> 3][tap >> 2 & 1][column % PANEL]);
            weights[tap] = (uvec)((ivec)(quads << (24 - 8 * (tap & 3))) >> 24) - zeros;
        }
        if (lanes < LANES)
            convolve_channels(to_unsigned, block, taps, weights, column, lanes);
        else if (to_unsigned)
            convolve_channels(0x80, block, taps, weights, column, LANES);
        else
            convolve_channels(0, block, taps, weights, column, LANES);
    }
}

RANGE(convolve_blocks, sampan_integer_product_args) {
    const sampan_window *window = &job->window;
    const int64_t count = tap_count(window), channels = job->out_channels;
    const int64_t pixels = line_count(window) * window->width.out;
    const int64_t tap_bytes = (int64_t)(sizeof(uvec) + BLOCK_ROWS * sizeof(void *));
    char *scratch = thread_scratch(context, thread, BLOCK_BYTES + count * tap_bytes + channels);
    if (!scratch) return;
    uvec *weights = (uvec *)(scratch + BLOCK_BYTES);
    const uint8_t **taps = (const uint8_t **)(weights + count);
    const uint8_t *padding = memset(taps + count * BLOCK_ROWS, *job->in_zero, (size_t)channels);
    integer_block block = {.depth = count, .sums = (uint32_t *)scratch};
    for (block.row = begin * BLOCK_ROWS; block.row < end * BLOCK_ROWS; block.row += BLOCK_ROWS) {
        block.rows = min64(BLOCK_ROWS, pixels - block.row);
        locate_taps(window, (const uint8_t *)window->in, block.row, block.rows, padding, taps);
        for (int64_t row = block.rows; row % RUN; row++)
            for (int64_t tap = 0; tap < count; tap++) taps[tap * BLOCK_ROWS + row] = padding;
        for (block.column = 0; block.column < channels; block.column += BLOCK_COLUMNS) {
            block.columns = min64(BLOCK_COLUMNS, channels - block.column);
            block.panels = (const char *)job->panels + block.column / PANEL * integer_panel_bytes(count);
            convolve_block(job, &block, taps, weights);
            finish_integers(job, &block);
        }
    }
}

KERNEL(integer_depthwise) {
    const int64_t pixels = line_count(&args->window) * args->window.width.out;
    const double vectors = (double)(min64(pixels, BLOCK_ROWS) * ceil_div(args->out_channels, LANES));
    parallel_for(context, ceil_div(pixels, BLOCK_ROWS), vectors * (double)(6 + tap_count(&args->window)),
                 convolve_blocks, args);
}
