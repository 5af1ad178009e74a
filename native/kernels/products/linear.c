#include "gemm.h"

/* Rows times packed weights. */
typedef struct {
    const float *in, *panels;
    float *out;
    int64_t rows, depth, columns, in_stride, out_stride, paired;
    sampan_epilogue epilogue;
} sampan_linear_args;

typedef struct {
    const sampan_linear_args *args;
    gemm_split split;
    finisher finish;
} linear_job;

PRODUCT_RANGE(multiply_blocks, linear_job) {
    const sampan_linear_args *args = job->args;
    while (begin < end) {
        gemm_part part = take_part(&job->split, &begin, end);
        int64_t corner = part.row * args->out_stride + part.column;
        gemm(context, &(gemm_block){
                          .in = args->in + part.row * args->in_stride,
                          .in_stride = args->in_stride,
                          .rows = part.rows,
                          .taps = 1,
                          .depth = args->depth,
                          .columns = part.columns,
                          .paired = args->paired,
                          .panels = args->panels + part.column * args->depth,
                          .out = args->out + corner,
                          .out_stride = args->out_stride,
                          .bias = advance(args->epilogue.bias, part.column),
                          .residual = advance(args->epilogue.residual, corner),
                          .finish = &job->finish,
                      });
    }
}

BANDS(linear) {
    cut_along(cut, NULL, &args->rows);
    cut_operand(cut, &args->in, FLOAT_BYTES, 0, args->in_stride, args->depth);
    cut_operand(cut, &args->out, FLOAT_BYTES, 0, args->out_stride, args->columns);
    cut_alike(cut, &args->epilogue.residual, &args->out);
    cut->weight_bytes = args->depth * args->columns * FLOAT_BYTES;
}

KERNEL(linear, .bands = linear_bands) {
    linear_job job = {args, split_gemm(context, 1, args->rows, args->depth, args->columns),
                      make_finisher(&args->epilogue)};
    parallel_for(context, job.split.blocks, job.split.block_cycles, multiply_blocks, &job);
}
