#include "rows.h"

#include "elementwise/quantize.h"
#include "narrowing.h"

enum { STEP = 4 * LANES, CACHED_FLOATS = 4096 };

/* As integers, the bits of the highest float are the largest signed number, and those of the lowest negative float the
 * largest unsigned one. Infinities and NaN lie beyond both, so they need no check of their own. */
INLINE void find_extremes(const bool ragged, float_runs in, int64_t row, uvec *highest, uvec *lowest) {
    uvec high = {0}, low = {0};
    for (int64_t run = 0; run < in.runs; run++) {
        const float *from = in.pointers[run * in.pitch + row];
        int64_t i = 0;
        for (; i + STEP <= in.length; i += STEP) {
            uvec x[4];
            UNROLLED_FOR (int v = 0; v < 4; v++) {
                x[v] = (uvec)load(from + i + v * LANES);
                KEEP_IN_REGISTER(x[v]);
            }
            high = signed_max(high, signed_max(signed_max(x[0], x[1]), signed_max(x[2], x[3])));
            low = unsigned_max(low, unsigned_max(unsigned_max(x[0], x[1]), unsigned_max(x[2], x[3])));
        }
        UNROLLED_FOR (int v = 0; v < 4; v++, i += LANES) {
            if (!ragged || i >= in.length) break;
            const uvec x = (uvec)load_some(from + i, in.length - i);
            high = signed_max(high, x), low = unsigned_max(low, x);
        }
    }
    *highest = high, *lowest = low;
}

INLINE void round_row(const bool ragged, float_runs in, int64_t row, vec factor, vec zero, uint32_t flip, uint8_t *to) {
    for (int64_t run = 0; run < in.runs; run++, to += in.length) {
        const float *from = in.pointers[run * in.pitch + row];
        int64_t i = 0;
        vec x[4];
        for (; i + STEP <= in.length; i += STEP) {
            UNROLLED_FOR (int v = 0; v < 4; v++) x[v] = fmadd(load(from + i + v * LANES), factor, zero);
            store_words(to + i, round_to_bytes(x) ^ flip);
        }
        if (!ragged) continue;
        UNROLLED_FOR (int v = 0; v < 4; v++) {
            const int64_t at = i + v * LANES;
            x[v] = at < in.length ? fmadd(load_some(from + at, in.length - at), factor, zero) : zero;
        }
        store_words(to + i, round_to_bytes(x) ^ flip);
    }
}

/* Up to LANES rows, whose scales are worked out side by side. A range always holds 0, which stays exact. */
INLINE void quantize_group(const bool ragged, float_runs in, int64_t rows, byte_rows out) {
    uvec highest[LANES], lowest[LANES];
    for (int64_t row = 0; row < LANES; row++) {
        if (row < rows)
            find_extremes(ragged, in, row, &highest[row], &lowest[row]);
        else
            highest[row] = lowest[row] = (uvec){0};
    }
    const vec high = (vec)largest_of_each(signed_max, highest);
    const vec low = vmin(splat(0), (vec)largest_of_each(unsigned_max, lowest));
    const vec step = vmax(splat(0x1p-126f), high * (1.0f / 255) - low * (1.0f / 255)), factors = 1 / step;
    const vec rounded = ROUNDER - low * factors, zeros = rounded - ROUNDER;
    store_some(out.scales, step + nan_unless_finite(step), rows);
    store_some((float *)out.zeros, (vec)(((uvec)rounded & 0xff) - (out.is_signed ? 128 : 0)), rows);
    for (int64_t row = 0; row < rows; row++)
        round_row(ragged, in, row, splat(factors[row]), splat(zeros[row]), out.is_signed ? 0x80808080 : 0,
                  out.bytes + row * out.stride);
}

void quantize_rows(float_runs in, int64_t rows, byte_rows out) {
    const int64_t together = clamp64(CACHED_FLOATS / max64(1, in.runs * in.length), 1, LANES);
    for (int64_t row = 0; row < rows; row += together, in.pointers += together) {
        if (in.length % STEP)
            quantize_group(true, in, min64(together, rows - row), byte_rows_from(out, row));
        else
            quantize_group(false, in, min64(together, rows - row), byte_rows_from(out, row));
    }
}
