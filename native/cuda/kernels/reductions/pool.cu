/* Pooling. A window in three dimensions folds the planes under it, each as a window in two does. */
#include "kernel.cuh"
#include "window.cuh"

/* The taps of one axis that are inside the input, and how many an average counts. */
struct Reach {
    int64_t first, count, counted;
};

DEVICE int64_t taps_before(const sampan_axis &axis, int64_t distance) {
    if (distance <= 0) return 0;
    return min64(axis.kernel, axis.dilation == 1 ? distance : ceil_div(distance, axis.dilation));
}

DEVICE Reach reach_of(const sampan_pool_args &args, const sampan_axis &axis, int64_t out) {
    const int64_t start = out * axis.stride - axis.pad, skipped = taps_before(axis, -start);
    Reach reach = {start + skipped * axis.dilation, max64(0, taps_before(axis, axis.in - start) - skipped), 1};
    if (args.adaptive) {
        reach.first = out * axis.in / axis.out;
        reach.count = ceil_div((out + 1) * axis.in, axis.out) - reach.first;
    }
    if (args.pooling == SAMPAN_POOL_AVERAGE) reach.counted = reach.count;
    if (args.pooling == SAMPAN_POOL_AVERAGE_WHOLE) reach.counted = axis.kernel;
    if (args.pooling == SAMPAN_POOL_AVERAGE_PADDED) reach.counted = taps_before(axis, axis.in + axis.pad_after - start);
    return reach;
}

template <int WIDTH, bool LOCATES> struct Pooled {
    Floats<WIDTH> values;
    int64_t found[WIDTH]; /* of equal maxima the first counts, and a NaN beats every number */

    DEVICE void add_plane(const sampan_pool_args &args, const Window &window, Pixel at, Reach high, Reach wide,
                          int64_t channel) {
        const int64_t *steps = args.index_steps;
        for (int64_t y = 0; y < high.count; y++) {
            at.y = high.first + y * window.height.dilation;
            ROLLED_FOR (int64_t x = 0; x < wide.count; x++) {
                at.x = wide.first + x * window.width.dilation;
                const Floats<WIDTH> in = load<WIDTH>(window.input(at) + channel);
                UNROLLED_FOR (int i = 0; i < WIDTH; i++) {
                    const bool better = !(in.at[i] <= values.at[i]) && values.at[i] == values.at[i];
                    if (LOCATES && (found[i] < 0 || better))
                        found[i] = at.image * steps[0] + (channel + i) * steps[1] + at.z * steps[2] + at.y * steps[3] +
                                   at.x * steps[4];
                    if (args.pooling != SAMPAN_POOL_MAX)
                        values.at[i] += in.at[i];
                    else if (better)
                        values.at[i] = in.at[i];
                }
            }
        }
    }
};

template <int WIDTH, bool LOCATES>
__global__ void pool_windows(SHARED_ARGUMENT sampan_pool_args args, SHARED_ARGUMENT Window window, Divisor runs) {
    for (int64_t index : threads_along_x(window.pixels() * runs.value)) {
        const int64_t channel = runs.split(index) * WIDTH;
        const Pixel pixel = window.pixel(index);
        const Reach deep = reach_of(args, window.depth, pixel.z), high = reach_of(args, window.height, pixel.y),
                    wide = reach_of(args, window.width, pixel.x);
        Pooled<WIDTH, LOCATES> pooled;
        UNROLLED_FOR (int i = 0; i < WIDTH; i++)
            pooled.values.at[i] = args.pooling == SAMPAN_POOL_MAX ? -INFINITY : 0, pooled.found[i] = -1;
        for (int64_t z = 0; z < deep.count; z++)
            pooled.add_plane(args, window, {pixel.image, deep.first + z * window.depth.dilation, 0, 0}, high, wide,
                             channel);
        const float taps = (float)deep.counted * (float)high.counted * (float)wide.counted;
        const int64_t offset = window.out_offset(pixel) + channel;
        UNROLLED_FOR (int i = 0; i < WIDTH; i++) {
            if (taps > 1) pooled.values.at[i] /= taps;
            if (LOCATES) args.indices[offset + i] = pooled.found[i];
        }
        store(window.out + offset, pooled.values);
    }
}

KERNEL(pool) {
    const Window window(args.window);
    const bool wide = !args.indices && window.reads_wide(args.channels) && window.writes_wide();
    const int64_t runs = wide ? args.channels / WIDE : args.channels;
    const auto narrow = args.indices ? pool_windows<1, true> : pool_windows<1, false>;
    launch(context, wide ? pool_windows<WIDE, false> : narrow, {window.pixels() * runs}, BLOCK, args, window,
           Divisor(runs));
}

KERNEL(pool3d) { enqueue_pool(context, args); }
