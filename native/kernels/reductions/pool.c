/* Maximum, sum and average over windows. `pool` takes each plane by itself; `pool3d` also spans the depth. A window
 * with a NaN gives NaN. */
#include "window.h"

enum sampan_pooling {
    SAMPAN_POOL_MAX,
    SAMPAN_POOL_SUM,
    SAMPAN_POOL_AVERAGE,
    SAMPAN_POOL_AVERAGE_PADDED,
    SAMPAN_POOL_AVERAGE_WHOLE
};

/* The window's depth is 1, with stride 1 and no padding. */
typedef struct {
    sampan_window window;
    int64_t channels, pooling;
    int64_t adaptive;       /* the windows divide the input evenly among the outputs */
    int64_t *indices;       /* null, or receives where each maximum lies; laid out as the output is */
    int64_t index_steps[5]; /* what an image, a channel, a plane, a row and a column add to an index */
} sampan_pool_args;

/* The same for any window. */
typedef sampan_pool_args sampan_pool3d_args;

enum { MOST_VECTORS = 4, SEGMENT = 256 };

/* The taps of one axis that are inside the input. */
typedef struct {
    int64_t first, count;
} reach;

typedef struct {
    reach deep, high, wide;
    const float *image;
    int64_t out;         /* the pixel's offset */
    int64_t image_index; /* of the image's first element */
    float divisor;
} patch;

INLINE reach reach_of(const sampan_pool_args *args, const sampan_axis *axis, int64_t out) {
    if (args->adaptive) {
        const int64_t first = out * axis->in / axis->out;
        return (reach){first, ceil_div((out + 1) * axis->in, axis->out) - first};
    }
    const span taps = taps_inside(axis, out);
    return (reach){window_start(axis, out) + taps.begin * axis->dilation, taps.end - taps.begin};
}

