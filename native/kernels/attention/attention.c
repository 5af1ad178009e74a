/* Attention without a score tensor: a few queries at a time go through both products while their scores are in
 * the cache. Heads are addressed by their strides, so nothing is transposed beforehand.
 *
 * The scale and the softmax's divisor are applied after their products, which may therefore overflow where the graph
 * does not. So a row that is not finite is computed again, in double precision. */
#include "products/gemm.h"
#include "products/matrices.h"
#include "reductions/softmax.h"

/* softmax(query * key * scale + mask) * value. `key` is [depth, keys]; it and `value` may have any strides. */
typedef struct {
    const sampan_matrices query, key, value, mask;
    sampan_matrices out;
    int64_t batch[2];
    int64_t queries, keys, depth, value_depth;
    double scale, cap;        /* a cap above 0 squeezes the scaled scores to cap * tanh(score / cap) */
    int64_t zero_masked_rows; /* a row whose softmax is NaN gives zeros */
    int64_t zero_hidden_rows; /* a key whose mask is -infinity does not count, and a row without keys gives zeros */
    int64_t format;           /* that keys and values are packed in, from floats */
} sampan_attention_args;

enum { FEW_QUERIES = 3, MOST_WEIGHED_ROWS = 8, WEIGHED_FLOATS = 4096 };

/* A thread asks for its scratch once, since a second request need not keep the head that is packed there. */
typedef struct {
    float *scratch;
    int64_t head, keys;
} packed_head;

typedef struct {
    const sampan_attention_args *args;
    const gemm_tile *tile;
    int64_t block_queries, part_queries, parts; /* a head is cut into parts for the threads, and those into blocks */
    packed_head *packed;                        /* for each thread */
} attention_job;

/* A row of weights is exp((scores - largest) * scale). */
typedef struct {
    float largest, scale;
    vec doubt; /* 0, or NaN if a product is not finite */
} exponent;

/* The keys up to the last that any of these rows sees. The slots after it may hold anything. */
static int64_t keys_in_use(const sampan_attention_args *args, int64_t head, int64_t first_row, int64_t rows) {
    if (!args->zero_hidden_rows || !args->mask.data) return args->keys;
    int64_t used = 1;
    for (int64_t row = args->mask.strides[2] ? rows - 1 : 0; row >= 0; row--) {
        const float *mask = matrix_row(&args->mask, args->batch, head, first_row + row);
        int64_t end = args->keys;
        while (end > used && mask[end - 1] == -INFINITY) end--;
        used = end;
    }
    return used;
}

