#include "product.h"

/* Rows times packed weights. `depth` and `in_stride` count the format's items. */
typedef struct {
    const float *in;
    const void *panels;
    float *out;
    int64_t format, rows, depth, columns, in_stride, out_stride;
    sampan_epilogue epilogue;
} sampan_linear_args;

BANDS(linear) {
    cut_along(cut, NULL, &args->rows);
    cut_operand(cut, &args->in, FLOAT_BYTES, 0, args->in_stride, args->depth);
    cut_operand(cut, &args->out, FLOAT_BYTES, 0, args->out_stride, args->columns);
    cut_alike(cut, &args->epilogue.residual, &args->out);
    cut->weight_bytes = args->columns * panel_bytes(format_at(args->format), args->depth) / PANEL;
}

KERNEL(linear, .bands = linear_bands) {
    const sampan_linear_args *step = context->whole_args ? context->whole_args : args;
    run_product(context, &(product){.format = format_at(args->format),
                                    .in = args->in,
                                    .panels = args->panels,
                                    .out = args->out,
                                    .groups = 1,
                                    .rows = args->rows,
                                    .depth = args->depth,
                                    .columns = args->columns,
                                    .in_stride = args->in_stride,
                                    .out_stride = args->out_stride,
                                    .out_bytes = FLOAT_BYTES,
                                    .step_rows = step->rows,
                                    .epilogue = &args->epilogue});
}
