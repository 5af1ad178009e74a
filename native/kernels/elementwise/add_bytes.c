/* The residual sum of quantised networks. A map gives the same result, in seven passes instead of one. */
#include "quantize.h"

typedef struct {
    uint8_t *data;
    int64_t dtype;
    double scale, zero;
} sampan_quantized;

/* The real sum is kept between `low` and `high`. */
typedef struct {
    const sampan_quantized a, b;
    sampan_quantized out;
    int64_t count;
    double low, high;
} sampan_add_bytes_args;

enum { CHUNK = 4096 };

INLINE vec dequantized(const sampan_quantized *tensor, int64_t at, int64_t lanes) {
    const uint32_t sign = tensor->dtype == SAMPAN_INT8 ? 0x80 : 0;
    const vec shifted = as_floats(load_some_bytes(tensor->data + at, lanes) ^ sign);
    return (shifted - (float)(tensor->zero + sign)) * (float)tensor->scale;
}

INLINE void add_vector(const sampan_add_bytes_args *args, int64_t at, int64_t lanes) {
    const sampan_quantized *out = &args->out;
    vec sum = dequantized(&args->a, at, lanes) + dequantized(&args->b, at, lanes);
    sum = vclamp(sum, (float)args->low, (float)args->high);
    const float lowest = out->dtype == SAMPAN_INT8 ? -128 : 0;
    store_some_bytes(out->data + at, quantized_bytes(sum, (float)out->scale, (float)out->zero, lowest), lanes);
}

RANGE(add_chunks, sampan_add_bytes_args) {
    const sampan_add_bytes_args args = *job;
    const int64_t last = min64(end * CHUNK, args.count);
    int64_t at = begin * CHUNK;
    for (; at + LANES <= last; at += LANES) add_vector(&args, at, LANES);
    if (at < last) add_vector(&args, at, last - at);
}

KERNEL(add_bytes, .in_place = true) {
    parallel_for(context, ceil_div(args->count, CHUNK), 6 * CHUNK / LANES, add_chunks, args);
}
