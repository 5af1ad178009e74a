#include "products/quantizing/scaled_int8.h"

#include "elementwise/quantize.h"
#include "narrowing.h"

/* Rounds a vector of columns to the steps of their largest weights. If one is not finite, the scale is NaN. */
static void pack_columns(const float *in, int64_t depth, int8_panel *panel, int64_t column, float *scales) {
    uvec largest = {0};
    for (int64_t k = 0; k < depth; k++) largest = signed_max((uvec)vabs(load(in + k * PANEL)), largest);
    const vec step = vmax(splat(0x1p-126f), (vec)largest / 127), factor = 1 / step;
    uvec sums = {0};
    for (int64_t k = 0; k < depth; k += 4) {
        uvec quads = {0};
        UNROLLED_FOR (int i = 0; i < 4; i++) {
            if (k + i == depth) break;
            const uvec weights = (uvec)(load(in + (k + i) * PANEL) * factor + ROUNDER) - (uvec)splat(ROUNDER);
            quads |= (weights & 0xff) << 8 * i, sums += weights;
        }
        store_words(panel->blocks[k >> 3][k >> 2 & 1][column], quads);
    }
    store_words(panel->column_sums + column, sums);
    store(scales, step + nan_unless_finite(step));
}

enum { MOST_DEPTH = 1 << 16 }; /* a deeper sum could overflow, and Python keeps to that */

static void pack(const float *in, void *out, int64_t runs, int64_t values) {
    const int64_t depth = runs * values;
    int8_panel *panel = memset(out, 0, (size_t)int8_panel_bytes(depth));
    float *scales = (float *)((char *)out + int8_panel_bytes(depth));
    for (int64_t column = 0; column < PANEL; column += LANES)
        pack_columns(in + column, depth, panel, column, scales + column);
    uint8_t classes[MOST_DEPTH / 8];
    classify_blocks(panel, ceil_div(depth, 8), classes);
}

FORMAT(scaled_int8, .item_values = 1, .item_bytes = FLOAT_BYTES, .whole_panel_bytes = scaled_panel_bytes, .pack = pack,
       .run = run_scaled_product);
