/* Convolution as a product whose left side is never built: a block of output pixels gets one pointer into the
 * input for each tap, and padding points at zeros. */
#include "gemm.h"
#include "window.h"

typedef struct {
    sampan_window window;
    const float *panels;
    int64_t groups, in_channels, out_channels; /* channels of one group */
    int64_t paired;
    sampan_epilogue epilogue;
} sampan_conv_args;

enum { FEW_CHANNELS = 32 };

typedef struct {
    const sampan_conv_args *args;
    gemm_split split;
    finisher finish;
    int64_t taps, depth;
    bool whole_rows;  /* a tap is a whole row of the kernel, since one pixel's channels are too short a run */
    int64_t sections; /* stretches of output whose pixels are evenly spaced: all of it, or each line */
} conv_job;

typedef struct {
    const float **pointers;
    const float *zeros;
    float *patches; /* copies of the kernel rows that hang over an edge */
} left_side;

static void point_at_pixels(const sampan_axis *width, const float *row, int64_t x, int64_t count, const float *zeros,
                            const float **pointers, int64_t pitch) {
    for (int64_t tap = 0; tap < width->kernel; tap++, pointers += pitch) {
        const int64_t start = window_start(width, x) + tap * width->dilation, step = width->stride * width->in_stride;
        const span inside = row ? steps_inside(start, width->stride, count, width->in) : (span){0, 0};
        for (int64_t i = 0; i < inside.begin; i++) pointers[i] = zeros;
        for (int64_t i = inside.begin, at = start * width->in_stride; i < inside.end; i++)
            pointers[i] = row + (at + i * step);
        for (int64_t i = inside.end; i < count; i++) pointers[i] = zeros;
    }
}

static void point_at_rows(const sampan_axis *width, const float *row, int64_t x, int64_t count, left_side *left,
                          const float **pointers) {
    const int64_t channels = width->in_stride, start = window_start(width, x), step = width->stride * channels;
    const span inside = row ? steps_inside(start, width->stride, count, width->in - width->kernel + 1) : (span){0, 0};
    for (int64_t i = inside.begin; i < inside.end; i++) pointers[i] = row + (start * channels + i * step);
    for (int64_t i = 0; i < count; i++) {
        if (i == inside.begin && (i = inside.end) == count) break;
        span taps = row ? taps_inside(width, x + i) : (span){0, 0};
        pointers[i] = taps.begin == taps.end ? left->zeros : left->patches;
        if (taps.begin == taps.end) continue;
        memset(left->patches, 0, (size_t)(width->kernel * channels) * sizeof(float));
        memcpy(left->patches + taps.begin * channels, row + (window_start(width, x + i) + taps.begin) * channels,
               (size_t)((taps.end - taps.begin) * channels) * sizeof(float));
        left->patches += width->kernel * channels;
    }
}

static void point_at_input(const conv_job *job, int64_t group, int64_t first_pixel, int64_t rows, left_side left) {
    const sampan_window *window = &job->args->window;
    const sampan_axis *width = &window->width;
    for (int64_t done = 0, count; done < rows; done += count) {
        const line at = find_line(window, (first_pixel + done) / width->out);
        const int64_t x = (first_pixel + done) % width->out;
        const span deep = taps_inside(&window->depth, at.z), high = taps_inside(&window->height, at.y);
        const float **pointers = left.pointers + done;
        count = min64(rows - done, width->out - x);
        for (int64_t z = 0; z < window->depth.kernel; z++) {
            for (int64_t y = 0; y < window->height.kernel; y++) {
                bool inside = deep.begin <= z && z < deep.end && high.begin <= y && y < high.end;
                const float *row = inside ? line_input(window, at, z, y) + group * job->args->in_channels : NULL;
                if (job->whole_rows)
                    point_at_rows(width, row, x, count, &left, pointers);
                else
                    point_at_pixels(width, row, x, count, left.zeros, pointers, rows);
                pointers += job->whole_rows ? rows : rows * width->kernel;
            }
        }
    }
}

PRODUCT_RANGE(convolve_blocks, conv_job) {
    const sampan_conv_args *args = job->args;
    const sampan_window *window = &args->window;
    const int64_t runs = job->taps * job->split.block_rows, floats = job->depth * (1 + (job->whole_rows ? runs : 0));
    const float **pointers =
        thread_scratch(context, thread, runs * (int64_t)sizeof(float *) + floats * (int64_t)sizeof(float));
    if (!pointers) return;
    float *zeros = memset(pointers + runs, 0, (size_t)job->depth * sizeof(float));
    while (begin < end) {
        const gemm_part part = take_part(&job->split, &begin, end);
        const int64_t group = part.copy % args->groups, section = part.copy / args->groups;
        const int64_t channel = group * args->out_channels + part.column;
        const int64_t corner =
            line_out_offset(window, find_line(window, section)) + part.row * window->width.out_stride + channel;
        point_at_input(job, group, section * job->split.rows + part.row, part.rows,
                       (left_side){pointers, zeros, zeros + job->depth});
        gemm(context, &(gemm_block){
                          .pointers = pointers,
                          .rows = part.rows,
                          .taps = job->taps,
                          .depth = job->depth,
                          .columns = part.columns,
                          .paired = args->paired,
                          .panels = args->panels + (group * round_up(args->out_channels, PANEL) + part.column) *
                                                       job->taps * job->depth,
                          .out = window->out + corner,
                          .out_stride = window->width.out_stride,
                          .bias = advance(args->epilogue.bias, channel),
                          .residual = advance(args->epilogue.residual, corner),
                          .finish = &job->finish,
                      });
    }
}

static bool evenly_spaced(const sampan_window *window) {
    const int64_t row = window->width.out * window->width.out_stride, plane = row * window->height.out;
    return (window->height.out == 1 || window->height.out_stride == row) &&
           (window->depth.out == 1 || window->depth.out_stride == plane) &&
           (window->batch == 1 || window->out_batch_stride == plane * window->depth.out);
}

BANDS(conv) {
    const sampan_window *window = &args->window;
    const int64_t taps = window->depth.kernel * window->height.kernel * window->width.kernel;
    const int64_t columns = args->groups * args->out_channels;
    cut_window(cut, window, args->groups * args->in_channels, columns);
    cut_alike(cut, &args->epilogue.residual, &window->out);
    cut->weight_bytes = taps * args->in_channels * columns * FLOAT_BYTES;
}

KERNEL(conv, .bands = conv_bands) {
    const sampan_window *window = &args->window;
    const sampan_axis *width = &window->width;
    conv_job job = {.args = args, .finish = make_finisher(&args->epilogue)};
    job.whole_rows = args->in_channels < FEW_CHANNELS && width->in_stride == args->in_channels && width->dilation == 1;
    job.taps = window->depth.kernel * window->height.kernel * (job.whole_rows ? 1 : width->kernel);
    job.depth = args->in_channels * (job.whole_rows ? width->kernel : 1);
    job.sections = evenly_spaced(window) ? 1 : line_count(window);
    const int64_t copies = job.sections * args->groups, rows = line_count(window) / job.sections * width->out;
    job.split = split_gemm(context, copies, rows, job.taps * job.depth, args->out_channels);
    parallel_for(context, copies * job.split.blocks, job.split.block_cycles, convolve_blocks, &job);
}
