#include "rows.h"

/* Exporters hide a key by -infinity or by the lowest float. Beside a key that is SEEN, either gets a weight of 0. */
static const float HIDDEN = -0x1p120f, SEEN = -0x1p100f;

INLINE bool all_hidden(const float *mask, float hidden) { return !any_lane(~(load(mask) <= hidden)); }

key_range visible_keys(const sampan_attention_args *args, int64_t head, int64_t first_row, int64_t rows,
                       key_range all) {
    if (!args->mask.data) return all;
    const float hidden = args->zero_hidden_rows ? -INFINITY : HIDDEN;
    key_range seen = {all.end, all.begin};
    for (int64_t row = args->mask.strides[2] ? rows - 1 : 0; row >= 0; row--) {
        const float *mask = matrix_row(&args->mask, args->batch, head, first_row + row);
        int64_t begin = all.begin, end = all.end;
        while (end - LANES >= begin && all_hidden(mask + end - LANES, hidden)) end -= LANES;
        while (end > begin && mask[end - 1] <= hidden) end--;
        if (!args->zero_hidden_rows && (end == begin || !(mask[end - 1] > SEEN))) return all;
        if (end == begin) continue;
        while (begin + LANES <= seen.begin && all_hidden(mask + begin, hidden)) begin += LANES;
        while (begin < seen.begin && mask[begin] <= hidden) begin++;
        seen = (key_range){begin, max64(seen.end, end)};
        if (seen.begin == all.begin && seen.end == all.end) break;
    }
    return seen.begin < seen.end ? seen : (key_range){all.begin, all.begin};
}

void attend_in_double(const sampan_attention_args *args, int64_t head, int64_t row, int64_t keys, float *scores) {
    const float *query = matrix_row(&args->query, args->batch, head, row);
    const float *key = matrix_row(&args->key, args->batch, head, 0),
                *value = matrix_row(&args->value, args->batch, head, 0);
    const float *mask = args->mask.data ? matrix_row(&args->mask, args->batch, head, row) : NULL;
#define IS_HIDDEN(k) (args->zero_hidden_rows && mask && mask[k] == -INFINITY)
    for (int64_t k = 0; k < keys; k++) {
        double score = 0;
        for (int64_t i = 0; i < args->depth && !IS_HIDDEN(k); i++)
            score += (double)query[i] * key[i * args->key.strides[2] + k * args->key.strides[3]];
        score = args->cap > 0 ? args->cap * tanh(score * args->scale / args->cap) : score * args->scale;
        scores[k] = (float)score + (mask ? mask[k] : 0);
    }
    const float largest = largest_of(scores, keys);
    double total = sink_weight(args, head, row, largest);
    for (int64_t k = 0; k < keys; k++) total += scores[k] = expf(scores[k] - largest);
    for (int64_t k = 0; k < keys; k++)
        scores[k] = total > 0 || !args->zero_masked_rows ? (float)(scores[k] / total) : 0;
    for (int64_t i = 0; i < args->value_depth; i++) {
        double sum = 0;
        for (int64_t k = 0; k < keys; k++)
            if (!IS_HIDDEN(k))
                sum += (double)scores[k] * value[k * args->value.strides[2] + i * args->value.strides[3]];
        matrix_row(&args->out, args->batch, head, row)[i] = (float)sum;
    }
}
