#include "kernel.h"
#include "pairs.h"

/* Rounds rows to bfloat16, two to a word: the left side of a `paired` product, whose sizes then count words. */
typedef struct {
    const float *in;
    float *out;
    int64_t rows, length;
} sampan_pair_args;

RANGE(pair_rows, sampan_pair_args) {
    const int64_t together = job->length % 2 ? 1 : end - begin; /* even rows need no padding between them */
    for (int64_t row = begin; row < end; row += together)
        pair_row(job->in + row * job->length, job->out + row * ceil_div(job->length, 2), together * job->length);
}

BANDS(pair) { cut_dense_rows(cut, &args->rows, &args->in, args->length, &args->out, ceil_div(args->length, 2)); }

KERNEL(pair, .bands = pair_bands) {
    parallel_for(context, args->rows, 5 + 3.0 * (double)args->length / LANES, pair_rows, args);
}
