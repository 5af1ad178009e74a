/* Attention without a score tensor: a few queries at a time go through both products while their scores are in
 * the cache. Heads are addressed by their strides, so nothing is transposed beforehand. */
#include "products/gemm.h"
#include "rows.h"

enum { FEW_QUERIES = 3, FEW_QUERIES_ON_A_CACHE = 16, MOST_WEIGHED_ROWS = 8, WEIGHED_FLOATS = 4096 };
enum { SKIPPED_KEYS = 32 }; /* keys are skipped in whole steps of every sum, so that no bit depends on the blocks */

/* A thread asks for its scratch once, since a second request need not keep the head that is packed there. */
typedef struct {
    float *scratch;
    int64_t head, keys;
    bool may_skip; /* the keys that the mask hides */
} packed_head;

typedef struct {
    const sampan_attention_args *args;
    const gemm_tile *tile;
    int64_t block_queries, part_queries, parts; /* a head is cut into parts for the threads, and those into blocks */
    int64_t members;                            /* neighbouring heads with the same keys and values */
    packed_head *packed;                        /* for each thread */
} attention_job;

/* Turns scores into unnormalised weights, and gives the factors that normalise them. Short rows go through each stage
 * several at a time, so that the processor overlaps their long chains. */
static void weigh_rows(const sampan_attention_args *args, int64_t head, int64_t query, int64_t rows, key_range range,
                       float *scores, int64_t pitch, float *factors) {
    const int64_t keys = range.end - range.begin;
    const float *mask = args->mask.data ? matrix_row(&args->mask, args->batch, head, query) + range.begin : NULL;
    const int64_t together = clamp64(WEIGHED_FLOATS / max64(1, keys), 1, MOST_WEIGHED_ROWS);
    const int64_t mask_stride = args->mask.strides[2];
    for (int64_t first = 0; first < rows; first += together) {
        const int64_t end = min64(first + together, rows);
        exponent exponents[MOST_WEIGHED_ROWS];
        for (int64_t row = first; row < end; row++)
            exponents[row - first] = prepare_row(args, scores + row * pitch, keys, advance(mask, row * mask_stride));
        for (int64_t row = first; row < end; row++) {
            float *weights = scores + row * pitch;
            const exponent e = exponents[row - first];
            const float sum = raise_row(weights, range.begin, keys, e);
            const bool blank = !(sum > 0) && (args->zero_masked_rows || args->zero_hidden_rows) && mask &&
                               largest_of(mask + row * mask_stride, keys) == -INFINITY;
            factors[row] = blank ? 1 : 1 / (sum + sink_weight(args, head, query + row, e.largest * e.scale));
            if (blank) memset(weights, 0, (size_t)keys * sizeof(float));
        }
    }
}

/* Whether all lie within 2^30, so that no score comes near what a mask takes off. */
static bool are_moderate(const float *values, int64_t count) {
    ivec large = {0};
    for (int64_t i = 0; i < count; i += LANES) large |= ~(vabs(load_some(values + i, count - i)) < 0x1p30f);
    return !any_lane(large);
}

static void pack_head(const attention_job *job, int64_t head, packed_head *packed, float *key_panels,
                      float *value_panels) {
    const sampan_attention_args *args = job->args;
    const weight_format *format = job->tile->format;
    const key_range all = {0, args->keys};
    /* The slots after the last key in use may hold anything. */
    const int64_t keys =
        args->zero_hidden_rows ? max64(1, visible_keys(args, head, 0, args->queries, all).end) : all.end;
    pack_panels(matrix_row(&args->key, args->batch, head, 0), args->depth, args->key.strides[2], keys,
                args->key.strides[3], key_panels, args->depth * PANEL);
    pack_panels(matrix_row(&args->value, args->batch, head, 0), keys, args->value.strides[2], args->value_depth,
                args->value.strides[3], value_panels, keys * PANEL);
    packed->head = head / job->members, packed->keys = keys, packed->may_skip = args->zero_hidden_rows;
    if (!packed->may_skip && args->mask.data && keys > SKIPPED_KEYS &&
        fabs(args->scale) * (double)args->depth < 0x1p30) {
        const key_range seen = visible_keys(args, head, 0, 1, all);
        packed->may_skip = seen.end - seen.begin <= keys - SKIPPED_KEYS / 2 &&
                           are_moderate(key_panels, round_up(keys, PANEL) * args->depth) &&
                           are_moderate(value_panels, round_up(args->value_depth, PANEL) * keys);
    }
    if (format->pack) {
        format->pack(key_panels, key_panels, ceil_div(keys, PANEL), args->depth);
        format->pack(value_panels, value_panels, ceil_div(args->value_depth, PANEL), keys);
    }
}

/* Under a causal mask or a window, a block of queries needs only some of the keys. */
static key_range keys_of_block(const sampan_attention_args *args, const packed_head *packed, int64_t head,
                               int64_t query, int64_t rows) {
    const key_range all = {0, packed->keys};
    if (!packed->may_skip) return all;
    for (int64_t row = 0; !args->zero_hidden_rows && row < rows; row++)
        if (!are_moderate(matrix_row(&args->query, args->batch, head, query + row), args->depth)) return all;
    const key_range seen = visible_keys(args, head, query, rows, all);
    return (key_range){seen.begin / SKIPPED_KEYS * SKIPPED_KEYS,
                       min64(round_up(max64(1, seen.end), SKIPPED_KEYS), all.end)};
}

