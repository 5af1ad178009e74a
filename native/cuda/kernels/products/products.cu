/* Products and convolutions on cuBLAS, which cannot read panels. So `panels` here is the same weights with the two
 * inner axes swapped: [groups, columns rounded up to whole panels, depth]. */
#include "blas.cuh"
#include "kernel.cuh"
#include "window.cuh"

/* Where the rows of a result go: those of `rows` from `first` on. */
struct Destination {
    float *out;
    Nest<1> rows;
    int64_t first;
};

/* Null `sums` are zeros. They may be the output itself. */
template <int WIDTH>
__global__ void finish_sums(const float *sums, int64_t sum_stride, int64_t rows, Divisor runs,
                            SHARED_ARGUMENT Destination to, SHARED_ARGUMENT Epilogue epilogue) {
    for (int64_t index : threads_along_x(rows * runs.value)) {
        int64_t row = index, offset[1];
        const int64_t column = runs.split(row) * WIDTH;
        to.rows.locate(to.first + row, offset);
        const Floats<WIDTH> given = sums ? load<WIDTH>(sums + row * sum_stride + column) : Floats<WIDTH>{};
        store(to.out + offset[0] + column, epilogue(given, column, offset[0] + column));
    }
}

/* The products of a batch are groups, whose columns lie side by side. */
static void multiply_and_finish(Context &context, const Product &product, const Destination &to,
                                const Epilogue &epilogue) {
    const int64_t columns = product.batch * product.columns;
    const bool even = to.rows.rank == 1;
    const int64_t stride = even && to.rows.count() > 1 ? to.rows.strides[0][0] : columns;
    float *sums = nullptr;
    if (product.depth > 0) {
        sums = even ? to.out + to.first * stride : context.scratch(RESULT_SLOT, product.rows * columns);
        const bool plain =
            !epilogue.bias && !epilogue.residual && epilogue.function == SAMPAN_IDENTITY && !epilogue.rescales();
        Epilogue own = epilogue;
        if (own.residual) own.residual += to.first * stride;
        if (even && !plain && product.batch == 1 && multiply_fused(context, product, sums, stride, own)) return;
        multiply(context, product, sums, product.columns, stride);
        if (even && plain) return;
    }
    bool wide = allow_wide({to.out, epilogue.bias, epilogue.residual}, {columns});
    for (int64_t axis = 0; axis < to.rows.rank; axis++) wide &= to.rows.strides[axis][0] % WIDE == 0;
    const int64_t runs = wide ? columns / WIDE : columns;
    launch(context, wide ? finish_sums<WIDE> : finish_sums<1>, {product.rows * runs}, BLOCK, sums, stride, product.rows,
           Divisor(runs), to, epilogue);
}

KERNEL(linear) {
    Destination to = {args.out, {}, 0};
    to.rows.wrap(args.rows, {args.out_stride});
    const Side left = {args.in, 0, args.in_stride, 1}, right = {(const float *)args.panels, 0, args.depth, 1};
    multiply_and_finish(context,
                        {left, right, 1, args.rows, args.depth, args.columns, args.format == SAMPAN_FORMAT_BF16}, to,
                        Epilogue(args.epilogue));
}

/* A patch is all that one output pixel reads: [groups, taps, channels]. */
struct Patches {
    Window window;
    Divisor runs, taps_across, taps_down, taps_deep; /* `runs` of the channels of one group */
    int64_t length;                                  /* in runs */
};

template <int WIDTH>
__global__ void gather_patches(SHARED_ARGUMENT Patches job, int64_t first, int64_t count, float *patches) {
    const Window &window = job.window;
    ROLLED_FOR (int64_t row : threads_along_y(count)) {
        const Pixel corner = window.corner(window.pixel(first + row));
        ROLLED_FOR (int64_t index : threads_along_x(job.length)) {
            int64_t group = index;
            const int64_t run = job.runs.split(group);
            Pixel at = corner;
            at.x += job.taps_across.split(group) * window.width.dilation;
            at.y += job.taps_down.split(group) * window.height.dilation;
            at.z += job.taps_deep.split(group) * window.depth.dilation;
            const int64_t channel = (group * job.runs.value + run) * WIDTH;
            store(patches + (row * job.length + index) * WIDTH,
                  window.is_inside(at) ? load<WIDTH>(window.input(at) + channel) : Floats<WIDTH>{});
        }
    }
}

