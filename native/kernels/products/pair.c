#include "kernel.h"
#include "pairs.h"

RANGE(pair_rows, sampan_pair_args) {
    const int64_t together = job->length % 2 ? 1 : end - begin; /* even rows need no padding between them */
    for (int64_t row = begin; row < end; row += together)
        pair_row(job->in + row * job->length, job->out + row * ceil_div(job->length, 2), together * job->length);
}

KERNEL(pair) { parallel_for(context, args->rows, 5 + 3.0 * (double)args->length / LANES, pair_rows, args); }
