/* The statistics of instance and group normalisation, in one pass over channels-last data. Each block of pixels
 * gives every channel's mean and its spread around that mean; merging those cannot cancel. */
#include "kernel.h"

/* For each channel of [batch, length, channels], the mean of its group, and the factor that gives the group the
 * deviation in `scale`. */
typedef struct {
    const float *in, *scale;
    float *means, *factors;
    int64_t batch, length, channels, groups;
    double epsilon;
} sampan_group_factors_args;

enum { BLOCK = 128 };

typedef struct {
    const sampan_group_factors_args *args;
    int64_t blocks;
    float *means, *spreads; /* [batch, blocks, channels] */
} statistics_job;

RANGE(measure_blocks, statistics_job) {
    const int64_t channels = job->args->channels, length = job->args->length;
    for (int64_t block = begin; block < end; block++) {
        const int64_t first = block % job->blocks * BLOCK, rows = min64(BLOCK, length - first);
        const float *restrict in = job->args->in + (block / job->blocks * length + first) * channels;
        float *restrict means = job->means + block * channels, *restrict spreads = job->spreads + block * channels;
        for (int64_t i = 0; i < channels; i++) means[i] = spreads[i] = 0;
        for (int64_t row = 0; row < rows; row++)
            for (int64_t i = 0; i < channels; i++) means[i] += in[row * channels + i] - in[i];
        for (int64_t i = 0; i < channels; i++) means[i] = in[i] + means[i] / (float)rows;
        for (int64_t row = 0; row < rows; row++)
            for (int64_t i = 0; i < channels; i++) {
                const float deviation = in[row * channels + i] - means[i];
                spreads[i] += deviation * deviation;
            }
    }
}

typedef struct {
    double mean, variance;
} moments;

/* For a group whose sums overflow float32, or whose squares vanish in it. */
static moments measure_in_double(const float *in, int64_t length, int64_t channels, int64_t members) {
    const double count = (double)(length * members);
    double sum = 0, squares = 0;
    for (int64_t row = 0; row < length; row++)
        for (int64_t i = row * channels; i < row * channels + members; i++) sum += in[i];
    const double mean = sum / count;
    for (int64_t row = 0; row < length; row++)
        for (int64_t i = row * channels; i < row * channels + members; i++) squares += (in[i] - mean) * (in[i] - mean);
    return (moments){mean, squares / count};
}

RANGE(merge_groups, statistics_job) {
    const sampan_group_factors_args *args = job->args;
    const int64_t members = args->channels / args->groups;
    const double count = (double)(args->length * members);
    for (int64_t index = begin; index < end; index++) {
        const int64_t group = index % args->groups;
        const int64_t start = index / args->groups * job->blocks * args->channels + group * members;
        double sum = 0, squares = 0;
        const double pivot = job->means[start];
        for (int64_t block = 0; block < job->blocks; block++) {
            const double rows = (double)min64(BLOCK, args->length - block * BLOCK);
            for (int64_t i = start + block * args->channels, stop = i + members; i < stop; i++) {
                const double offset = job->means[i] - pivot;
                sum += rows * offset, squares += job->spreads[i] + rows * offset * offset;
            }
        }
        const double offset = sum / count;
        moments found = {pivot + offset, squares / count - offset * offset};
        if (!(found.variance + args->epsilon > 1e-30 && found.variance < INFINITY))
            found = measure_in_double(args->in + index / args->groups * args->length * args->channels + group * members,
                                      args->length, args->channels, members);
        const float factor = (float)(args->scale[group] / sqrt(found.variance + args->epsilon));
        for (int64_t i = index * members; i < (index + 1) * members; i++)
            args->factors[i] = factor, args->means[i] = (float)found.mean;
    }
}

KERNEL(group_factors) {
    statistics_job job = {.args = args, .blocks = ceil_div(args->length, BLOCK)};
    const int64_t floats = args->batch * job.blocks * args->channels;
    if (!(job.means = shared_scratch(context, 2 * floats * (int64_t)sizeof(float)))) return;
    job.spreads = job.means + floats;
    parallel_for(context, args->batch * job.blocks, 3 * BLOCK * (double)ceil_div(args->channels, LANES), measure_blocks,
                 &job);
    parallel_for(context, args->batch * args->groups, 40 + 4 * (double)(job.blocks * args->channels / args->groups),
                 merge_groups, &job);
}
