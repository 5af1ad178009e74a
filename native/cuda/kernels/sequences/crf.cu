/* Viterbi decoding, with a block for each sequence and a thread for each tag. The host cannot read `offsets`, so with
 * them `steps` must be the rows of all sequences together. */
#include "kernel.cuh"

/* The best path that ends in one tag at one step. */
struct Path {
    float score;
    int from;
};

/* Ties go to the lowest tag. */
DEVICE Path best_of(const Path *paths, const float *moves, int64_t stride, int64_t tags) {
    Path best = {-INFINITY, 0};
    for (int64_t tag = 0; tag < tags; tag++) {
        const float score = paths[tag].score + moves[tag * stride];
        if (score > best.score) best = {score, (int)tag};
    }
    return best;
}

static __global__ void decode_paths(SHARED_ARGUMENT sampan_crf_args args, Path *paths, FaultReporter fail) {
    const sampan_batch &batch = args.batch;
    const int64_t tags = args.tags;
    for (int64_t sequence : blocks_along_x(batch.count)) {
        const int64_t start = batch.offsets ? batch.offsets[sequence] : sequence * batch.steps;
        const int64_t room = batch.offsets ? batch.offsets[sequence + 1] - start : batch.steps;
        int64_t length = batch.offsets ? room : batch.lengths[sequence];
        if (length < 0 || length > room) fail(length, room), length = 0;
        const int64_t end = start + length;
        for (int64_t padding : across_team(room - length)) args.out[end + padding] = 0;
        for (int64_t row = start; row < end; row++) {
            for (int64_t tag : across_team(tags)) {
                const Path best =
                    row == start ? Path{args.transitions[tag], 0}
                                 : best_of(paths + (row - 1) * tags, args.transitions + 2 * tags + tag, tags, tags);
                paths[row * tags + tag] = {best.score + args.in[row * tags + tag], best.from};
            }
            __syncthreads();
        }
        if (threadIdx.x > 0 || length == 0) continue;
        int64_t tag = best_of(paths + (end - 1) * tags, args.transitions + tags, 1, tags).from;
        for (int64_t row = end - 1; row >= start; row--) {
            args.out[row] = args.labels ? args.labels[row] == tag : tag;
            tag = paths[row * tags + tag].from;
        }
    }
}

KERNEL(crf) {
    const int64_t rows = args.batch.steps * (args.batch.offsets ? 1 : args.batch.count);
    const int64_t threads = min64(BLOCK, round_up(args.tags, WARP));
    launch(context, decode_paths, {args.batch.count * threads}, (unsigned)threads, args,
           context.scratch<Path>(RESULT_SLOT, rows * args.tags), context.reporter());
}
