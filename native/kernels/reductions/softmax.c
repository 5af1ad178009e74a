#include "softmax.h"

typedef struct {
    const float *in;
    float *out;
    int64_t rows, length, logarithm;
} sampan_softmax_args;

RANGE(softmax_rows, sampan_softmax_args) {
    const int64_t length = job->length;
    for (int64_t row = begin; row < end; row++) {
        const float *in = job->in + row * length;
        float *out = job->out + row * length;
        if (!job->logarithm) {
            softmax_row(in, out, length);
            continue;
        }
        const float largest = largest_of(in, length), logarithm = logf(exponentiate(in, NULL, length, largest));
        for (int64_t i = 0; i < length; i += LANES)
            store_some(out + i, load_some(in + i, length - i) - largest - logarithm, length - i);
    }
}

BANDS(softmax) { cut_dense_rows(cut, &args->rows, &args->in, args->length, &args->out, args->length); }

KERNEL(softmax, .in_place = true, .bands = softmax_bands) {
    parallel_for(context, args->rows, 60 + 12.0 * (double)args->length / LANES, softmax_rows, args);
}
