#include "quantize.h"

/* Quantises with the scale and zero point that just cover the values and 0. `count` may be 0. */
typedef struct {
    const float *in;
    uint8_t *out, *zero;
    float *scale;
    int64_t count;
} sampan_dynamic_quantize_args;

enum { CHUNK = 4096, IN_FLIGHT = 4 };

typedef struct {
    const sampan_dynamic_quantize_args *args;
    float *extremes; /* the largest value and the largest negated value of each chunk */
} quantize_job;

RANGE(measure_chunks, quantize_job) {
    for (int64_t chunk = begin; chunk < end; chunk++) {
        const float *in = job->args->in + chunk * CHUNK;
        int64_t left = min64(CHUNK, job->args->count - chunk * CHUNK);
        vec high[IN_FLIGHT] = {{0}}, low[IN_FLIGHT] = {{0}};
        for (; left >= IN_FLIGHT * LANES; left -= IN_FLIGHT * LANES)
            UNROLLED_FOR (int i = 0; i < IN_FLIGHT; i++, in += LANES)
                high[i] = vmax(load(in), high[i]), low[i] = vmin(load(in), low[i]);
        for (; left > 0; left -= LANES, in += LANES)
            high[0] = vmax(load_some(in, left), high[0]), low[0] = vmin(load_some(in, left), low[0]);
        UNROLLED_FOR (int i = 1; i < IN_FLIGHT; i++) high[0] = vmax(high[i], high[0]), low[0] = vmin(low[i], low[0]);
        job->extremes[2 * chunk] = max_lanes(high[0]), job->extremes[2 * chunk + 1] = max_lanes(-low[0]);
    }
}

RANGE(quantize_chunks, quantize_job) {
    const sampan_dynamic_quantize_args args = *job->args;
    const float scale = *args.scale, zero = *args.zero;
    const int64_t last = min64(end * CHUNK, args.count);
    for (int64_t i = begin * CHUNK; i < last; i += LANES)
        store_some_bytes(args.out + i, quantized_bytes(load_some(args.in + i, last - i), scale, zero, 0), last - i);
}

KERNEL(dynamic_quantize) {
    const int64_t chunks = ceil_div(args->count, CHUNK);
    quantize_job job = {args, shared_scratch(context, 2 * chunks * (int64_t)sizeof(float))};
    if (!job.extremes) return;
    parallel_for(context, chunks, CHUNK / LANES, measure_chunks, &job);
    float above = 0, below = 0;
    for (int64_t chunk = 0; chunk < chunks; chunk++)
        above = fmaxf(above, job.extremes[2 * chunk]), below = fmaxf(below, job.extremes[2 * chunk + 1]);
    const float scale = (above + below) / 255;
    *args->scale = scale == 0 ? 1 : scale;
    *args->zero = (uint8_t)quantized_bytes(splat(below), *args->scale, 0, 0)[0];
    parallel_for(context, chunks, 4 * CHUNK / LANES, quantize_chunks, &job);
}