KERNEL(conv) {
    constexpr int RUNS_OF_A_THREAD = 4; /* they share the work of finding the pixel */
    const Window window(args.window);
    const int64_t depth = window.depth.kernel * window.height.kernel * window.width.kernel * args.in_channels;
    const int64_t pixels = window.pixels(), patch = args.groups * depth;
    const int width = window.reads_wide(args.in_channels) ? WIDE : 1;
    const Patches job = {window,
                         Divisor(args.in_channels / width),
                         Divisor(window.width.kernel),
                         Divisor(window.height.kernel),
                         Divisor(window.depth.kernel),
                         patch / width};
    Destination to = {window.out, {}, 0};
    for (const sampan_axis &axis : {window.width, window.height, window.depth})
        to.rows.wrap(axis.out, {axis.out_stride});
    to.rows.wrap(window.batch, {window.out_batch_stride});

    /* Large products fill the device best, so the patches are cut only to bound their memory. */
    const int64_t most_rows = max64(WARP, 8 * context.l2_bytes / (max64(patch, 1) * (int64_t)sizeof(float)));
    const int64_t part_rows = min64(pixels, round_up(ceil_div(pixels, ceil_div(pixels, most_rows)), WARP));
    float *patches = context.scratch(LEFT_SLOT, part_rows * patch);
    const Side left = {patches, depth, patch, 1};
    const Side right = {(const float *)args.panels, round_up(args.out_channels, SAMPAN_PANEL) * depth, depth, 1};
    for (; to.first < pixels; to.first += part_rows) {
        const int64_t rows = min64(part_rows, pixels - to.first);
        launch(context, width == WIDE ? gather_patches<WIDE> : gather_patches<1>,
               {ceil_div(job.length, RUNS_OF_A_THREAD), rows}, dim3(WARP, BLOCK / WARP), job, to.first, rows, patches);
        multiply_and_finish(
            context, {left, right, args.groups, rows, depth, args.out_channels, args.format == SAMPAN_FORMAT_BF16}, to,
            Epilogue(args.epilogue));
    }
}

static __global__ void clear_matrices(SHARED_ARGUMENT sampan_matmul_args args) {
    const int64_t *strides = args.out.strides;
    for (int64_t matrix : threads_along_z(args.batch[0] * args.batch[1])) {
        float *out = args.out.data + matrix / args.batch[1] * strides[0] + matrix % args.batch[1] * strides[1];
        for (int64_t row : threads_along_y(args.rows))
            for (int64_t column : threads_along_x(args.columns)) out[row * strides[2] + column] = 0;
    }
}

/* cuBLAS takes one batch axis. Where the two do not merge, it gets the longer one. */
KERNEL(matmul) {
    if (args.depth == 0)
        return launch(context, clear_matrices, {args.columns, args.rows, args.batch[0] * args.batch[1]},
                      dim3(WARP, BLOCK / WARP), args);
    Nest<3> batch;
    for (int axis : {1, 0})
        batch.wrap(args.batch[axis], {args.a.strides[axis], args.b.strides[axis], args.out.strides[axis]});
    const int taken = batch.sizes[1].value > batch.sizes[0].value;
    const int64_t *within = batch.strides[taken], *between = batch.strides[1 - taken];
    for (int64_t i = 0; i < batch.sizes[1 - taken].value; i++) {
        const Side left = {args.a.data + i * between[0], within[0], args.a.strides[2], 1};
        const Side right = {args.b.data + i * between[1], within[1], args.b.strides[3], args.b.strides[2]};
        multiply(context, {left, right, batch.sizes[taken].value, args.rows, args.depth, args.columns, false},
                 args.out.data + i * between[2], within[2], args.out.strides[2]);
    }
}
