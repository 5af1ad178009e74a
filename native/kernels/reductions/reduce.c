/* Sums, products, minima and maxima along an axis. A long axis is folded in blocks whose results are folded again:
 * that bounds the rounding error, and gives the threads work whatever the shape. Blocks depend on the shape alone. */
#include "elementwise/functions.h"

/* Folds the middle axis of [outer, length, inner] with add, mul, min or max, then divides by `divisor`. */
typedef struct {
    const float *in;
    float *out;
    int64_t outer, length, inner, function, divisor;
} sampan_reduce_args;

typedef struct {
    const float *in;
    int64_t *out;
    int64_t rows, length, smallest, last;
} sampan_arg_extreme_args;

enum { CHAINS = 4, BLOCK_ROWS = 256, BLOCK_ELEMENTS = 4096, STRIP = 256 };

typedef struct {
    sampan_reduce_args args; /* of one round */
    const sampan_reduce_args *whole;
    int64_t block, blocks, strips;
} reduce_job;

INLINE float neutral(const int function) {
    return function == SAMPAN_ADD ? 0 : function == SAMPAN_MUL ? 1 : function == SAMPAN_MIN ? INFINITY : -INFINITY;
}

INLINE vec combine(const int function, vec a, vec b) {
    if (function == SAMPAN_ADD) return a + b;
    if (function == SAMPAN_MUL) return a * b;
    return function == SAMPAN_MIN ? strict_min(a, b) : strict_max(a, b);
}

INLINE float fold_row(const int function, const float *in, int64_t length) {
    vec chains[CHAINS];
    UNROLLED_FOR (int c = 0; c < CHAINS; c++) chains[c] = splat(neutral(function));
    int64_t i = 0;
    for (; i + CHAINS * LANES <= length; i += CHAINS * LANES)
        UNROLLED_FOR (int c = 0; c < CHAINS; c++) chains[c] = combine(function, chains[c], load(in + i + c * LANES));
    for (; i < length; i += LANES)
        chains[0] = combine(function, chains[0], load_or(in + i, length - i, neutral(function)));
    vec all = combine(function, combine(function, chains[0], chains[1]), combine(function, chains[2], chains[3]));
    if (function == SAMPAN_ADD) return sum_lanes(all);
    vec result = splat(all[0]);
    for (int lane = 1; lane < LANES; lane++) result = combine(function, result, splat(all[lane]));
    return result[0];
}

INLINE void fold_columns(const int function, const float *in, int64_t rows, int64_t stride, int64_t columns,
                         float divisor, float *out) {
    vec results[STRIP / LANES];
    const int64_t vectors = ceil_div(columns, LANES);
    for (int64_t v = 0; v < vectors; v++) results[v] = splat(neutral(function));
    int64_t row = 0;
    for (; row + CHAINS <= rows; row += CHAINS) {
        for (int64_t v = 0; v < vectors; v++) {
            vec x[CHAINS];
            UNROLLED_FOR (int c = 0; c < CHAINS; c++)
                x[c] = load_some(in + (row + c) * stride + v * LANES, columns - v * LANES);
            results[v] = combine(function, results[v],
                                 combine(function, combine(function, x[0], x[1]), combine(function, x[2], x[3])));
        }
    }
    for (; row < rows; row++)
        for (int64_t v = 0; v < vectors; v++)
            results[v] = combine(function, results[v], load_some(in + row * stride + v * LANES, columns - v * LANES));
    for (int64_t v = 0; v < vectors; v++) store_some(out + v * LANES, results[v] / divisor, columns - v * LANES);
}

/* A sum can overflow where its mean does not. */
static void redo_overflowed_means(const sampan_reduce_args *args, int64_t outer, int64_t first, int64_t end) {
    for (int64_t column = first; column < end; column++) {
        float *mean = args->out + outer * args->inner + column;
        if (isfinite(*mean)) continue;
        double sum = 0;
        for (int64_t row = 0; row < args->length; row++)
            sum += args->in[(outer * args->length + row) * args->inner + column];
        *mean = (float)(sum / (double)args->divisor);
    }
}

INLINE void fold_items(const int function, const reduce_job *job, int64_t begin, int64_t end) {
    const sampan_reduce_args *args = &job->args;
    const float divisor = (float)args->divisor;
    for (int64_t index = begin; index < end; index++) {
        const int64_t result = index / job->strips, column = index % job->strips * STRIP;
        const int64_t first = result % job->blocks * job->block, rows = min64(job->block, args->length - first);
        const float *in = args->in + (result / job->blocks * args->length + first) * args->inner + column;
        float *out = args->out + result * args->inner + column;
        if (args->inner == 1)
            *out = fold_row(function, in, rows) / divisor;
        else
            fold_columns(function, in, rows, args->inner, min64(STRIP, args->inner - column), divisor, out);
        if (args->divisor > 1) redo_overflowed_means(job->whole, result, column, min64(column + STRIP, args->inner));
    }
}

RANGE(fold_range, reduce_job) {
    switch (job->args.function) {
    case SAMPAN_ADD: fold_items(SAMPAN_ADD, job, begin, end); break;
    case SAMPAN_MUL: fold_items(SAMPAN_MUL, job, begin, end); break;
    case SAMPAN_MIN: fold_items(SAMPAN_MIN, job, begin, end); break;
    default: fold_items(SAMPAN_MAX, job, begin, end);
    }
}

BANDS(reduce) { cut_dense_rows(cut, &args->outer, &args->in, args->length * args->inner, &args->out, args->inner); }

KERNEL(reduce, .bands = reduce_bands) {
    reduce_job job = {*args, args, args->inner == 1 ? BLOCK_ELEMENTS : BLOCK_ROWS, 0, ceil_div(args->inner, STRIP)};
    float *partial = NULL;
    do {
        job.blocks = max64(1, ceil_div(job.args.length, job.block));
        const int64_t results = args->outer * job.blocks * args->inner;
        /* Each round is at most half as large as the one before it. */
        if (job.blocks > 1 && !partial && !(partial = shared_scratch(context, 2 * results * (int64_t)sizeof(float))))
            return;
        job.args.out = job.blocks > 1 ? partial : args->out;
        job.args.divisor = job.blocks > 1 ? 1 : args->divisor;
        double elements = (double)(min64(job.block, job.args.length) * min64(STRIP, args->inner));
        parallel_for(context, args->outer * job.blocks * job.strips, 40 + 2 * elements / LANES, fold_range, &job);
        job.args.in = partial, job.args.length = job.blocks;
        if (job.blocks > 1) partial += results;
    } while (job.blocks > 1);
}

RANGE(find_extremes, sampan_arg_extreme_args) {
    for (int64_t row = begin; row < end; row++) {
        const float *in = job->in + row * job->length;
        const float extreme =
            job->smallest ? fold_row(SAMPAN_MIN, in, job->length) : fold_row(SAMPAN_MAX, in, job->length);
        int64_t at = job->last ? job->length - 1 : 0;
        for (int64_t left = job->length; left > 1 && in[at] != extreme && in[at] == in[at]; left--)
            at += job->last ? -1 : 1;
        job->out[row] = at;
    }
}

KERNEL(arg_extreme) { parallel_for(context, args->rows, 40 + (double)args->length, find_extremes, args); }
