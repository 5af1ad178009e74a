#ifndef SAMPAN_SOFTMAX_H
#define SAMPAN_SOFTMAX_H

#include "kernel.h"

/* Stores exp(in - largest), unless `out` is null, and returns its sum. */
INLINE float exponentiate(const float *in, float *out, int64_t length, float largest) {
    enum { BLOCK = 256 * LANES }; /* summing by blocks keeps long rows accurate */
    vec total = splat(0);
    int64_t i = 0;
    while (i + LANES <= length) {
        vec sum = splat(0);
        for (int64_t end = min64(length, i + BLOCK); i + LANES <= end; i += LANES) {
            vec x = vexp_of_negative(load(in + i) - largest);
            if (out) store(out + i, x);
            sum += x;
        }
        total += sum;
    }
    if (i < length) {
        vec x = vexp_of_negative(load_or(in + i, length - i, -INFINITY) - largest);
        if (out) store_part(out + i, x, length - i);
        total += x;
    }
    return sum_lanes(total);
}

INLINE float largest_of(const float *in, int64_t length) {
    vec even = splat(-INFINITY), odd = even;
    int64_t i = 0;
    for (; i + 2 * LANES <= length; i += 2 * LANES)
        even = vmax(load(in + i), even), odd = vmax(load(in + i + LANES), odd);
    for (; i < length; i += LANES) even = vmax(load_or(in + i, length - i, -INFINITY), even);
    return max_lanes(vmax(even, odd));
}

INLINE void scale_row(float *row, int64_t length, float factor) {
    for (int64_t i = 0; i < length; i += LANES)
        store_some(row + i, load_some(row + i, length - i) * factor, length - i);
}

#endif
