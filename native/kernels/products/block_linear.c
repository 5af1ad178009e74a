/* Rows times weights that are quantised in blocks. The size of a panel depends on more than the depth here, so these
 * are no entry of the table of formats. */
#include "tiles/narrow_tile.h"

/* If `rounded`, the rows come from round_blocks, and `depth` and `in_stride` count their 32-bit words. */
typedef struct {
    const float *in;
    const void *panels;
    float *out;
    int64_t rows, depth, columns, in_stride, out_stride, rounded;
    sampan_narrow layout;
    sampan_epilogue epilogue;
} sampan_block_linear_args;

typedef struct {
    const sampan_block_linear_args *args;
    gemm_split split;
    prepared_epilogue epilogue;
} block_job;

static int64_t bytes_of_panel(const sampan_block_linear_args *args) {
    const sampan_narrow *layout = &args->layout;
    return narrow_panel_bytes(layout,
                              args->rounded ? args->depth / rounded_words(layout) * layout->block : args->depth);
}

PRODUCT_RANGE(multiply_blocks, block_job) {
    const sampan_block_linear_args *args = job->args;
    while (begin < end) {
        const gemm_part part = take_part(&job->split, &begin, end);
        const int64_t corner = part.row * args->out_stride + part.column;
        const gemm_block block = {
            .in = args->in + part.row * args->in_stride,
            .in_stride = args->in_stride,
            .rows = part.rows,
            .taps = 1,
            .depth = args->depth,
            .columns = part.columns,
            .panels = (const char *)args->panels + part.column / PANEL * bytes_of_panel(args),
            .out = args->out + corner,
            .out_stride = args->out_stride,
            .bias = advance(args->epilogue.bias, part.column),
            .residual = advance(args->epilogue.residual, corner),
            .epilogue = &job->epilogue,
        };
        if (args->rounded)
            multiply_rounded(context, &block, &args->layout);
        else
            multiply_narrow(context, thread, &block, &args->layout);
    }
}

BANDS(block_linear) {
    cut_along(cut, NULL, &args->rows);
    cut_operand(cut, &args->in, FLOAT_BYTES, 0, args->in_stride, args->depth);
    cut_operand(cut, &args->out, FLOAT_BYTES, 0, args->out_stride, args->columns);
    cut_alike(cut, &args->epilogue.residual, &args->out);
    cut->weight_bytes = args->columns * bytes_of_panel(args) / PANEL;
}

KERNEL(block_linear, .bands = block_linear_bands) {
    /* A word of the left side takes about as long as in a product of floats. */
    const gemm_tile like = {&FORMAT_NAMED(f32), .rows = TILE_ROWS, .columns = max64(2 * PANEL, TILE_COLUMNS)};
    const block_job job = {args, split_gemm(context, &like, 1, (gemm_sizes){args->rows, args->depth, args->columns}),
                           prepare_epilogue(&args->epilogue)};
    parallel_for(context, job.split.blocks, job.split.block_cycles, multiply_blocks, &job);
}
