/* Products of two computed tensors. Each thread packs the columns that it multiplies. */
#include "gemm.h"
#include "matrices.h"

/* The rows of `a` and `out` are contiguous. */
typedef struct {
    const sampan_matrices a, b;
    sampan_matrices out;
    int64_t batch[2];
    int64_t rows, depth, columns;
} sampan_matmul_args;

typedef struct {
    const sampan_matmul_args *args;
    const gemm_tile *tile;
    gemm_split split;
} matmul_job;

PRODUCT_RANGE(multiply_blocks, matmul_job) {
    const sampan_matmul_args *args = job->args;
    const int64_t column_bytes = max64(1, args->depth) * (int64_t)sizeof(float);
    const int64_t chunk = even_block(args->columns, context->l2_bytes / 4 / column_bytes, column_unit(job->tile));
    float *panels = thread_scratch(context, thread, chunk * column_bytes);
    while (panels && begin < end) {
        gemm_part part = take_part(&job->split, &begin, end);
        for (int64_t column = part.column; column < part.column + part.columns; column += chunk) {
            int64_t columns = min64(chunk, part.column + part.columns - column);
            const float *right = matrix_row(&args->b, args->batch, part.copy, 0) + column * args->b.strides[3];
            pack_panels(right, args->depth, args->b.strides[2], columns, args->b.strides[3], panels,
                        args->depth * PANEL);
            gemm(context, thread,
                 &(gemm_block){
                     .tile = job->tile,
                     .in = matrix_row(&args->a, args->batch, part.copy, part.row),
                     .in_stride = args->a.strides[2],
                     .rows = part.rows,
                     .taps = 1,
                     .depth = args->depth,
                     .columns = columns,
                     .panels = panels,
                     .out = matrix_row(&args->out, args->batch, part.copy, part.row) + column,
                     .out_stride = args->out.strides[2],
                 });
        }
    }
}

BANDS(matmul) {
    cut_matrices(cut, &args->a, args->batch, args->rows, args->depth);
    cut_matrices(cut, &args->b, args->batch, args->depth, args->columns);
    cut_matrices(cut, &args->out, args->batch, args->rows, args->columns);
}

KERNEL(matmul, .bands = matmul_bands) {
    int64_t copies = args->batch[0] * args->batch[1];
    const gemm_sizes sizes = {args->rows, args->depth, args->columns};
    const gemm_tile *tile = choose_tile(context, &FORMAT_NAMED(f32), sizes);
    matmul_job job = {args, tile, split_gemm(context, tile, copies, sizes)};
    parallel_for(context, copies * job.split.blocks, job.split.block_cycles, multiply_blocks, &job);
}