/* One row, in the order of the definition. */
static void attend_in_double(const sampan_attention_args *args, int64_t head, int64_t row, int64_t keys,
                             float *scores) {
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
    double total = 0;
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

/* Normalises a row of the result. `scores` is room for its keys. */
INLINE void finish_row(sampan_context *context, const sampan_attention_args *args, int64_t head, int64_t row,
                       int64_t keys, float *out, float factor, float *scores) {
    const int64_t width = args->value_depth;
    vec doubt = splat(0);
    for (int64_t i = 0; i < width; i += LANES) {
        const vec x = load_some(out + i, width - i) * factor;
        store_some(out + i, x, width - i);
        doubt += nan_unless_finite(x);
    }
    if (any_lane(doubt != doubt) && !must_stop(context, 100 + 4 * (double)(keys * (args->depth + width))))
        attend_in_double(args, head, row, keys, scores);
}

/* Applies the cap and the mask, and fills the last vector with -infinity. Without them, the scale can wait. */
INLINE exponent prepare_row(const sampan_attention_args *args, float *scores, int64_t keys, const float *mask) {
    const int64_t whole = keys / LANES * LANES;
    const float scale = (float)(args->cap > 0 ? args->cap : args->scale);
    for (int64_t i = 0; args->cap > 0 && i < keys; i += LANES) {
        const vec x = load(scores + i);
        store(scores + i, vtanh(x * (float)(args->scale / args->cap)) + nan_unless_finite(x));
    }
    const bool untouched = !mask && scale >= 0x1p-60f && scale <= 1;
    vec largest = splat(-INFINITY), other = largest, doubt = splat(0), other_doubt = doubt;
    if (whole < keys) {
        vec x = load(scores + whole);
        doubt = nan_unless_finite(x);
        if (!untouched) x = x * scale + (mask ? load_part(mask + whole, keys - whole) : splat(0));
        store(scores + whole, largest = choose(first_lanes(keys - whole), x, largest));
    }
    TWICE_UNROLLED_FOR (int64_t i = 0; i < whole; i += LANES) {
        vec x = load(scores + i);
        const vec so_far = fmadd(x, splat(0), other_doubt);
        other_doubt = doubt, doubt = so_far;
        if (!untouched) store(scores + i, x = mask ? x * scale + load(mask + i) : x * scale);
        x = vmax(x, other), other = largest, largest = x; /* two chains, since a maximum takes several cycles */
    }
    return (exponent){max_lanes(vmax(other, largest)), untouched ? scale : 1, doubt + other_doubt};
}

/* Writes the weights over the scores, and returns their sum. */
INLINE float raise_row(float *scores, int64_t keys, exponent e) {
    enum { BLOCK = 256 * LANES }; /* summing by blocks keeps long rows accurate */
    const float lowest = -88 / e.scale, factor = 1.44269504f * e.scale;
#define WEIGHTS(at) power_of_two(vmax(splat(lowest), load(scores + (at)) - e.largest), factor, 0)
    vec total = e.doubt;
    int64_t i = 0;
    while (i + LANES < keys) {
        vec sum = splat(0);
        for (const int64_t end = min64(keys, i + BLOCK); i + LANES < end; i += 2 * LANES) {
            const vec first = WEIGHTS(i), second = WEIGHTS(i + LANES);
            store(scores + i, first), store(scores + i + LANES, second);
            sum += first + second;
        }
        total += sum;
    }
    if (i < keys) {
        const vec last = WEIGHTS(i);
        store(scores + i, last);
        total += last;
    }
    return sum_lanes(total);
}

/* Turns scores into unnormalised weights, and gives the factors that normalise them. Short rows go through each stage
 * several at a time, so that the processor overlaps their long chains. */
static void weigh_rows(const sampan_attention_args *args, float *scores, int64_t pitch, int64_t rows, int64_t keys,
                       const float *mask, float *factors) {
    const int64_t together = clamp64(WEIGHED_FLOATS / max64(1, keys), 1, MOST_WEIGHED_ROWS);
    const int64_t mask_stride = args->mask.strides[2];
    for (int64_t first = 0; first < rows; first += together) {
        const int64_t end = min64(first + together, rows);
        exponent exponents[MOST_WEIGHED_ROWS];
        for (int64_t row = first; row < end; row++)
            exponents[row - first] = prepare_row(args, scores + row * pitch, keys, advance(mask, row * mask_stride));
        for (int64_t row = first; row < end; row++) {
            float *weights = scores + row * pitch;
            const float sum = raise_row(weights, keys, exponents[row - first]);
            const bool blank = !(sum > 0) && (args->zero_masked_rows || args->zero_hidden_rows) && mask &&
                               largest_of(mask + row * mask_stride, keys) == -INFINITY;
            factors[row] = blank ? 1 : 1 / sum;
            if (blank) memset(weights, 0, (size_t)keys * sizeof(float));
        }
    }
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
        const int64_t keys = packed->head == head ? packed->keys : keys_in_use(args, head, 0, args->queries);
        if (packed->head != head) {
            packed->head = head, packed->keys = keys;
            pack_panels(matrix_row(&args->key, args->batch, head, 0), args->depth, args->key.strides[2], keys,
                        args->key.strides[3], key_panels, args->depth * PANEL);
            pack_panels(matrix_row(&args->value, args->batch, head, 0), keys, args->value.strides[2], args->value_depth,
                        args->value.strides[3], value_panels, keys * PANEL);
            if (format->pack) {
                format->pack(key_panels, key_panels, ceil_div(keys, PANEL), args->depth);
                format->pack(value_panels, value_panels, ceil_div(args->value_depth, PANEL), keys);
            }
        }
        const int64_t last = min64(first + job->part_queries, args->queries);
        for (int64_t query = first; query < last; query += job->block_queries) {
            const int64_t rows = min64(job->block_queries, last - query);
            if (query > first && must_stop(context, (double)(rows * keys))) return;
            const float *mask = args->mask.data ? matrix_row(&args->mask, args->batch, head, query) : NULL;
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
                     .panels = key_panels,
                     .out = scores,
                     .out_stride = pitch,
                 });
            weigh_rows(args, scores, pitch, rows, keys, mask, factors);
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
                     .panels = value_panels,
                     .following = key_panels,
                     .out = out,
                     .out_stride = args->out.strides[2],
                 });
            for (int64_t row = 0; row < rows; row++)
                finish_row(context, args, head, query + row, keys, out + row * args->out.strides[2], factors[row],
                           scores);
        }
    }
}

