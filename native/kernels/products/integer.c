#include "formats/int8.h"
#include "product.h"

/* A convolution of int8 or uint8 tensors. A matrix product is one with a single tap, and a group for each matrix. */
typedef struct {
    sampan_window window; /* its tensors have the quantization's dtypes, and its output pixels are evenly spaced */
    const void *panels;
    int64_t groups, in_channels, out_channels, in_group_stride, out_group_stride;
    sampan_quantization quantization;
    sampan_epilogue epilogue;
} sampan_integer_product_args;

static bool is_pointwise(const sampan_axis *axis) {
    return axis->kernel == 1 && axis->stride == 1 && axis->pad == 0 && axis->out == axis->in;
}

/* Whether each output pixel reads one input pixel, and those are evenly spaced. */
static bool reads_plain_rows(const sampan_window *window) {
    const int64_t row = window->width.in * window->width.in_stride, plane = row * window->height.in;
    return is_pointwise(&window->depth) && is_pointwise(&window->height) && is_pointwise(&window->width) &&
           (window->height.in == 1 || window->height.in_stride == row) &&
           (window->depth.in == 1 || window->depth.in_stride == plane) &&
           (window->batch == 1 || window->in_batch_stride == plane * window->depth.in);
}

KERNEL(integer_product) {
    product p = over_windows(&args->window, args->groups, args->in_channels, args->out_channels);
    if (reads_plain_rows(&args->window)) p.window = NULL;
    p.format = &FORMAT_NAMED(int8), p.panels = args->panels, p.epilogue = &args->epilogue;
    p.in_group_stride = args->in_group_stride, p.out_group_stride = args->out_group_stride;
    p.parameters = &args->quantization, p.padding = *args->quantization.in_zero;
    p.out_bytes = result_bytes(&args->quantization), p.addend = args->quantization.sum.addend;
    run_product(context, &p);
}