#define FOR_TAPS(axis, at, taps) \
    for (int64_t at = (taps).first, left_##at = (taps).count; left_##at > 0; left_##at--, at += window->axis.dilation)

INLINE const float *tap_input(const sampan_window *window, const patch *p, int64_t z, int64_t y, int64_t x) {
    return p->image + z * window->depth.in_stride + y * window->height.in_stride + x * window->width.in_stride;
}

INLINE void pool_vectors(const bool maximum, const int vectors, const sampan_window *window, const patch *p,
                         int64_t channel, int64_t lanes) {
    vec results[MOST_VECTORS];
    ivec nans[MOST_VECTORS] = {{0}}; /* a true lane has the bits of a NaN */
    UNROLLED_FOR (int v = 0; v < vectors; v++) results[v] = splat(maximum ? -INFINITY : 0);
    FOR_TAPS (depth, z, p->deep) {
        FOR_TAPS (height, y, p->high) {
            FOR_TAPS (width, x, p->wide) {
                const float *in = tap_input(window, p, z, y, x) + channel;
                UNROLLED_FOR (int v = 0; v < vectors; v++) {
                    vec value = load_some(in + v * LANES, lanes);
                    results[v] = maximum ? vmax(value, results[v]) : results[v] + value;
                    nans[v] |= value != value;
                }
            }
        }
    }
    UNROLLED_FOR (int v = 0; v < vectors; v++)
        store_some(window->out + p->out + channel + v * LANES,
                   maximum ? (vec)((ivec)results[v] | nans[v]) : results[v] / p->divisor, lanes);
}

INLINE void pool_pixel(const bool maximum, const sampan_pool_args *args, const patch *p) {
    int64_t channel = 0;
    for (; channel + MOST_VECTORS * LANES <= args->channels; channel += MOST_VECTORS * LANES)
        pool_vectors(maximum, MOST_VECTORS, &args->window, p, channel, LANES);
    for (; channel < args->channels; channel += LANES)
        pool_vectors(maximum, 1, &args->window, p, channel, args->channels - channel);
}

/* Of equal maxima the first counts, and so does the first NaN. A window that holds only padding gives the index -1. */
static void locate_maxima(const sampan_pool_args *args, const patch *p) {
    const sampan_window *window = &args->window;
    const int64_t *steps = args->index_steps;
    const bool empty = p->deep.count * p->high.count * p->wide.count == 0;
    for (int64_t channel = 0; channel < args->channels; channel += LANES) {
        const int64_t lanes = min64(LANES, args->channels - channel);
        vec best = splat(-INFINITY);
        ivec found =
            (ivec){0} + (int32_t)(p->deep.first * steps[2] + p->high.first * steps[3] + p->wide.first * steps[4]);
        FOR_TAPS (depth, z, p->deep) {
            FOR_TAPS (height, y, p->high) {
                FOR_TAPS (width, x, p->wide) {
                    const vec value = load_some(tap_input(window, p, z, y, x) + channel, lanes);
                    const ivec better = ~(value <= best) & (best == best);
                    best = choose(better, value, best);
                    found = (better & (int32_t)(z * steps[2] + y * steps[3] + x * steps[4])) | (~better & found);
                }
            }
        }
        store_some(window->out + p->out + channel, best, lanes);
        for (int lane = 0; lane < lanes; lane++)
            args->indices[p->out + channel + lane] =
                empty ? -1 : p->image_index + (channel + lane) * steps[1] + found[lane];
    }
}

INLINE int64_t counted_taps(int64_t pooling, const sampan_axis *axis, int64_t out, reach inside) {
    if (pooling == SAMPAN_POOL_AVERAGE) return inside.count;
    if (pooling != SAMPAN_POOL_AVERAGE_PADDED) return pooling == SAMPAN_POOL_AVERAGE_WHOLE ? axis->kernel : 1;
    return steps_inside(out * axis->stride, axis->dilation, axis->kernel, axis->pad + axis->in + axis->pad_after).end;
}

INLINE double pixel_cycles(const sampan_pool_args *args) {
    const sampan_window *window = &args->window;
    const double taps = (double)window->depth.kernel * (double)window->height.kernel * (double)window->width.kernel;
    return 20 + taps * (double)ceil_div(args->channels, LANES);
}

INLINE void pool_segments(const bool planar, sampan_context *context, const sampan_pool_args *args, int64_t begin,
                          int64_t end) {
    const sampan_window *window = &args->window;
    const double cycles = pixel_cycles(args);
    const bool watched = cycles * SEGMENT > WATCHED_CYCLES;
    const sampan_axis *width = &window->width;
    const int64_t segments = ceil_div(width->out, SEGMENT), pooling = args->pooling;
    for (int64_t index = begin; index < end; index++) {
        const line at = find_line(window, index / segments);
        const reach deep = planar ? (reach){at.z - window->depth.pad, 1} : reach_of(args, &window->depth, at.z);
        const reach high = reach_of(args, &window->height, at.y);
        const float lines = (float)counted_taps(pooling, &window->depth, at.z, deep) *
                            (float)counted_taps(pooling, &window->height, at.y, high);
        const int64_t first = index % segments * SEGMENT;
        for (int64_t x = first; x < min64(first + SEGMENT, width->out); x++) {
            if (watched && must_stop(context, cycles)) return;
            patch p = {.deep = deep,
                       .high = high,
                       .wide = reach_of(args, width, x),
                       .image = window->in + at.image * window->in_batch_stride,
                       .out = line_out_offset(window, at) + x * width->out_stride,
                       .image_index = at.image * args->index_steps[0]};
            if (args->indices) {
                const patch copy = p; /* only this escapes, so `p` stays in registers with its known depth */
                locate_maxima(args, &copy);
            } else if (pooling == SAMPAN_POOL_MAX) {
                pool_pixel(true, args, &p);
            } else {
                const float taps = lines * (float)counted_taps(pooling, width, x, p.wide);
                p.divisor = taps > 0 ? taps : 1;
                pool_pixel(false, args, &p);
            }
        }
    }
}

RANGE(pool_planes, sampan_pool_args) { pool_segments(true, context, job, begin, end); }
RANGE(pool_volumes, sampan_pool_args) { pool_segments(false, context, job, begin, end); }

static void share_segments(sampan_context *context, const sampan_pool_args *args, range_function function) {
    const sampan_window *window = &args->window;
    const double cycles = (double)min64(SEGMENT, window->width.out) * pixel_cycles(args);
    parallel_for(context, line_count(window) * ceil_div(window->width.out, SEGMENT), cycles, function, args);
}

BANDS(pool) {
    if (!args->adaptive && !args->indices) cut_window(cut, &args->window, args->channels, args->channels);
}

KERNEL(pool, .bands = pool_bands) { share_segments(context, args, pool_planes); }
KERNEL(pool3d) { share_segments(context, args, pool_volumes); }
