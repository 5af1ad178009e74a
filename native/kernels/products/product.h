/* A whole step that multiplies by packed weights, on all threads. */
#pragma once

#include "gemm.h"
#include "window.h"

/* For each group, out[rows, columns] = left[rows, taps * depth] * panels. */
typedef struct {
    const weight_format *format;
    const void *in, *panels;
    void *out;
    const sampan_window *window; /* a row is the input under an output pixel's window; if null, it is a row of `in` */
    uint8_t padding;             /* each byte of what lies outside the input */
    int64_t groups, rows, depth, columns;
    int64_t in_stride, out_stride, in_group_stride, out_group_stride;
    int64_t out_bytes; /* of one result */
    const sampan_epilogue *epilogue;
    const void *parameters; /* as in gemm_block */
} product;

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

#define run_product FOR_ISA(run_product)
void run_product(sampan_context *context, const product *p);