PRODUCT_RANGE(attend_parts, attention_job) {
    const sampan_attention_args *args = job->args;
    const int64_t key_floats = round_up(args->keys, PANEL) * args->depth;
    const int64_t value_floats = round_up(args->value_depth, PANEL) * args->keys;
    const int64_t pitch = (ceil_div(args->keys, PANEL) | 1) * PANEL; /* odd, so that rows do not share cache sets */
    const int64_t floats = key_floats + value_floats + job->block_queries * (pitch + 1 + args->depth);
    packed_head *packed = &job->packed[thread];
    if (!packed->scratch) packed->scratch = thread_scratch(context, thread, floats * (int64_t)sizeof(float));
    float *key_panels = packed->scratch;
    if (!key_panels) return;
    float *value_panels = key_panels + key_floats, *scores = value_panels + value_floats;
    float *factors = scores + job->block_queries * pitch, *converted = factors + job->block_queries;
    const weight_format *format = job->tile->format;
    const int64_t depth = items_of(format, args->depth);

    for (int64_t index = begin; index < end; index++) {
        const int64_t head = index / job->parts, first = index % job->parts * job->part_queries;
        if (packed->head != head / job->members) pack_head(job, head, packed, key_panels, value_panels);
        const int64_t last = min64(first + job->part_queries, args->queries);
        for (int64_t query = first; query < last; query += job->block_queries) {
            const int64_t rows = min64(job->block_queries, last - query);
            const key_range range = keys_of_block(args, packed, head, query, rows);
            const int64_t keys = range.end - range.begin;
            if (query > first && must_stop(context, (double)(rows * keys))) return;
            float *out = matrix_row(&args->out, args->batch, head, query);
            const float *queries = matrix_row(&args->query, args->batch, head, query);
            for (int64_t row = 0; format->convert_row && row < rows; row++)
                format->convert_row(queries + row * args->query.strides[2], converted + row * depth, args->depth);
            gemm(context, thread,
                 &(gemm_block){
                     .tile = job->tile,
                     .in = format->convert_row ? converted : queries,
                     .in_stride = format->convert_row ? depth : args->query.strides[2],
                     .rows = rows,
                     .taps = 1,
                     .depth = depth,
                     .columns = round_up(keys, LANES),
                     .panels = panels_from(format, key_panels, depth, range.begin),
                     .out = scores,
                     .out_stride = pitch,
                 });
            weigh_rows(args, head, query, rows, range, scores, pitch, factors);
            for (int64_t row = 0; format->convert_row && row < rows; row++)
                format->convert_row(scores + row * pitch, scores + row * pitch, keys);
            gemm(context, thread,
                 &(gemm_block){
                     .tile = job->tile,
                     .in = scores,
                     .in_stride = pitch,
                     .rows = rows,
                     .taps = 1,
                     .depth = items_of(format, keys),
                     .columns = args->value_depth,
                     .panels = (char *)value_panels + panel_bytes(format, items_of(format, range.begin)),
                     .panel_depth = items_of(format, packed->keys),
                     .following = key_panels,
                     .out = out,
                     .out_stride = args->out.strides[2],
                 });
            for (int64_t row = 0; row < rows; row++)
                finish_row(context, args, head, query + row, packed->keys, out + row * args->out.strides[2],
                           factors[row], scores);
        }
    }
}

BANDS(attention) {
    cut_matrices(cut, &args->query, args->batch, args->queries, args->depth);
    cut_matrices(cut, &args->key, args->batch, args->depth, args->keys);
    cut_matrices(cut, &args->value, args->batch, args->keys, args->value_depth);
    cut_matrices(cut, &args->mask, args->batch, args->queries, args->keys);
    cut_matrices(cut, &args->sinks, args->batch, args->queries, 1);
    cut_matrices(cut, &args->out, args->batch, args->queries, args->value_depth);
}

KERNEL(attention, .bands = attention_bands) {
    const int64_t heads = args->batch[0] * args->batch[1];
    const bool few = args->queries <= clamp64(args->keys / 4, FEW_QUERIES, FEW_QUERIES_ON_A_CACHE);
    if (few && args->key.strides[2] == 1 && args->value.strides[3] == 1) {
        attend_with_few_queries(context, args);
        return;
    }
    const int64_t fitting = context->l2_bytes / 4 / (max64(1, args->keys) * (int64_t)sizeof(float));
    /* Where the mask differs from row to row, so may the work, and more parts even it out. */
    const int64_t wanted =
        context->threads == 1 ? 1 : ceil_div((args->mask.strides[2] ? 16 : 4) * context->threads, heads);
    packed_head packed[MAX_THREADS];
    for (int thread = 0; thread < context->threads; thread++) packed[thread] = (packed_head){.head = -1};
    const gemm_sizes sizes = {args->queries, args->depth, max64(args->keys, PANEL)}; /* one tile for both products */
    attention_job job = {args, choose_tile(context, format_at(args->format), sizes), .packed = packed};
    const bool shared = !args->key.strides[1] && !args->value.strides[1] && !args->mask.strides[1];
    job.members = shared ? args->batch[1] : 1;
    const int64_t height = job.tile->rows;
    /* A part that another thread takes packs the keys again, which takes many queries to pay for. */
    job.part_queries = round_up(ceil_div(args->queries, clamp64(args->queries / 48, 1, wanted)), height);
    job.parts = ceil_div(args->queries, job.part_queries);
    job.block_queries = even_block(job.part_queries, clamp64(fitting, 2 * height, 8 * height), height);
    double vectors = (double)job.part_queries * (double)ceil_div(args->keys, LANES);
    parallel_for(context, heads * job.parts, 500 + vectors * (12 + (double)(args->depth + args->value_depth) / 2),
                 attend_parts, &job);
}
