/* Sliding windows, for convolution and pooling. */
#pragma once

#include "kernel.h"

/* One spatial axis of a sliding window. */
typedef struct {
    int64_t in, out, kernel, stride, dilation, pad, pad_after, in_stride, out_stride;
} sampan_axis;

/* Channels are contiguous in both tensors. */
typedef struct {
    const float *in;
    float *out;
    int64_t batch, in_batch_stride, out_batch_stride;
    sampan_axis depth, height, width;
} sampan_window;

typedef struct {
    int64_t begin, end;
} span;

/* The steps i below `count` for which start + i * step lies in [0, size). */
INLINE span steps_inside(int64_t start, int64_t step, int64_t count, int64_t size) {
    int64_t begin = start >= 0 ? 0 : min64(count, ceil_div(-start, step));
    int64_t end = start + (count - 1) * step < size ? count : ceil_div(size - start, step);
    return (span){begin, max64(begin, end)};
}

/* The input position of an output's first tap. */
INLINE int64_t window_start(const sampan_axis *axis, int64_t out) { return out * axis->stride - axis->pad; }

INLINE span taps_inside(const sampan_axis *axis, int64_t out) {
    return steps_inside(window_start(axis, out), axis->dilation, axis->kernel, axis->in);
}

/* A line is one row of output pixels. */
typedef struct {
    int64_t image, z, y;
} line;

INLINE int64_t line_count(const sampan_window *window) {
    return window->batch * window->depth.out * window->height.out;
}

INLINE line find_line(const sampan_window *window, int64_t index) {
    int64_t plane = index / window->height.out;
    return (line){plane / window->depth.out, plane % window->depth.out, index % window->height.out};
}

INLINE int64_t line_out_offset(const sampan_window *window, line at) {
    return at.image * window->out_batch_stride + at.z * window->depth.out_stride + at.y * window->height.out_stride;
}

/* The start of the input row under one depth tap and one height tap, which must be inside. */
INLINE int64_t line_in_offset(const sampan_window *window, line at, int64_t z_tap, int64_t y_tap) {
    int64_t z = window_start(&window->depth, at.z) + z_tap * window->depth.dilation;
    int64_t y = window_start(&window->height, at.y) + y_tap * window->height.dilation;
    return at.image * window->in_batch_stride + z * window->depth.in_stride + y * window->height.in_stride;
}

INLINE const float *line_input(const sampan_window *window, line at, int64_t z_tap, int64_t y_tap) {
    return window->in + line_in_offset(window, at, z_tap, y_tap);
}

INLINE int64_t tap_count(const sampan_window *window) {
    return window->depth.kernel * window->height.kernel * window->width.kernel;
}

/* Cuts a step into the rows of the first axis that has several. */
static inline void cut_window(banding *cut, const sampan_window *window, int64_t in_channels, int64_t out_channels) {
    const sampan_axis *axes[] = {&window->depth, &window->height, &window->width};
    const int first = axes[0]->out > 1 ? 0 : axes[1]->out > 1 ? 1 : 2;
    const sampan_axis *along = axes[first], *a = axes[(first + 1) % 3], *b = axes[(first + 2) % 3];
    const int64_t in =
        items_spanned(3, (int64_t[]){a->in, b->in, in_channels}, (int64_t[]){a->in_stride, b->in_stride, 1});
    const int64_t out =
        items_spanned(3, (int64_t[]){a->out, b->out, out_channels}, (int64_t[]){a->out_stride, b->out_stride, 1});
    cut_along(cut, &window->batch, &along->out);
    cut->window = (row_window){&along->in, &along->pad, along->stride, (along->kernel - 1) * along->dilation + 1};
    cut_operand(cut, &window->in, FLOAT_BYTES, window->in_batch_stride, along->in_stride, in)->picks_rows = true;
    cut_operand(cut, &window->out, FLOAT_BYTES, window->out_batch_stride, along->out_stride, out);
}
