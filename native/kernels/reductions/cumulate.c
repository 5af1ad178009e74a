#include "kernel.h"

/* Running sums or products along the middle axis of [outer, length, inner], on float32, float64, int32 or int64. */
typedef struct {
    const void *in;
    void *out;
    int64_t outer, length, inner, dtype, product, exclusive, reverse;
} sampan_cumulate_args;

enum { BLOCK = 64 }; /* columns whose running totals are kept together */

/* Integers wrap around, so they are taken without their sign. */
#define CUMULATOR(type) \
    INLINE void cumulate_##type(const sampan_cumulate_args *args, int64_t at, const int64_t columns) { \
        const int64_t step = args->reverse ? -args->inner : args->inner; \
        const bool product = args->product, exclusive = args->exclusive; \
        type totals[BLOCK]; \
        for (int64_t i = 0; i < columns; i++) totals[i] = product; \
        for (int64_t left = args->length; left > 0; left--, at += step) \
            for (int64_t i = 0; i < columns; i++) { \
                const type before = totals[i], next = ((const type *)args->in)[at + i]; \
                totals[i] = product ? before * next : before + next; \
                ((type *)args->out)[at + i] = exclusive ? before : totals[i]; \
            } \
    }

CUMULATOR(float)
CUMULATOR(double)
CUMULATOR(uint32_t)
CUMULATOR(uint64_t)

INLINE void cumulate_columns(const sampan_cumulate_args *args, int64_t at, const int64_t columns) {
    switch (args->dtype) {
    case SAMPAN_FLOAT32: cumulate_float(args, at, columns); break;
    case SAMPAN_FLOAT64: cumulate_double(args, at, columns); break;
    case SAMPAN_INT32: cumulate_uint32_t(args, at, columns); break;
    default: cumulate_uint64_t(args, at, columns);
    }
}

RANGE(cumulate_blocks, sampan_cumulate_args) {
    const int64_t blocks = ceil_div(job->inner, BLOCK), first = job->reverse ? job->length - 1 : 0;
    for (int64_t block = begin; block < end; block++) {
        const int64_t column = block % blocks * BLOCK,
                      at = (block / blocks * job->length + first) * job->inner + column;
        if (job->inner == 1)
            cumulate_columns(job, at, 1);
        else
            cumulate_columns(job, at, min64(BLOCK, job->inner - column));
    }
}

KERNEL(cumulate) {
    const double cycles = (double)(args->length * (4 + min64(BLOCK, args->inner) / 2));
    parallel_for(context, args->outer * ceil_div(args->inner, BLOCK), cycles, cumulate_blocks, args);
}
