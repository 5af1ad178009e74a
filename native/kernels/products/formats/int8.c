#include <stdlib.h>

#include "int8.h"

FORMAT(int8, .item_values = 1, .item_bytes = 1, .whole_panel_bytes = int8_panel_bytes);

/* Bytes of [groups, depth..., columns] to the panels. */
typedef struct {
    const uint8_t *in;
    void *out;
    int64_t dtype, groups, group_stride, columns, column_stride;
    int64_t depths[4], depth_strides[4];
} sampan_int8_pack_args;

static int saturation_class(const block_of_eight weights) {
    int most_of_two = 0, most_of_four = 0;
    const int8_t *first = weights[0][0], *second = weights[1][0];
    for (int i = 0; i < QUAD_BYTES; i += 2) {
        /* The larger of the positive and the negative total is (sum of sizes + size of sum) / 2. */
        const int a = first[i], b = first[i + 1], c = second[i], d = second[i + 1];
        const int sizes_ab = abs(a) + abs(b), sizes_cd = abs(c) + abs(d);
        const int ab = sizes_ab + abs(a + b), cd = sizes_cd + abs(c + d),
                  all = sizes_ab + sizes_cd + abs(a + b + c + d);
        most_of_two = ab > most_of_two ? ab : most_of_two;
        most_of_two = cd > most_of_two ? cd : most_of_two;
        most_of_four = all > most_of_four ? all : most_of_four;
    }
    if (most_of_four <= 2 * 128) return SHARE_FOUR;
    if (most_of_two <= 2 * 128) return SHARE_TWO;
    return most_of_four <= 2 * 256 ? SHARE_FOUR_IF_NARROW : SHARE_NONE;
}

void classify_blocks(int8_panel *panel, int64_t blocks, uint8_t *classes) {
    saturation_classes *order = (saturation_classes *)panel->blocks[blocks];
    for (int64_t i = 0; i < blocks; i++) classes[i] = (uint8_t)saturation_class(panel->blocks[i]);
    uint32_t count = 0;
    for (int wanted = 0; wanted < SATURATION_CLASSES; wanted++) {
        for (int64_t i = 0; i < blocks; i++)
            if (classes[i] == wanted) order->blocks[count++] = (uint32_t)i;
        if (wanted < SATURATION_CLASSES - 1) order->ends[wanted] = count;
    }
}

INLINE uvec load_columns(const uint8_t *in, int64_t stride, int64_t lanes) {
    if (stride == 1) return load_some_bytes(in, lanes);
    uvec x = {0};
    for (int lane = 0; lane < LANES && lane < lanes; lane++) x[lane] = in[lane * stride];
    return x;
}

/* Fills one vector of columns of a zeroed panel. */
static void pack_columns(const sampan_int8_pack_args *args, const uint8_t *in, int64_t lanes, int8_panel *panel,
                         int64_t column) {
    const int64_t *sizes = args->depths, *strides = args->depth_strides;
    const uint32_t to_unsigned = args->dtype == SAMPAN_INT8 ? 0x80 : 0;
    uvec sums = {0};
    int64_t k = 0;
    for (int64_t z = 0; z < sizes[0]; z++)
        for (int64_t y = 0; y < sizes[1]; y++)
            for (int64_t x = 0; x < sizes[2]; x++)
                for (int64_t c = 0; c < sizes[3]; c++, k++) {
                    const uint8_t *from = in + z * strides[0] + y * strides[1] + x * strides[2] + c * strides[3];
                    uvec weights = (load_columns(from, args->column_stride, lanes) ^ to_unsigned) - 128;
                    weights &= (uvec)first_lanes(lanes);
                    int8_t *quads = panel->blocks[k >> 3][k >> 2 & 1][column];
                    store_words(quads, load_words(quads) | (weights & 0xff) << 8 * (k & 3));
                    sums += weights;
                }
    store_words(panel->column_sums + column, sums);
}

static int64_t depth_of(const sampan_int8_pack_args *args) {
    return args->depths[0] * args->depths[1] * args->depths[2] * args->depths[3];
}

RANGE(pack_range, sampan_int8_pack_args) {
    const int64_t depth = depth_of(job), bytes = int8_panel_bytes(depth), panels = ceil_div(job->columns, PANEL);
    uint8_t *classes = thread_scratch(context, thread, ceil_div(depth, 8));
    for (int64_t index = begin; classes && index < end; index++) {
        int8_panel *panel = memset((char *)job->out + index * bytes, 0, (size_t)bytes);
        const int64_t first = index % panels * PANEL, count = min64(PANEL, job->columns - first);
        const uint8_t *in = job->in + index / panels * job->group_stride + first * job->column_stride;
        for (int64_t column = 0; column < count; column += LANES)
            pack_columns(job, in + column * job->column_stride, count - column, panel, column);
        classify_blocks(panel, ceil_div(depth, 8), classes);
    }
}

KERNEL(int8_pack) {
    parallel_for(context, args->groups * ceil_div(args->columns, PANEL), 20 * (double)depth_of(args), pack_range, args);
}
