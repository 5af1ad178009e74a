/* Reductions of int64. Masks and token counts are small, so these loops are plain. */
#include "elementwise/functions.h"

/* Folds the middle axis of [outer, length, inner], starting from `neutral`. */
typedef struct {
    const int64_t *in;
    int64_t *out;
    int64_t outer, length, inner, function, neutral;
} sampan_reduce_integers_args;

typedef struct {
    const int64_t *in;
    int64_t *out;
    int64_t rows, length, smallest, last;
} sampan_arg_extreme_integers_args;

/* Overflow wraps. */
INLINE int64_t combine(int64_t function, int64_t a, int64_t b) {
    if (function == SAMPAN_ADD) return (int64_t)((uint64_t)a + (uint64_t)b);
    if (function == SAMPAN_MUL) return (int64_t)((uint64_t)a * (uint64_t)b);
    return function == SAMPAN_MIN ? min64(a, b) : max64(a, b);
}

RANGE(fold_integers, sampan_reduce_integers_args) {
    const int64_t function = job->function, length = job->length, inner = job->inner;
    for (int64_t outer = begin; outer < end; outer++) {
        const int64_t *in = job->in + outer * length * inner;
        int64_t *restrict out = job->out + outer * inner;
        for (int64_t i = 0; i < inner; i++) out[i] = job->neutral;
        for (int64_t row = 0; row < length; row++)
            for (int64_t i = 0; i < inner; i++) out[i] = combine(function, out[i], in[row * inner + i]);
    }
}

KERNEL(reduce_integers) {
    parallel_for(context, args->outer, 20 + 2 * (double)(args->length * args->inner), fold_integers, args);
}

RANGE(find_integer_extremes, sampan_arg_extreme_integers_args) {
    for (int64_t row = begin; row < end; row++) {
        const int64_t *in = job->in + row * job->length;
        int64_t at = 0;
        for (int64_t i = 1; i < job->length; i++)
            if (in[i] == in[at] ? job->last : (in[i] < in[at]) == (job->smallest != 0)) at = i;
        job->out[row] = at;
    }
}

KERNEL(arg_extreme_integers) {
    parallel_for(context, args->rows, 20 + 2 * (double)args->length, find_integer_extremes, args);
}
