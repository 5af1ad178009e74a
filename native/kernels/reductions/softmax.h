#pragma once

#include "kernel.h"

/* exp(x) * 2^24, where x is not positive. So what will be a denormal is none yet, and a masked element is just 0. */
INLINE vec scaled_exp(vec x) { return power_of_two(vmax(splat(-104.6f), x), 1.44269504f, 24); }

/* Returns the sum of exp(in - largest). Stores each term times 2^24, unless `out` is null. */
INLINE float exponentiate(const float *in, float *out, int64_t length, float largest) {
    enum { BLOCK = 256 * LANES }; /* summing by blocks keeps long rows accurate */
    vec total = splat(0);
    int64_t i = 0;
    while (i + LANES <= length) {
        vec sum = splat(0);
        for (int64_t end = min64(length, i + BLOCK); i + LANES <= end; i += LANES) {
            vec x = scaled_exp(load(in + i) - largest);
            if (out) store(out + i, x);
            sum += x;
        }
        total += sum;
    }
    if (i < length) {
        vec x = scaled_exp(load_or(in + i, length - i, -INFINITY) - largest);
        if (out) store_part(out + i, x, length - i);
        total += x;
    }
    return sum_lanes(total) * 0x1p-24f;
}

INLINE float largest_of(const float *in, int64_t length) {
    vec even = splat(-INFINITY), odd = even;
    int64_t i = 0;
    for (; i + 2 * LANES <= length; i += 2 * LANES)
        even = vmax(load(in + i), even), odd = vmax(load(in + i + LANES), odd);
    for (; i < length; i += LANES) even = vmax(load_or(in + i, length - i, -INFINITY), even);
    return max_lanes(vmax(even, odd));
}

INLINE void softmax_row(const float *in, float *out, int64_t length) {
    const float factor = 0x1p40f / exponentiate(in, out, length, largest_of(in, length));
    for (int64_t i = 0; i < length; i += LANES)
        store_some(out + i, scale_down(load_or(out + i, length - i, 1) * factor), length - i);
}
