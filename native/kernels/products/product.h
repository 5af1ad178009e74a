/* A whole step that multiplies by packed weights, on all threads. */
#pragma once

#include "gemm.h"
#include "window.h"

/* For each group, out[rows, columns] = left[rows, taps * depth] * panels. */
struct product {
    const weight_format *format;
    const void *in, *panels;
    void *out;
    const sampan_window *window; /* a row is the input under an output pixel's window; if null, it is a row of `in` */
    uint8_t padding;             /* each byte of what lies outside the input */
    int64_t groups, rows, depth, columns;
    int64_t in_stride, out_stride, in_group_stride, out_group_stride;
    int64_t out_bytes; /* of one result */
    int64_t step_rows; /* those of the step, if these are a band of it */
    const sampan_epilogue *epilogue;
    const void *parameters, *addend; /* as in gemm_block */
};

/* The geometry of a convolution to floats. The channels are those of one group. */
INLINE product over_windows(const sampan_window *window, int64_t groups, int64_t in_channels, int64_t out_channels) {
    return (product){.in = window->in,
                     .out = window->out,
                     .window = window,
                     .groups = groups,
                     .rows = line_count(window) * window->width.out,
                     .depth = in_channels,
                     .columns = out_channels,
                     .in_stride = window->width.in_stride,
                     .out_stride = window->width.out_stride,
                     .in_group_stride = in_channels,
                     .out_group_stride = out_channels,
                     .out_bytes = FLOAT_BYTES};
}

/* A section is a stretch of output whose pixels are evenly spaced: all of it, or each line. */
INLINE int64_t section_count(const product *p) {
    const sampan_window *window = p->window;
    if (!window) return 1;
    const int64_t row = window->width.out * window->width.out_stride, plane = row * window->height.out;
    const bool evenly_spaced = (window->height.out == 1 || window->height.out_stride == row) &&
                               (window->depth.out == 1 || window->depth.out_stride == plane) &&
                               (window->batch == 1 || window->out_batch_stride == plane * window->depth.out);
    return evenly_spaced ? 1 : line_count(window);
}

/* A part's right side and output, for a depth of so many items. Its first row counts those of the groups before. */
INLINE gemm_block block_of_part(const product *p, const gemm_split *split, gemm_part part, int64_t depth) {
    const int64_t group = part.copy % p->groups, section = part.copy / p->groups;
    const int64_t column = group * p->columns + part.column;
    const int64_t corner = (section ? line_out_offset(p->window, find_line(p->window, section)) : 0) +
                           group * p->out_group_stride + part.row * p->out_stride + part.column;
    return (gemm_block){
        .rows = part.rows,
        .columns = part.columns,
        .panels = panels_from(p->format, p->panels, depth, group * round_up(p->columns, PANEL) + part.column),
        .out = (char *)p->out + corner * p->out_bytes,
        .out_stride = p->out_stride,
        .bias = advance(p->epilogue->bias, column),
        .residual = advance(p->epilogue->residual, corner),
        .parameters = p->parameters,
        .first_row = group * p->rows + section * split->rows + part.row,
        .first_column = column,
        .addend = p->addend ? (const char *)p->addend + corner * p->out_bytes : NULL,
        .out_bytes = p->out_bytes,
    };
}

#define run_product FOR_ISA(run_product)
void run_product(sampan_context *context, const product *p);
