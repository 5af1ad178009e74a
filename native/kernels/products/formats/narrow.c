#include "narrow.h"

enum { WIDENING_LEAD = 2048 };

INLINE void widen_line(const int coding, const float *codebook, const char *line, const int count, const vec *scales,
                       const vec *zeros, float *out) {
    for (int k = 0; k < count; k++)
        UNROLLED_FOR (int v = 0; v < PANEL / LANES; v++)
            store(out + k * PANEL + v * LANES, decode(coding, codebook, line, v * LANES, k, scales[v], zeros[v]));
}

INLINE void widen_coded(const int coding, const sampan_narrow layout, const char *at, int64_t depth, float *out) {
    const int step = line_depth(coding);
    vec scales[PANEL / LANES] = {0}, zeros[PANEL / LANES] = {0};
    for (int64_t k = 0; k < depth;) {
        UNROLLED_FOR (int v = 0; v < PANEL / LANES; v++)
            if (has_scales(coding))
                scales[v] = block_scales(&layout, at, v * LANES), zeros[v] = block_zeros(&layout, at, v * LANES);
        at += header_bytes(&layout);
        const int64_t end = has_scales(coding) ? min64(k + layout.block, depth) : depth;
        for (; k + step <= end; k += step, at += LINE_BYTES) {
            __builtin_prefetch((const void *)((uintptr_t)at + WIDENING_LEAD));
            widen_line(coding, layout.codebook, at, step, scales, zeros, out + k * PANEL);
        }
        if (k < end) widen_line(coding, layout.codebook, at, (int)(end - k), scales, zeros, out + k * PANEL), k = end;
    }
}

void widen_panel(const sampan_narrow *layout, const void *panel, int64_t depth, float *out) {
#define WIDEN(coding) \
    case coding: widen_coded(coding, *layout, panel, depth, out); break;
    switch (layout->coding) {
        WIDEN(SAMPAN_CODING_FLOAT16)
        WIDEN(SAMPAN_CODING_BFLOAT16)
        WIDEN(SAMPAN_CODING_BYTES)
        WIDEN(SAMPAN_CODING_NIBBLES)
        WIDEN(SAMPAN_CODING_CODEBOOK)
    }
}

/* Makes panels of floats from those of any format that can be unpacked. */
typedef struct {
    sampan_any_panels from;
    float *out;
    int64_t count, taps, values;
} sampan_widen_panels_args;

RANGE(widen_range, sampan_widen_panels_args) {
    for (int64_t panel = begin; panel < end; panel++)
        any_panel_floats(&job->from, job->taps, job->values, panel * PANEL,
                         job->out + panel * job->taps * job->values * PANEL);
}

KERNEL(widen_panels) { parallel_for(context, args->count, 4 * (double)(args->taps * args->values), widen_range, args); }
