/* Operators over sequences that lie end to end. The offsets were checked before they came here. */
#include "reductions/softmax.h"

/* Each run is a first row of `in`, a first row of `out` and a number of rows. `in` moves on by `step` rows. */
typedef struct {
    const void *in;
    void *out;
    const int64_t *runs;
    int64_t count, step, row_bytes;
    int64_t rows; /* about how many are copied, for sharing the work */
} sampan_copy_runs_args;

enum sampan_summary {
    SAMPAN_SUMMARY_SUM,
    SAMPAN_SUMMARY_AVERAGE,
    SAMPAN_SUMMARY_SQRT,
    SAMPAN_SUMMARY_MAX,
    SAMPAN_SUMMARY_FIRST,
    SAMPAN_SUMMARY_LAST
};

/* One row for each sequence. An empty one gives `fill`. */
typedef struct {
    const float *in;
    float *out;
    const int64_t *offsets;
    int64_t sequences, width, summary;
    double fill;
} sampan_sequence_pool_args;

typedef struct {
    const float *in;
    float *out;
    const int64_t *offsets;
    int64_t sequences;
} sampan_sequence_softmax_args;

/* Lays `taps` rows side by side, from `start` rows past each one. Outside a sequence lies `padding`, or zeros. */
typedef struct {
    const float *in, *padding;
    float *out;
    const int64_t *offsets;
    int64_t sequences, width, start, taps;
} sampan_sequence_context_args;

RANGE(copy_some_runs, sampan_copy_runs_args) {
    const size_t bytes = (size_t)job->row_bytes;
    for (const int64_t *run = job->runs + 3 * begin; run < job->runs + 3 * end; run += 3) {
        const int64_t from = run[0], count = run[2];
        char *out = (char *)job->out + (size_t)run[1] * bytes;
        if (job->step == 1 && count)
            memcpy(out, (const char *)job->in + (size_t)from * bytes, (size_t)count * bytes);
        else
            for (int64_t i = 0; i < count; i++, out += bytes)
                memcpy(out, (const char *)job->in + (size_t)(from + i * job->step) * bytes, bytes);
    }
}

KERNEL(copy_runs) {
    const double rows = (double)args->rows / (double)max64(1, args->count);
    parallel_for(context, args->count, 10 + rows * (double)args->row_bytes / 16, copy_some_runs, args);
}

INLINE double mean_length(const int64_t *offsets, int64_t sequences) {
    return (double)offsets[sequences] / (double)max64(1, sequences);
}

INLINE void fold_sequence(const bool maximum, const float *in, int64_t length, int64_t width, float divisor,
                          float *out) {
    memcpy(out, in, (size_t)width * sizeof(float));
    for (int64_t row = 1; row < length; row++) {
        for (int64_t i = 0; i < width; i += LANES) {
            vec so_far = load_some(out + i, width - i), x = load_some(in + row * width + i, width - i);
            store_some(out + i, maximum ? strict_max(so_far, x) : so_far + x, width - i);
        }
    }
    for (int64_t i = 0; divisor != 1 && i < width; i += LANES)
        store_some(out + i, load_some(out + i, width - i) / divisor, width - i);
}

RANGE(pool_sequences, sampan_sequence_pool_args) {
    const int64_t width = job->width, summary = job->summary;
    for (int64_t index = begin; index < end; index++) {
        const int64_t length = job->offsets[index + 1] - job->offsets[index];
        const float *in = job->in + job->offsets[index] * width, count = (float)length;
        float *out = job->out + index * width;
        if (length == 0)
            for (int64_t i = 0; i < width; i++) out[i] = (float)job->fill;
        else if (summary == SAMPAN_SUMMARY_FIRST || summary == SAMPAN_SUMMARY_LAST)
            memcpy(out, in + (summary == SAMPAN_SUMMARY_LAST ? length - 1 : 0) * width, (size_t)width * sizeof(float));
        else if (summary == SAMPAN_SUMMARY_MAX)
            fold_sequence(true, in, length, width, 1, out);
        else if (summary == SAMPAN_SUMMARY_SUM)
            fold_sequence(false, in, length, width, 1, out);
        else
            fold_sequence(false, in, length, width, summary == SAMPAN_SUMMARY_SQRT ? sqrtf(count) : count, out);
    }
}

KERNEL(sequence_pool) {
    const double cycles = 20 + mean_length(args->offsets, args->sequences) * (double)ceil_div(args->width, LANES);
    parallel_for(context, args->sequences, cycles, pool_sequences, args);
}

RANGE(softmax_sequences, sampan_sequence_softmax_args) {
    for (int64_t index = begin; index < end; index++) {
        const int64_t start = job->offsets[index], length = job->offsets[index + 1] - start;
        softmax_row(job->in + start, job->out + start, length);
    }
}

KERNEL(sequence_softmax) {
    const double cycles = 60 + 12 * mean_length(args->offsets, args->sequences) / LANES;
    parallel_for(context, args->sequences, cycles, softmax_sequences, args);
}

RANGE(gather_contexts, sampan_sequence_context_args) {
    const int64_t width = job->width, leading = max64(0, -job->start);
    const size_t bytes = (size_t)width * sizeof(float);
    for (int64_t index = begin; index < end; index++) {
        const int64_t first = job->offsets[index], length = job->offsets[index + 1] - first;
        float *out = job->out + first * job->taps * width;
        for (int64_t row = 0; row < length; row++) {
            for (int64_t at = row + job->start; at < row + job->start + job->taps; at++, out += width) {
                if (at >= 0 && at < length)
                    memcpy(out, job->in + (first + at) * width, bytes);
                else if (job->padding)
                    memcpy(out, job->padding + (leading + (at < 0 ? at : at - length)) * width, bytes);
                else
                    memset(out, 0, bytes);
            }
        }
    }
}

KERNEL(sequence_context) {
    const double row_cycles = (double)args->taps * (8 + (double)args->width / 4);
    parallel_for(context, args->sequences, mean_length(args->offsets, args->sequences) * row_cycles, gather_contexts,
                 args);
}