/* A decoder's step has too few queries to pay for packing, so it reads the rows of keys and values as they lie. */
PRODUCT_RANGE(attend_singly, sampan_attention_args) {
    enum { SUMS = 4 };
    const int64_t depth = job->depth, width = job->value_depth;
    float *scores = thread_scratch(context, thread, round_up(job->keys, LANES) * (int64_t)sizeof(float));
    if (!scores) return;
    for (int64_t index = begin; index < end; index++) {
        const int64_t head = index / job->queries, row = index % job->queries, keys = keys_in_use(job, head, row, 1);
        const float *query = matrix_row(&job->query, job->batch, head, row);
        const float *key = matrix_row(&job->key, job->batch, head, 0);
        store(scores + (keys - 1) / LANES * LANES, splat(0));
        for (int64_t k = 0; k < keys; k++) {
            vec sum = splat(0);
            for (int64_t i = 0; i < depth; i += LANES)
                sum = fmadd(load_some(query + i, depth - i), load_some(key + k * job->key.strides[3] + i, depth - i),
                            sum);
            scores[k] = sum_lanes(sum);
        }
        float factor;
        weigh_rows(job, scores, 0, 1, keys, job->mask.data ? matrix_row(&job->mask, job->batch, head, row) : NULL,
                   &factor);
        const float *value = matrix_row(&job->value, job->batch, head, 0);
        float *out = matrix_row(&job->out, job->batch, head, row);
        for (int64_t first = 0; first < width; first += SUMS * LANES) {
            vec sums[SUMS] = {0};
            for (int64_t k = 0; k < keys; k++)
                UNROLLED_FOR (int64_t s = 0; s < SUMS; s++) {
                    const int64_t i = first + s * LANES;
                    if (i < width)
                        sums[s] = fmadd(splat(scores[k]), load_some(value + k * job->value.strides[2] + i, width - i),
                                        sums[s]);
                }
            for (int64_t s = 0, i = first; s < SUMS && i < width; s++, i += LANES)
                store_some(out + i, sums[s], width - i);
        }
        finish_row(context, job, head, row, keys, out, factor, scores);
    }
}

BANDS(attention) {
    cut_matrices(cut, &args->query, args->batch, args->queries, args->depth);
    cut_matrices(cut, &args->key, args->batch, args->depth, args->keys);
    cut_matrices(cut, &args->value, args->batch, args->keys, args->value_depth);
    cut_matrices(cut, &args->mask, args->batch, args->queries, args->keys);
    cut_matrices(cut, &args->out, args->batch, args->queries, args->value_depth);
}

KERNEL(attention, .bands = attention_bands) {
    const int64_t heads = args->batch[0] * args->batch[1];
    if (args->queries <= FEW_QUERIES && args->key.strides[2] == 1 && args->value.strides[3] == 1) {
        const double cycles = 100 + (double)args->keys * (4 + (double)(args->depth + args->value_depth) / LANES);
        parallel_for(context, heads * args->queries, cycles, attend_singly, args);
        return;
    }
    const int64_t fitting = context->l2_bytes / 4 / (max64(1, args->keys) * (int64_t)sizeof(float));
    const int64_t wanted = context->threads == 1 ? 1 : ceil_div(4 * context->threads, heads);
    packed_head packed[MAX_THREADS];
    for (int thread = 0; thread < context->threads; thread++) packed[thread] = (packed_head){.head = -1};
    const gemm_sizes sizes = {args->queries, args->depth, args->keys};
    attention_job job = {args, choose_tile(context, format_at(args->format), sizes), .packed = packed};
    const int64_t height = job.tile->rows;
    /* A part that another thread takes packs the keys again, which takes many queries to pay for. */
    job.part_queries = round_up(ceil_div(args->queries, clamp64(args->queries / 48, 1, wanted)), height);
    job.parts = ceil_div(args->queries, job.part_queries);
    job.block_queries = even_block(job.part_queries, clamp64(fitting, 2 * height, 8 * height), height);
    double vectors = (double)job.part_queries * (double)ceil_div(args->keys, LANES);
    parallel_for(context, heads * job.parts, 500 + vectors * (12 + (double)(args->depth + args->value_depth) / 2),
                 attend_parts, &job);
}
