#include "elementwise/convert.h"
#include "ranking.h"

/* The best `count` of each row, best first. NaN is larger than any number, and the earlier one wins a tie. */
typedef struct {
    const void *in;
    void *values;
    int64_t *indices;
    int64_t rows, length, count, smallest, dtype, item_bytes;
} sampan_top_k_args;

enum { BLOCK = 256 };

static void offer_converted(shortlist *list, const sampan_top_k_args *args, int64_t row) {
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
            offer(list, args->smallest ? ~key : key, first + i);
        }
    }
}

RANGE(rank_rows, sampan_top_k_args) {
    const int64_t wanted = job->count, length = job->length, bytes = job->item_bytes;
    ranked *const memory = thread_scratch(context, thread, shortlist_bytes(wanted));
    if (!memory) return;
    for (int64_t row = begin; row < end; row++) {
        const char *in = (const char *)job->in + row * length * bytes;
        shortlist list = start_shortlist(memory, wanted);
        if (job->dtype == SAMPAN_FLOAT32)
            offer_floats(&list, (const float *)in, length, job->smallest ? -1 : 1, NULL);
        else
            offer_converted(&list, job, row);
        cut_shortlist(&list);
        for (int64_t i = 0; i < wanted; i++) {
            job->indices[row * wanted + i] = list.entries[i].index;
            memcpy((char *)job->values + (row * wanted + i) * bytes, in + list.entries[i].index * bytes, (size_t)bytes);
        }
    }
}

KERNEL(top_k) { parallel_for(context, args->rows, (double)args->length + 200 * (double)args->count, rank_rows, args); }
