/* The maximum of int8 or uint8 values over windows. One that holds only padding gives the lowest value. */
#include "bytes.h"
#include "window.h"

typedef struct {
    sampan_window window; /* its tensors have the dtype */
    int64_t channels, dtype;
} sampan_integer_pool_args;

enum { RUN = sizeof(uvec) };

/* Up to RUN channels of one output pixel. */
INLINE void pool_channels(const sampan_window *window, const uint8_t *in, const span taps[3], uint8_t sign,
                          uint8_t *out, int64_t count) {
    const sampan_axis *depth = &window->depth, *height = &window->height, *width = &window->width;
    const uint32_t signs = sign * 0x01010101u;
    uvec largest = {0};
    for (int64_t z = 0; z < taps[0].end - taps[0].begin; z++) {
        for (int64_t y = 0; y < taps[1].end - taps[1].begin; y++) {
            const uint8_t *row = in + z * depth->dilation * depth->in_stride + y * height->dilation * height->in_stride;
            for (int64_t x = 0; x < taps[2].end - taps[2].begin; x++) {
                uvec values = {0};
                memcpy(&values, row + x * width->dilation * width->in_stride, (size_t)count);
                largest = larger_bytes(largest, values ^ signs);
            }
        }
    }
    largest ^= signs;
    memcpy(out, &largest, (size_t)count);
}

RANGE(pool_pixels, sampan_integer_pool_args) {
    const sampan_window *window = &job->window;
    const sampan_axis *width = &window->width;
    const uint8_t sign = job->dtype == SAMPAN_INT8 ? 0x80 : 0;
    while (begin < end) {
        const line at = find_line(window, begin / width->out);
        span taps[3] = {taps_inside(&window->depth, at.z), taps_inside(&window->height, at.y)};
        const int64_t line_start = line_in_offset(window, at, taps[0].begin, taps[1].begin);
        for (int64_t x = begin % width->out; x < width->out && begin < end; x++, begin++) {
            taps[2] = taps_inside(width, x);
            const bool empty =
                taps[0].begin == taps[0].end || taps[1].begin == taps[1].end || taps[2].begin == taps[2].end;
            const int64_t first = (window_start(width, x) + taps[2].begin * width->dilation) * width->in_stride;
            const uint8_t *in = (const uint8_t *)window->in + (empty ? 0 : line_start + first);
            uint8_t *out = (uint8_t *)window->out + line_out_offset(window, at) + x * width->out_stride;
            int64_t done = 0;
            for (; done + RUN <= job->channels; done += RUN)
                pool_channels(window, in + done, taps, sign, out + done, RUN);
            for (; done + 16 <= job->channels; done += 16) pool_channels(window, in + done, taps, sign, out + done, 16);
            if (done < job->channels) pool_channels(window, in + done, taps, sign, out + done, job->channels - done);
        }
    }
}

KERNEL(integer_pool) {
    const sampan_window *window = &args->window;
    const double taps = (double)window->depth.kernel * (double)window->height.kernel * (double)window->width.kernel;
    parallel_for(context, line_count(window) * window->width.out, 20 + 2 * taps * (double)ceil_div(args->channels, RUN),
                 pool_pixels, args);
}
