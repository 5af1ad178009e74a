#include "top_k.h"
#include "elementwise/convert.h"

/* The best `count` of each row, best first. NaN is larger than any number, and the earlier one wins a tie. */
typedef struct {
    const void *in;
    void *values;
    int64_t *indices;
    int64_t rows, length, count, smallest, dtype, item_bytes;
} sampan_top_k_args;

enum { BLOCK = 256 };

static void push_converted(top_k_list *list, const sampan_top_k_args *args, int64_t row) {
    const bool real = args->dtype == SAMPAN_FLOAT16 || args->dtype == SAMPAN_FLOAT64;
    for (int64_t first = 0; first < args->length; first += BLOCK) {
        const int64_t count = min64(BLOCK, args->length - first);
        union {
            double real;
            int64_t whole;
        } block[BLOCK];
        read_block(&(tensor_block){(void *)args->in, args->dtype, row * args->length + first, 0, 1, 1, count},
                   real ? SAMPAN_FLOAT64 : SAMPAN_INT64, block);
        for (int64_t i = 0; i < count; i++) {
            const int64_t key = real ? ordered_key(block[i].real) : block[i].whole;
            push_key(list, args->smallest ? ~key : key, first + i);
        }
    }
}

RANGE(select_rows, sampan_top_k_args) {
    const int64_t k = job->count, length = job->length, bytes = job->item_bytes;
    indexed_key *const memory = thread_scratch(context, thread, top_k_bytes(k));
    if (!memory) return;
    for (int64_t row = begin; row < end; row++) {
        const char *in = (const char *)job->in + row * length * bytes;
        top_k_list list = start_top_k(memory, k);
        if (job->dtype == SAMPAN_FLOAT32)
            push_floats(&list, (const float *)in, length, job->smallest ? -1 : 1, NULL);
        else
            push_converted(&list, job, row);
        trim_top_k(&list);
        for (int64_t i = 0; i < k; i++) {
            job->indices[row * k + i] = list.entries[i].index;
            memcpy((char *)job->values + (row * k + i) * bytes, in + list.entries[i].index * bytes, (size_t)bytes);
        }
    }
}

KERNEL(top_k) {
    parallel_for(context, args->rows, (double)args->length + 200 * (double)args->count, select_rows, args);
}
