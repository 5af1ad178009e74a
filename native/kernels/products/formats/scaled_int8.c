#include "products/quantizing/scaled_int8.h"

#include "elementwise/quantize.h"
#include "narrowing.h"
#include "rounding.h"

/* Rounds a vector of columns to the steps of their largest weights. If one is not finite, the scale is NaN. */
static void pack_columns(const float *in, int64_t taps, int64_t channels, int8_panel *panel, int64_t column,
                         float *scales) {
    uvec largest = {0}, sums = {0};
    for (int64_t k = 0; k < taps * channels; k++) largest = signed_max((uvec)vabs(load(in + k * PANEL)), largest);
    const vec step = vmax(splat(0x1p-126f), (vec)largest / 127), factor = 1 / step;
    vec error = splat(0);
    for (int64_t channel = 0; channel < channels; channel++) {
        const vec own_part = error * (share_of_error(SHARED_BY_ALL, channels - channel) / (float)taps);
        vec tap_error = splat(0);
        for (int64_t tap = 0, k = channel; tap < taps; tap++, k += channels) {
            const vec exact = load(in + k * PANEL) * factor;
            const float share = share_of_error(SHARED_BY_TAPS, taps - tap);
            const vec wanted = choose(exact == 0, exact, exact + own_part + tap_error * share);
            const vec rounded = vclamp(wanted, -127, 127) + ROUNDER;
            const uvec weights = (uvec)rounded - (uvec)splat(ROUNDER);
            int8_t *quads = panel->blocks[k >> 3][k >> 2 & 1][column];
            store_words(quads, load_words(quads) | (weights & 0xff) << 8 * (k & 3));
            sums += weights, tap_error += exact - (rounded - ROUNDER);
        }
        error += tap_error;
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
        pack_columns(in + column, runs, values, panel, column, scales + column);
    uint8_t classes[MOST_DEPTH / 8];
    classify_blocks(panel, ceil_div(depth, 8), classes);
}

static void unpack(const void *in, float *out, int64_t runs, int64_t values) {
    const int8_panel *panel = in;
    const float *scales = (const float *)((const char *)in + int8_panel_bytes(runs * values));
    for (int64_t k = 0, depth = runs * values; k < depth; k += 4)
        UNROLLED_FOR (int column = 0; column < PANEL; column += LANES) {
            const uvec quads = load_words(panel->blocks[k >> 3][k >> 2 & 1][column]);
            const vec scale = load(scales + column);
            UNROLLED_FOR (int i = 0; i < 4; i++)
                if (k + i < depth)
                    store(out + (k + i) * PANEL + column,
                          as_floats((uvec)((ivec)(quads << 8 * (3 - i)) >> 24)) * scale);
        }
}

FORMAT(scaled_int8, .item_values = 1, .item_bytes = FLOAT_BYTES, .whole_panel_bytes = scaled_panel_bytes, .pack = pack,
       .unpack = unpack, .run = run_scaled_product);
/* The same panels, under a left side that stays in floats. */
FORMAT(int8_weights, .item_values = 1, .item_bytes = FLOAT_BYTES, .whole_panel_bytes = scaled_panel_bytes, .pack = pack,
       .unpack = unpack);
