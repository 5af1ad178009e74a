/* The decoders of sequence labelling: Viterbi over a linear-chain CRF, and the collapse of CTC paths. */
#include "kernel.h"

/* Sequences that lie between `offsets`, or else are padded to `steps` and have `lengths`. */
typedef struct {
    const int64_t *offsets, *lengths;
    int64_t count, steps;
} sampan_batch;

/* The best path of tags; with `labels`, whether it meets them. */
typedef struct {
    const float *in, *transitions;
    const int64_t *labels;
    int64_t *out;
    sampan_batch batch;
    int64_t tags;
} sampan_crf_args;

/* Moves the tokens that stay to the front of each sequence, and fills the rest. */
typedef struct {
    const int64_t *in;
    int64_t *out, *out_lengths;
    sampan_batch batch;
    int64_t blank, merges, fill;
} sampan_ctc_align_args;

enum { BLOCK_VECTORS = 4, BLOCK = BLOCK_VECTORS * LANES };

typedef struct {
    int64_t start, length, end; /* what lies past the length, up to the end, is padding */
} extent;

static bool find_sequence(sampan_context *context, const sampan_batch *batch, int64_t index, extent *found) {
    const int64_t start = batch->offsets ? batch->offsets[index] : index * batch->steps;
    const int64_t end = batch->offsets ? batch->offsets[index + 1] : start + batch->steps;
    *found = (extent){start, batch->offsets ? end - start : batch->lengths[index], end};
    if (found->length >= 0 && found->length <= end - start) return true;
    fail_on_index(context, found->length, batch->steps);
    return false;
}

static double mean_steps(const sampan_batch *batch) {
    return batch->offsets ? (double)batch->offsets[batch->count] / (double)batch->count : (double)batch->steps;
}

typedef struct {
    const sampan_crf_args *args;
    const float *transitions; /* with rows padded to `pitch` */
    int64_t pitch;
} crf_job;

/* The best score of a path that ends in each tag. Which tag it came from is left to the way back, where only one
 * tag of each step is asked about. */
static void extend_paths(const crf_job *job, const float *before, const float *emission, float *scores) {
    const int64_t tags = job->args->tags;
    for (int64_t tag = 0; tag < tags; tag += BLOCK) {
        vec best[BLOCK_VECTORS];
        UNROLLED_FOR (int v = 0; v < BLOCK_VECTORS; v++) best[v] = splat(-INFINITY);
        const float *moves = job->transitions + 2 * job->pitch + tag;
        for (int64_t from = 0; from < tags; from++, moves += job->pitch)
            UNROLLED_FOR (int v = 0; v < BLOCK_VECTORS; v++)
                best[v] = vmax(before[from] + load(moves + v * LANES), best[v]);
        UNROLLED_FOR (int v = 0; v < BLOCK_VECTORS; v++) {
            const int64_t at = tag + v * LANES;
            if (at < tags) store(scores + at, best[v] + load_some(emission + at, tags - at));
        }
    }
}

/* Ties go to the lowest tag. */
static int64_t best_tag(const float *scores, const float *moves, int64_t stride, int64_t tags) {
    int64_t best = 0;
    float highest = -INFINITY;
    for (int64_t tag = 0; tag < tags; tag++) {
        const float score = scores[tag] + moves[tag * stride];
        if (score > highest) highest = score, best = tag;
    }
    return best;
}

RANGE(decode_paths, crf_job) {
    const sampan_crf_args *args = job->args;
    const int64_t tags = args->tags, pitch = job->pitch;
    extent s;
    for (int64_t index = begin; index < end && find_sequence(context, &args->batch, index, &s); index++) {
        for (int64_t row = s.start + s.length; row < s.end; row++) args->out[row] = 0;
        if (s.length == 0) continue;
        float *scores = thread_scratch(context, thread, s.length * pitch * (int64_t)sizeof(float));
        if (!scores) return;
        const float *emissions = args->in + s.start * tags;
        for (int64_t tag = 0; tag < tags; tag++) scores[tag] = job->transitions[tag] + emissions[tag];
        for (int64_t step = 1; step < s.length; step++) {
            if (step % 64 == 0 && must_stop(context, 64 * (double)(tags * pitch) / LANES)) return;
            extend_paths(job, scores + (step - 1) * pitch, emissions + step * tags, scores + step * pitch);
        }
        int64_t tag = best_tag(scores + (s.length - 1) * pitch, job->transitions + pitch, 1, tags);
        for (int64_t step = s.length - 1; step >= 0; step--) {
            args->out[s.start + step] = args->labels ? args->labels[s.start + step] == tag : tag;
            if (step) tag = best_tag(scores + (step - 1) * pitch, job->transitions + 2 * pitch + tag, pitch, tags);
        }
    }
}

KERNEL(crf) {
    const int64_t tags = args->tags, pitch = round_up(tags, BLOCK);
    float *padded = shared_scratch(context, (tags + 2) * pitch * (int64_t)sizeof(float));
    if (!padded) return;
    for (int64_t row = 0; row < tags + 2; row++) {
        memcpy(padded + row * pitch, args->transitions + row * tags, (size_t)tags * sizeof(float));
        memset(padded + row * pitch + tags, 0, (size_t)(pitch - tags) * sizeof(float));
    }
    const double cycles = mean_steps(&args->batch) * (double)tags * (double)(2 + pitch / LANES);
    parallel_for(context, args->batch.count, cycles, decode_paths, &(crf_job){args, padded, pitch});
}

RANGE(collapse_paths, sampan_ctc_align_args) {
    extent s;
    for (int64_t index = begin; index < end && find_sequence(context, &job->batch, index, &s); index++) {
        int64_t kept = s.start;
        for (int64_t row = s.start; row < s.start + s.length; row++) {
            const bool repeats = job->merges && row > s.start && job->in[row] == job->in[row - 1];
            if (job->in[row] != job->blank && !repeats) job->out[kept++] = job->in[row];
        }
        job->out_lengths[index] = kept - s.start;
        while (kept < s.end) job->out[kept++] = job->fill;
    }
}

KERNEL(ctc_align) { parallel_for(context, args->batch.count, 4 * mean_steps(&args->batch), collapse_paths, args); }
