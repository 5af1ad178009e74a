/* Embedding tables that are stored small. Only the rows that a run picks become floats. */
#include "formats/narrow.h"

/* [length, width] to [count, width]. A negative index counts from the end if `wraps`. */
typedef struct {
    const void *indices;
    float *out;
    int64_t length, width, count, index_bytes, wraps;
    int64_t forgives; /* an index out of range gives zeros, and no error */
} sampan_picking;

/* The row that an index names. If there is none, it is -1, and the result has been seen to. */
static int64_t picked_row(sampan_context *context, const sampan_picking *pick, int64_t at) {
    const int64_t given =
        pick->index_bytes == 8 ? ((const int64_t *)pick->indices)[at] : ((const int32_t *)pick->indices)[at];
    const int64_t row = given < 0 && pick->wraps ? given + pick->length : given;
    if (row >= 0 && row < pick->length) return row;
    memset(pick->out + at * pick->width, 0, (size_t)pick->width * sizeof(float));
    if (!pick->forgives) fail_on_index(context, given, pick->length);
    return -1;
}

/* A table that lies row by row. It has `scales` and may have `zeros` if it is in blocks: as in a file of ONNX Runtime,
 * those of each row follow each other, and the zero points are packed like the codes. */
typedef struct {
    sampan_picking pick;
    const void *table, *scales, *zeros; /* at any alignment */
    int64_t coding, bits, block, scale_bytes;
    int64_t inner; /* so many rows of `width / inner` values make one that is picked */
} sampan_gather_rows_args;

static void widen_halves(int64_t coding, const char *in, float *out, int64_t count) {
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) store(out + i, load_coded_halves(coding, in + 2 * i));
    if (i == count) return;
    uint16_t last[LANES] = {0};
    store_part(out + i, load_coded_halves(coding, memcpy(last, in + 2 * i, 2 * (size_t)(count - i))), count - i);
}

INLINE int code_at(const int bits, const uint8_t *codes, int64_t index) {
    return codes[index / (8 / bits)] >> index % (8 / bits) * bits & ((1 << bits) - 1);
}

INLINE float scale_at(const sampan_gather_rows_args *args, int64_t index) {
    float wide;
    uint16_t half;
    const char *from = (const char *)args->scales + index * args->scale_bytes;
    if (args->scale_bytes == 2) return memcpy(&half, from, 2), from_half(half);
    return memcpy(&wide, from, 4), wide;
}

INLINE void widen_codes(const int bits, const sampan_gather_rows_args *args, int64_t row, int64_t width,
                        float *restrict out) {
    const int shared = 8 / bits;
    const int64_t blocks = ceil_div(width, args->block), bytes = ceil_div(width, shared);
    const uint8_t *restrict codes = (const uint8_t *)args->table + row * bytes;
    for (int64_t block = 0; block < blocks; block++) {
        const float scale = scale_at(args, row * blocks + block);
        const uint8_t *zeros = args->zeros;
        const int zero = zeros ? code_at(bits, zeros + row * ceil_div(blocks, shared), block) : 1 << (bits - 1);
        const int64_t end = min64((block + 1) * args->block, width);
        for (int64_t byte = block * args->block / shared; byte < end / shared; byte++)
            UNROLLED_FOR (int i = 0; i < shared; i++)
                out[byte * shared + i] = (float)(code_at(bits, codes + byte, i) - zero) * scale;
        for (int64_t i = end / shared * shared; i < end; i++) out[i] = (float)(code_at(bits, codes, i) - zero) * scale;
    }
}

RANGE(gather_rows_range, sampan_gather_rows_args) {
    const int64_t width = job->pick.width / job->inner;
    for (int64_t at = begin; at < end; at++) {
        const int64_t picked = picked_row(context, &job->pick, at);
        for (int64_t part = 0; picked >= 0 && part < job->inner; part++) {
            const int64_t row = picked * job->inner + part;
            float *out = job->pick.out + at * job->pick.width + part * width;
            if (job->scales && job->bits == 8)
                widen_codes(8, job, row, width, out);
            else if (job->scales && job->bits == 4)
                widen_codes(4, job, row, width, out);
            else if (job->scales)
                widen_codes(2, job, row, width, out);
            else
                widen_halves(job->coding, (const char *)job->table + 2 * row * width, out, width);
        }
    }
}

KERNEL(gather_rows) {
    parallel_for(context, args->pick.count, 8 + (double)args->pick.width / 4, gather_rows_range, args);
}

/* A table whose rows are the columns of a product's panels. */
typedef struct {
    sampan_picking pick;
    sampan_any_panels from;
} sampan_gather_columns_args;

RANGE(gather_columns_range, sampan_gather_columns_args) {
    const int64_t depth = job->pick.width;
    float *room = thread_scratch(context, thread, depth * PANEL * FLOAT_BYTES);
    const float *panel = room;
    for (int64_t at = begin, widened = -1; room && at < end; at++) {
        const int64_t column = picked_row(context, &job->pick, at);
        if (column < 0) continue;
        if (column / PANEL != widened) panel = any_panel_floats(&job->from, 1, depth, column, room);
        widened = column / PANEL;
        for (int64_t k = 0; k < depth; k++) job->pick.out[at * depth + k] = panel[k * PANEL + column % PANEL];
    }
}

KERNEL(gather_columns) {
    parallel_for(context, args->pick.count, 8 + 4 * (double)args->pick.width, gather_columns_range, args);
}
