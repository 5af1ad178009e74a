/* bfloat16 on both sides. An item is two neighbours of the depth, so a panel looks like one of floats of half the
 * depth. */
#include "bf16.h"

#include "format.h"

static void convert_row(const float *in, void *items, int64_t count) {
    float *out = items;
    for (; count >= 2 * LANES; count -= 2 * LANES, in += 2 * LANES, out += LANES)
        store(out, concatenate_bf16(load(in), load(in + LANES)));
    if (count == 0) return;
    const vec second = count > LANES ? load_part(in + LANES, count - LANES) : splat(0);
    store_part(out, concatenate_bf16(load_some(in, count), second), (count + 1) / 2);
}

static void pack(const float *in, void *panel, int64_t runs, int64_t values) {
    float *out = panel;
    for (int64_t run = 0; run < runs; run++, in += values * PANEL) {
        for (int64_t k = 0; k < values; k += 2, out += PANEL) {
            UNROLLED_FOR (int lane = 0; lane < PANEL; lane += LANES) {
                const vec odd = k + 1 < values ? load(in + (k + 1) * PANEL + lane) : splat(0);
                store(out + lane, interleave_bf16(load(in + k * PANEL + lane), odd));
            }
        }
    }
}

static void unpack(const void *panel, float *out, int64_t runs, int64_t values) {
    const float *in = panel;
    for (int64_t run = 0; run < runs; run++, in += ceil_div(values, 2) * PANEL) {
        for (int64_t k = 0; k < values; k++, out += PANEL) {
            UNROLLED_FOR (int lane = 0; lane < PANEL; lane += LANES) {
                const vec both = load(in + k / 2 * PANEL + lane);
                store(out + lane, k % 2 ? odd_bf16(both) : even_bf16(both));
            }
        }
    }
}

FORMAT(bf16, .item_values = 2, .item_bytes = 4, .panel_item_bytes = 4 * PANEL, .convert_row = convert_row, .pack = pack,
       .unpack = unpack);

/* Converts a whole left side, once for all the products and taps that read it. */
typedef struct {
    const float *in;
    float *out;
    int64_t rows, length;
} sampan_to_bf16_args;

RANGE(convert_rows, sampan_to_bf16_args) {
    const int64_t together = job->length % 2 ? 1 : end - begin; /* even rows need no padding between them */
    for (int64_t row = begin; row < end; row += together)
        convert_row(job->in + row * job->length, job->out + row * ceil_div(job->length, 2), together * job->length);
}

BANDS(to_bf16) { cut_dense_rows(cut, &args->rows, &args->in, args->length, &args->out, ceil_div(args->length, 2)); }

KERNEL(to_bf16, .bands = to_bf16_bands) {
    parallel_for(context, args->rows, 5 + 3.0 * (double)args->length / LANES, convert_rows, args);
}
