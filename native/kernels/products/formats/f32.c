/* Panels of floats, from which the formats that round them are packed too. */
#include "narrow.h"
#include "strided.h"

FORMAT(f32, .item_values = 1, .item_bytes = 4, .panel_item_bytes = 4 * PANEL);

/* [groups, depth..., columns] to panels: [groups, columns / SAMPAN_PANEL, depth, SAMPAN_PANEL]. */
typedef struct {
    const void *in;     /* at any alignment */
    const float *scale; /* null, or a factor for each column of each group */
    void *out;
    int64_t format, groups, group_stride, columns, column_stride;
    int64_t depths[4], depth_strides[4];
    int64_t in_halves, in_coding; /* whether the input has 16 bits and not 32, and which. CUDA packs only floats. */
} sampan_pack_args;

void pack_panels(const float *in, int64_t depth, int64_t depth_stride, int64_t columns, int64_t column_stride,
                 float *out, int64_t panel_stride) {
    for (int64_t column = 0; column < columns; column += PANEL, out += panel_stride) {
        const float *from = in + column * column_stride;
        const int64_t width = min64(PANEL, columns - column);
        if (width == PANEL && column_stride == 1) {
            for (int64_t k = 0; k < depth; k++)
                UNROLLED_FOR (int lane = 0; lane < PANEL; lane += LANES)
                    store(out + k * PANEL + lane, load(from + k * depth_stride + lane));
            continue;
        }
        if (width < PANEL) memset(out, 0, (size_t)depth * PANEL * sizeof(float));
        copy_words(from, depth_stride, column_stride, out, PANEL, depth, width);
    }
}

/* One tap of a panel, from the element `first` on. */
static void pack_tap(const sampan_pack_args *args, int64_t first, int64_t width, float *out) {
    const int64_t depth = args->depths[3], stride = args->depth_strides[3];
    if (!args->in_halves) {
        pack_panels((const float *)args->in + first, depth, stride, width, args->column_stride, out, 0);
        return;
    }
    for (int64_t k = 0; k < depth; k++) {
        uint16_t row[PANEL] = {0};
        const char *in = (const char *)args->in + 2 * (first + k * stride);
        if (width == PANEL && args->column_stride == 1)
            memcpy(row, in, sizeof row);
        else
            for (int64_t column = 0; column < width; column++)
                memcpy(row + column, in + 2 * column * args->column_stride, 2);
        UNROLLED_FOR (int lane = 0; lane < PANEL; lane += LANES)
            store(out + k * PANEL + lane, load_coded_halves(args->in_coding, row + lane));
    }
}

RANGE(pack_range, sampan_pack_args) {
    const int64_t *depths = job->depths, *strides = job->depth_strides;
    const int64_t panels = ceil_div(job->columns, PANEL), taps = depths[0] * depths[1] * depths[2];
    const weight_format *format = format_at(job->format);
    float *room = format->pack ? thread_scratch(context, thread, taps * depths[3] * PANEL * FLOAT_BYTES) : NULL;
    if (format->pack && !room) return;
    for (int64_t index = begin; index < end; index++) {
        const int64_t group = index / panels, column = index % panels * PANEL,
                      width = min64(PANEL, job->columns - column);
        const int64_t first = group * job->group_stride + column * job->column_stride;
        void *panel = (char *)job->out + index * panel_bytes(format, taps * items_of(format, depths[3]));
        float *out = format->pack ? room : panel;
        for (int64_t tap = 0; tap < taps; tap++) {
            int64_t offset = tap / depths[2] / depths[1] * strides[0] + tap / depths[2] % depths[1] * strides[1] +
                             tap % depths[2] * strides[2];
            pack_tap(job, first + offset, width, out + tap * depths[3] * PANEL);
        }
        for (int64_t lane = 0; job->scale && lane < width; lane += LANES) {
            vec scale = load_some(job->scale + group * job->columns + column + lane, width - lane);
            for (int64_t k = 0; k < taps * depths[3]; k++)
                store(out + k * PANEL + lane, load(out + k * PANEL + lane) * scale);
        }
        if (format->pack) format->pack(out, panel, taps, depths[3]);
    }
}

KERNEL(pack) {
    double depth = (double)(args->depths[0] * args->depths[1] * args->depths[2] * args->depths[3]);
    parallel_for(context, args->groups * ceil_div(args->columns, PANEL), depth * PANEL, pack_range, args);
}
