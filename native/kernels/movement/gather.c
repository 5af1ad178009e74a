/* Rows picked by index: embeddings, index_select, and padding that repeats the input. */
#include "kernel.h"

/* [outer, length, row] to [outer, count, row]. A negative index counts from the end if `wraps`. */
typedef struct {
    const void *in, *indices;
    void *out;
    int64_t outer, length, count, row_bytes, index_bytes, wraps;
} sampan_gather_args;

INLINE void gather_rows(const size_t bytes, sampan_context *context, const sampan_gather_args *args, int64_t begin,
                        int64_t end) {
    const char *table = (const char *)args->in + (size_t)(begin / args->count * args->length) * bytes;
    for (int64_t row = begin, at = begin % args->count; row < end; row++) {
        int64_t given =
            args->index_bytes == 8 ? ((const int64_t *)args->indices)[at] : ((const int32_t *)args->indices)[at];
        int64_t index = given < 0 && args->wraps ? given + args->length : given;
        if (index < 0 || index >= args->length) {
            fail_on_index(context, given, args->length);
            return;
        }
        memcpy((char *)args->out + (size_t)row * bytes, table + (size_t)index * bytes, bytes);
        if (++at == args->count) at = 0, table += (size_t)args->length * bytes;
    }
}

RANGE(gather_range, sampan_gather_args) {
    if (job->row_bytes == 4)
        gather_rows(4, context, job, begin, end);
    else if (job->row_bytes == 8)
        gather_rows(8, context, job, begin, end);
    else
        gather_rows((size_t)job->row_bytes, context, job, begin, end);
}

KERNEL(gather) {
    parallel_for(context, args->outer * args->count, 4 + (double)args->row_bytes / 16, gather_range, args);
}
