/* Decision trees. Several walks go side by side and take no branch, since no predictor can guess a tree's way. */
#include "kernel.h"

/* A leaf leads to itself. */
typedef struct {
    double split;
    int32_t feature;
    int32_t children[3]; /* for a value above the split, for one up to it, and for NaN */
} tree_node;

typedef struct {
    const void *in, *nodes;
    const int32_t *roots;
    const int32_t *vote_starts, *vote_targets; /* the votes of a leaf end where those of the next start */
    const double *vote_weights;
    void *out;
    int64_t rows, features, trees, targets, first_leaf, item_bytes;
    int64_t extreme; /* 1 for the largest vote and -1 for the least, in the place of the sum */
    double divisor;
} sampan_forest_args;

enum { WALKS = 8, BLOCK_ROWS = 64 };

INLINE void descend(const tree_node *nodes, int32_t first_leaf, const double *const *rows, int32_t *at) {
    for (int32_t lowest = 0; lowest < first_leaf;) {
        lowest = INT32_MAX;
        UNROLLED_FOR (int i = 0; i < WALKS; i++) {
            const tree_node *node = &nodes[at[i]];
            const double x = rows[i][node->feature];
            at[i] = node->children[(x <= node->split) + 2 * (x != x)];
            lowest = at[i] < lowest ? at[i] : lowest;
        }
    }
}

INLINE void add_votes(const sampan_forest_args *args, int64_t leaf, double *scores) {
    for (int32_t vote = args->vote_starts[leaf]; vote < args->vote_starts[leaf + 1]; vote++) {
        double *score = scores + args->vote_targets[vote];
        const double weight = args->vote_weights[vote];
        *score = !args->extreme ? *score + weight : args->extreme > 0 ? fmax(*score, weight) : fmin(*score, weight);
    }
}

/* All rows pass one tree while it is in the cache. */
static void score_rows(const sampan_forest_args args, const double *values, int64_t count, double *scores) {
    for (int64_t tree = 0, row = 0; tree < args.trees;) {
        const double *rows[WALKS];
        double *own_scores[WALKS];
        int32_t at[WALKS];
        const int64_t walks = min64(WALKS, (args.trees - tree) * count - row);
        UNROLLED_FOR (int i = 0; i < WALKS; i++) {
            rows[i] = values + row * args.features, own_scores[i] = scores + row * args.targets;
            at[i] = args.roots[min64(tree, args.trees - 1)];
            if (++row == count) row = 0, tree++;
        }
        descend(args.nodes, (int32_t)args.first_leaf, rows, at);
        for (int64_t i = 0; i < walks; i++) add_votes(&args, at[i] - args.first_leaf, own_scores[i]);
    }
}

RANGE(score_range, sampan_forest_args) {
    const int64_t most = min64(BLOCK_ROWS, end - begin), features = job->features, targets = job->targets;
    double *values = thread_scratch(context, thread, most * (features + targets) * (int64_t)sizeof(double));
    for (int64_t count; values && begin < end; begin += count) {
        double *scores = values + most * features;
        count = min64(most, end - begin);
        for (int64_t i = 0, at = begin * features; i < count * features; i++, at++)
            values[i] = job->item_bytes == 4 ? ((const float *)job->in)[at] : ((const double *)job->in)[at];
        for (int64_t i = 0; i < count * targets; i++) scores[i] = job->extreme ? NAN : 0;
        score_rows(*job, values, count, scores);
        for (int64_t i = 0, at = begin * targets; i < count * targets; i++, at++) {
            const double score = job->extreme && isnan(scores[i]) ? 0 : scores[i] / job->divisor;
            if (job->item_bytes == 4)
                ((float *)job->out)[at] = (float)score;
            else
                ((double *)job->out)[at] = score;
        }
    }
}

KERNEL(forest) { parallel_for(context, args->rows, (double)(args->features + 30 * args->trees), score_range, args); }
