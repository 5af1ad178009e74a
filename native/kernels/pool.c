/* Maximum and average over windows of up to three dimensions. */
#include "window.h"

enum { MOST_VECTORS = 4, SEGMENT = 256 };

typedef struct {
    const float *corner; /* the first tap that is inside */
    int64_t planes, rows, columns;
    float divisor;
    float *out;
} patch;

INLINE void pool_vectors(const bool maximum, const int vectors, const sampan_window *window, const patch *p,
                         int64_t channel, int64_t lanes) {
    const int64_t plane = window->depth.dilation * window->depth.in_stride;
    const int64_t row = window->height.dilation * window->height.in_stride;
    const int64_t column = window->width.dilation * window->width.in_stride;
    vec results[MOST_VECTORS];
    UNROLLED_FOR (int v = 0; v < vectors; v++) results[v] = splat(maximum ? -INFINITY : 0);
    for (int64_t z = 0; z < p->planes; z++) {
        for (int64_t y = 0; y < p->rows; y++) {
            for (int64_t x = 0; x < p->columns; x++) {
                const float *in = p->corner + z * plane + y * row + x * column + channel;
                UNROLLED_FOR (int v = 0; v < vectors; v++) {
                    vec value = load_some(in + v * LANES, lanes);
                    results[v] = maximum ? choose(value > results[v], value, results[v]) : results[v] + value;
                }
            }
        }
    }
    UNROLLED_FOR (int v = 0; v < vectors; v++)
        store_some(p->out + channel + v * LANES, maximum ? results[v] : results[v] / p->divisor, lanes);
}

INLINE void pool_pixel(const bool maximum, const sampan_pool_args *args, const patch *p) {
    int64_t channel = 0;
    for (; channel + MOST_VECTORS * LANES <= args->channels; channel += MOST_VECTORS * LANES)
        pool_vectors(maximum, MOST_VECTORS, &args->window, p, channel, LANES);
    for (; channel < args->channels; channel += LANES)
        pool_vectors(maximum, 1, &args->window, p, channel, args->channels - channel);
}

/* Padding counts, but not the overhang of a window that rounding up has added. */
INLINE int64_t padded_taps(const sampan_axis *axis, int64_t out) {
    return steps_inside(out * axis->stride, axis->dilation, axis->kernel, axis->pad + axis->in + axis->pad_after).end;
}

RANGE(pool_segments, sampan_pool_args) {
    const sampan_window *window = &job->window;
    const sampan_axis *width = &window->width;
    const int64_t segments = ceil_div(width->out, SEGMENT);
    for (int64_t index = begin; index < end; index++) {
        const line at = find_line(window, index / segments);
        const span deep = taps_inside(&window->depth, at.z), high = taps_inside(&window->height, at.y);
        const int64_t first = index % segments * SEGMENT;
        for (int64_t x = first; x < min64(first + SEGMENT, width->out); x++) {
            const span wide = taps_inside(width, x);
            patch p = {
                .planes = deep.end - deep.begin, .rows = high.end - high.begin, .columns = wide.end - wide.begin};
            int64_t taps = p.planes * p.rows * p.columns;
            if (taps)
                p.corner = line_input(window, at, deep.begin, high.begin) +
                           (window_start(width, x) + wide.begin * width->dilation) * width->in_stride;
            if (job->pooling == SAMPAN_POOL_AVERAGE_PADDED)
                taps = padded_taps(&window->depth, at.z) * padded_taps(&window->height, at.y) * padded_taps(width, x);
            p.divisor = (float)max64(1, taps);
            p.out = window->out + line_out_offset(window, at) + x * width->out_stride;
            job->pooling == SAMPAN_POOL_MAX ? pool_pixel(true, job, &p) : pool_pixel(false, job, &p);
        }
    }
}

KERNEL(pool) {
    const sampan_window *window = &args->window;
    double taps = (double)window->depth.kernel * (double)window->height.kernel * (double)window->width.kernel;
    double cycles = (double)min64(SEGMENT, window->width.out) * (20 + taps * (double)ceil_div(args->channels, LANES));
    parallel_for(context, line_count(window) * ceil_div(window->width.out, SEGMENT), cycles, pool_segments, args);
}
