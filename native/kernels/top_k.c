/* Candidates gather in a short list. Whenever it fills, it is sorted and cut, which raises the bar for the rest. */
#include "convert.h"
#include "ranking.h"

enum { BLOCK = 256 };

static void read_keys(const sampan_top_k_args *args, int64_t offset, int64_t count, int64_t *keys) {
    const tensor_block block = {args->in, args->dtype, offset, 0, 1, 1, count};
    if (args->dtype == SAMPAN_FLOAT32 || args->dtype == SAMPAN_FLOAT16 || args->dtype == SAMPAN_FLOAT64) {
        double numbers[BLOCK];
        read_block(&block, SAMPAN_FLOAT64, numbers);
        for (int64_t i = 0; i < count; i++) keys[i] = ordered_key(numbers[i]);
    } else {
        read_block(&block, SAMPAN_INT64, keys);
    }
    for (int64_t i = 0; args->smallest && i < count; i++) keys[i] = ~keys[i];
}

RANGE(rank_rows, sampan_top_k_args) {
    const int64_t wanted = job->count, length = job->length, bytes = job->item_bytes, room = 2 * wanted + 8;
    ranked *const lists = thread_scratch(context, thread, 2 * room * (int64_t)sizeof(ranked));
    if (!lists) return;
    for (int64_t row = begin; row < end; row++) {
        ranked *list = lists;
        int64_t held = 0, bar = 0, keys[BLOCK];
        bool barred = false;
        for (int64_t first = 0; first < length; first += BLOCK) {
            const int64_t count = min64(BLOCK, length - first);
            read_keys(job, row * length + first, count, keys);
            for (int64_t i = 0; i < count; i++) {
                if (barred && keys[i] <= bar) continue;
                list[held++] = (ranked){keys[i], first + i};
                if (held < room) continue;
                list = sort_ranked(list, list == lists ? lists + room : lists, held);
                held = wanted, bar = list[wanted - 1].key, barred = true;
            }
        }
        list = sort_ranked(list, list == lists ? lists + room : lists, held);
        for (int64_t i = 0; i < wanted; i++) {
            job->indices[row * wanted + i] = list[i].index;
            memcpy((char *)job->values + (row * wanted + i) * bytes,
                   (const char *)job->in + (row * length + list[i].index) * bytes, (size_t)bytes);
        }
    }
}

KERNEL(top_k) {
    parallel_for(context, args->rows, 3 * (double)args->length + 200 * (double)args->count, rank_rows, args);
}
