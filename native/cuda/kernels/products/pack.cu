/* Panels of weights that a run computes, and rows of bfloat16. Both lie as they do on the CPU. */
#include "elementwise/functions.cuh"
#include "kernel.cuh"

DEVICE uint32_t two_bf16(float even, float odd) {
    return __bfloat16_as_ushort(__float2bfloat16_rn(even)) | (uint32_t)__bfloat16_as_ushort(__float2bfloat16_rn(odd))
                                                                 << 16;
}

/* The nest gives the input's offset, the group, the column, and the position along the last depth axis. */
static __global__ void pack_words(SHARED_ARGUMENT sampan_pack_args args, SHARED_ARGUMENT Nest<4> nest, int64_t count) {
    const bool bf16 = args.format == SAMPAN_FORMAT_BF16;
    for (int64_t index : threads_along_x(count)) {
        int64_t found[4];
        nest.locate(index, found);
        const auto [offset, group, column, depth] = found;
        float weights[2] = {};
        for (int i = 0; i <= bf16 && column < args.columns && depth + i < args.depths[3]; i++) {
            weights[i] = ((const float *)args.in)[offset + i * args.depth_strides[3]];
            if (args.scale) weights[i] *= args.scale[group * args.columns + column];
        }
        ((uint32_t *)args.out)[index] = bf16 ? two_bf16(weights[0], weights[1]) : __float_as_uint(weights[0]);
    }
}

KERNEL(pack) {
    const int64_t step = args.format == SAMPAN_FORMAT_BF16 ? 2 : 1;
    Nest<4> nest;
    nest.wrap(SAMPAN_PANEL, {args.column_stride, 0, 1, 0});
    nest.wrap(ceil_div(args.depths[3], step), {step * args.depth_strides[3], 0, 0, step});
    for (int axis = 2; axis >= 0; axis--) nest.wrap(args.depths[axis], {args.depth_strides[axis], 0, 0, 0});
    nest.wrap(ceil_div(args.columns, SAMPAN_PANEL), {SAMPAN_PANEL * args.column_stride, 0, SAMPAN_PANEL, 0});
    nest.wrap(args.groups, {args.group_stride, 1, 0, 0});
    launch(context, pack_words, {nest.count()}, BLOCK, args, nest, nest.count());
}

static __global__ void convert_words(SHARED_ARGUMENT sampan_to_bf16_args args, Divisor words) {
    for (int64_t index : threads_along_x(args.rows * words.value)) {
        int64_t row = index;
        const int64_t even = 2 * words.split(row);
        const float *in = args.in + row * args.length + even;
        ((uint32_t *)args.out)[index] = two_bf16(in[0], even + 1 < args.length ? in[1] : 0);
    }
}

KERNEL(to_bf16) {
    const int64_t words = ceil_div(args.length, 2);
    launch(context, convert_words, {args.rows * words}, BLOCK, args, Divisor(words));
}
