#include "product.h"

/* `in_channels` and the input's strides count the format's items. */
typedef struct {
    sampan_window window;
    const void *panels;
    int64_t format, groups, in_channels, out_channels; /* channels of one group */
    sampan_epilogue epilogue;
} sampan_conv_args;

BANDS(conv) {
    const sampan_window *window = &args->window;
    const int64_t columns = args->groups * args->out_channels;
    cut_window(cut, window, args->groups * args->in_channels, columns);
    cut_alike(cut, &args->epilogue.residual, &window->out);
    cut->weight_bytes = columns * panel_bytes(format_at(args->format), tap_count(window) * args->in_channels) / PANEL;
}

KERNEL(conv, .bands = conv_bands) {
    product p = over_windows(&args->window, args->groups, args->in_channels, args->out_channels);
    p.format = format_at(args->format), p.panels = args->panels, p.epilogue = &args->epilogue;
    const sampan_conv_args *step = context->whole_args ? context->whole_args : args;
    p.step_rows = line_count(&step->window) * step->window.width.out;
    run_product(context, &p);
}
