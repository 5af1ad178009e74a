/* Puts the keys or values of new tokens into a cache of [batch, heads, length, depth]. */
#include "kernel.h"

/* Each entry's tokens go to the rows from its `first` on. The other rows from `filled` on become zeros. A first row
 * below `kept` is refused, as is one that leaves too little room. */
typedef struct {
    const void *in;
    const int64_t *first; /* null for `filled` */
    void *cache;
    int64_t batch, heads, tokens, depth, item_bytes;
    int64_t kept, filled, length;
    int64_t first_stride, in_strides[3], cache_strides[3];
} sampan_write_cache_args;

static int64_t first_row(const sampan_write_cache_args *args, int64_t entry) {
    return args->first ? args->first[entry * args->first_stride] : args->filled;
}

RANGE(write_heads, sampan_write_cache_args) {
    const int64_t item = job->item_bytes, *from = job->in_strides, *to = job->cache_strides;
    const size_t row_bytes = (size_t)(job->depth * item);
    for (int64_t index = begin; index < end; index++) {
        const int64_t entry = index / job->heads, head = index % job->heads;
        const int64_t first = first_row(job, entry);
        char *rows = (char *)job->cache + (entry * to[0] + head * to[1]) * item;
        for (int64_t token = 0; token < job->tokens; token++)
            memcpy(rows + (first + token) * to[2] * item,
                   (const char *)job->in + (entry * from[0] + head * from[1] + token * from[2]) * item, row_bytes);
        for (int64_t row = job->filled; row < job->length; row++)
            if (row < first || row >= first + job->tokens) memset(rows + row * to[2] * item, 0, row_bytes);
    }
}

KERNEL(write_cache) {
    for (int64_t entry = 0; entry < args->batch && args->tokens; entry++) {
        const int64_t first = first_row(args, entry);
        if (first < args->kept || first > args->length - args->tokens) {
            fail_on_index(context, first < args->kept ? first : max64(first, args->length), args->length);
            return;
        }
    }
    const int64_t rows = max64(args->tokens, args->length - args->filled);
    parallel_for(context, args->batch * args->heads, (double)(rows * (10 + args->depth * args->item_bytes / 16)),
                 write_heads, args);
}
