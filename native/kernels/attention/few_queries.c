/* A decoder's step has too few queries to pay for packing, so it reads the rows of keys and values as they lie.
 *
 * It may have fewer heads than threads, so each head's keys are cut into chunks. A chunk has a softmax of its own, and
 * the chunks are merged at the end. Their bounds depend on the number of keys alone. */
#include "rows.h"

enum { MOST_CHUNK_KEYS = 256, LEAST_CUT_KEYS = 64, ROWS_AHEAD = 24 };
enum { MOST_ROWS = REGISTERS == 32 ? 4 : 3, TILE_KEYS = 4, TILE_SUMS = 16 };
enum { VECTORS = REGISTERS / 8, LINE_FLOATS = CACHE_LINE / sizeof(float) };

/* One query's result over one chunk. */
typedef struct {
    float largest, scale, total; /* as in `exponent`, and the sum of the weights */
    _Alignas(CACHE_LINE) float sums[];
} partial_row;

typedef struct {
    const sampan_attention_args *args;
    int64_t chunk_keys, chunks, partial_bytes;
    char *partials; /* [heads, chunks, queries] */
} chunked_job;

INLINE partial_row *partial_at(const chunked_job *job, int64_t head, int64_t chunk, int64_t row) {
    return (partial_row *)(job->partials +
                           ((head * job->chunks + chunk) * job->args->queries + row) * job->partial_bytes);
}

typedef struct {
    const float *first;
    int64_t stride;
} strided_rows;

/* Memory is the limit, so it must never idle. Fetches a row that comes soon, of these `count` or of those after. */
INLINE void fetch_ahead(strided_rows rows, int64_t count, strided_rows after, int64_t row, int64_t floats) {
    const bool within = row + ROWS_AHEAD < count;
    const int64_t offset = within ? (row + ROWS_AHEAD) * rows.stride : (row + ROWS_AHEAD - count) * after.stride;
    const uintptr_t start = (uintptr_t)(within ? rows.first : after.first) + (uintptr_t)(offset * FLOAT_BYTES);
    for (int64_t i = 0; i < floats; i += LINE_FLOATS)
        __builtin_prefetch((void *)(start + (uintptr_t)(i * FLOAT_BYTES)), 0, 2);
}

INLINE void add_products(const int rows, const float *queries, int64_t query_stride, const float *const keys[TILE_KEYS],
                         int64_t at, const int64_t lanes, vec *sums) {
    vec parts[MOST_ROWS];
    UNROLLED_FOR (int r = 0; r < rows; r++) parts[r] = load_some(queries + r * query_stride + at, lanes);
    UNROLLED_FOR (int k = 0; k < TILE_KEYS; k++) {
        vec x = load_some(keys[k] + at, lanes);
        KEEP_IN_REGISTER(x);
        UNROLLED_FOR (int r = 0; r < rows; r++) sums[r * TILE_KEYS + k] = fmadd(parts[r], x, sums[r * TILE_KEYS + k]);
    }
}

INLINE void multiply_keys(const int rows, const sampan_attention_args *args, const float *queries, const float *key,
                          const float *value, int64_t keys, float scores[][MOST_CHUNK_KEYS]) {
    const int64_t stride = args->key.strides[3], query_stride = args->query.strides[2], depth = args->depth;
    const strided_rows values = {value, args->value.strides[2]};
    for (int64_t first = 0; first < keys; first += TILE_KEYS) {
        const float *tile[TILE_KEYS]; /* the last key stands in for missing ones */
        UNROLLED_FOR (int k = 0; k < TILE_KEYS; k++) tile[k] = key + min64(first + k, keys - 1) * stride;
        UNROLLED_FOR (int k = 0; k < TILE_KEYS; k++)
            fetch_ahead((strided_rows){key, stride}, keys, values, first + k, depth);
        vec sums[TILE_SUMS];
        UNROLLED_FOR (int i = 0; i < TILE_SUMS; i++) sums[i] = splat(0);
        int64_t at = 0;
        for (; at + LANES <= depth; at += LANES) add_products(rows, queries, query_stride, tile, at, LANES, sums);
        if (at < depth) add_products(rows, queries, query_stride, tile, at, depth - at, sums);
        float products[TILE_SUMS];
        UNROLLED_FOR (int i = 0; i < rows * TILE_KEYS; i += LANES) store(products + i, sum_each(sums + i));
        UNROLLED_FOR (int r = 0; r < rows; r++)
            memcpy(scores[r] + first, products + r * TILE_KEYS, TILE_KEYS * sizeof(float));
    }
}

static void score_keys(const sampan_attention_args *args, int64_t rows, const float *queries, const float *key,
                       const float *value, int64_t keys, float scores[][MOST_CHUNK_KEYS]) {
    for (int64_t row = 0; keys > 0 && row < rows; row++) store(scores[row] + (keys - 1) / LANES * LANES, splat(0));
    UNROLLED_FOR (int count = 1; count <= MOST_ROWS; count++)
        if (count == rows) multiply_keys(count, args, queries, key, value, keys, scores);
}

/* VECTORS vectors of each row's weighted sum, of which `width` lanes exist. */
INLINE void add_values(const int rows, const int64_t width, const sampan_attention_args *args, const float *value,
                       int64_t keys, float weights[][MOST_CHUNK_KEYS], strided_rows next_keys, float *out,
                       int64_t out_stride) {
    const int64_t stride = args->value.strides[2];
    vec sums[MOST_ROWS][VECTORS];
    UNROLLED_FOR (int r = 0; r < rows; r++)
        UNROLLED_FOR (int v = 0; v < VECTORS; v++) sums[r][v] = splat(0);
    for (int64_t k = 0; k < keys; k++) {
        fetch_ahead((strided_rows){value, stride}, keys, next_keys, k, VECTORS * LANES);
        UNROLLED_FOR (int v = 0; v < VECTORS; v++) {
            if (v * LANES >= width) break;
            vec x = load_some(value + k * stride + v * LANES, width - v * LANES);
            KEEP_IN_REGISTER(x);
            UNROLLED_FOR (int r = 0; r < rows; r++) sums[r][v] = fmadd(splat(weights[r][k]), x, sums[r][v]);
        }
    }
    UNROLLED_FOR (int r = 0; r < rows; r++)
        UNROLLED_FOR (int v = 0; v < VECTORS; v++)
            if (v * LANES < width) store(out + r * out_stride + v * LANES, sums[r][v]);
}

static void weigh_values(const sampan_attention_args *args, int64_t rows, const float *value, int64_t keys,
                         float weights[][MOST_CHUNK_KEYS], strided_rows next_keys, float *out, int64_t out_stride) {
    for (int64_t i = 0; i < args->value_depth; i += VECTORS * LANES) {
        const int64_t width = args->value_depth - i;
        const strided_rows next = {next_keys.first + (i < args->depth ? i : 0), next_keys.stride};
        UNROLLED_FOR (int count = 1; count <= MOST_ROWS; count++) {
            if (count != rows) continue;
            if (width >= VECTORS * LANES)
                add_values(count, VECTORS * LANES, args, value + i, keys, weights, next, out + i, out_stride);
            else
                add_values(count, width, args, value + i, keys, weights, next, out + i, out_stride);
        }
    }
}

static void attend_to_chunk(const chunked_job *job, int64_t head, int64_t chunk, int64_t first, int64_t rows) {
    const sampan_attention_args *args = job->args;
    key_range range = {chunk * job->chunk_keys, min64((chunk + 1) * job->chunk_keys, args->keys)};
    if (args->zero_hidden_rows) range = visible_keys(args, head, first, rows, range);
    const int64_t keys = range.end - range.begin;
    for (int64_t row = 0; keys == 0 && row < rows; row++)
        *partial_at(job, head, chunk, first + row) = (partial_row){.largest = -INFINITY, .scale = 1};
    const float *key = matrix_row(&args->key, args->batch, head, 0) + range.begin * args->key.strides[3];
    const float *value = matrix_row(&args->value, args->batch, head, range.begin);

    _Alignas(CACHE_LINE) float scores[MOST_ROWS][MOST_CHUNK_KEYS];
    score_keys(args, rows, matrix_row(&args->query, args->batch, head, first), key, value, keys, scores);
    for (int64_t row = 0; keys > 0 && row < rows; row++) {
        const float *mask = args->mask.data ? matrix_row(&args->mask, args->batch, head, first + row) : NULL;
        exponent e = prepare_row(args, scores[row], keys, mask ? mask + range.begin : NULL);
        partial_row *partial = partial_at(job, head, chunk, first + row);
        partial->largest = e.largest, partial->scale = e.scale;
        if (e.largest == -INFINITY) e.largest = 0; /* so that the weights are zeros */
        partial->total = raise_row(scores[row], 0, keys, e);
    }
    const bool is_last = chunk + 1 == job->chunks;
    const int64_t next_head = min64(head + is_last, args->batch[0] * args->batch[1] - 1);
    const float *next =
        matrix_row(&args->key, args->batch, next_head, 0) + (is_last ? 0 : range.end) * args->key.strides[3];
    weigh_values(args, rows, value, keys, scores, (strided_rows){next, args->key.strides[3]},
                 partial_at(job, head, chunk, first)->sums, job->partial_bytes / FLOAT_BYTES);
}

/* A row without any key comes out as NaN here, and the double-precision path knows what it should be. */
static void merge_chunks(sampan_context *context, const chunked_job *job, int64_t head, float *room) {
    const sampan_attention_args *args = job->args;
    const int64_t width = args->value_depth;
    for (int64_t row = 0; row < args->queries; row++) {
        const float scale = partial_at(job, head, 0, row)->scale;
        float largest = -INFINITY, total = 0, *out = matrix_row(&args->out, args->batch, head, row);
        for (int64_t chunk = 0; chunk < job->chunks; chunk++)
            largest = fmaxf(largest, partial_at(job, head, chunk, row)->largest);
        for (int64_t chunk = 0; chunk < job->chunks; chunk++) {
            const partial_row *partial = partial_at(job, head, chunk, row);
            const float factor = partial->largest == largest ? 1 : expf((partial->largest - largest) * scale);
            total += factor * partial->total;
            for (int64_t i = 0; i < width; i += LANES)
                store_some(
                    out + i,
                    fmadd(splat(factor), load(partial->sums + i), chunk ? load_some(out + i, width - i) : splat(0)),
                    width - i);
        }
        total += sink_weight(args, head, row, largest * scale);
        finish_row(context, args, head, row, args->keys, out, 1 / total, room);
    }
}

PRODUCT_RANGE(merge_heads, chunked_job) {
    float *room = thread_scratch(context, thread, job->args->keys * FLOAT_BYTES);
    for (int64_t head = begin; room && head < end; head++) merge_chunks(context, job, head, room);
}

PRODUCT_RANGE(attend_to_chunks, chunked_job) {
    const int64_t queries = job->args->queries, rows = even_block(queries, MOST_ROWS, 1);
    for (int64_t index = begin; index < end; index++)
        for (int64_t first = 0; first < queries; first += rows)
            attend_to_chunk(job, index / job->chunks, index % job->chunks, first, min64(rows, queries - first));
    if (job->chunks == 1) merge_heads(context, thread, job, begin, end);
}

void attend_with_few_queries(sampan_context *context, const sampan_attention_args *args) {
    const int64_t heads = args->batch[0] * args->batch[1];
    const int64_t wanted = args->keys < LEAST_CUT_KEYS ? 1 : round_up(ceil_div(args->keys, MOST_CHUNK_KEYS), 2);
    chunked_job job = {.args = args, .chunk_keys = round_up(ceil_div(args->keys, wanted), LANES)};
    job.chunks = ceil_div(args->keys, job.chunk_keys);
    job.partial_bytes = (int64_t)sizeof(partial_row) + round_up(args->value_depth, LINE_FLOATS) * FLOAT_BYTES;
    job.partials = shared_scratch(context, heads * job.chunks * args->queries * job.partial_bytes);
    if (!job.partials) return;
    /* A cache is seldom near the core, so a key costs its fetch as well. */
    const double per_key = (double)(args->depth + args->value_depth) * (0.5 + (double)args->queries / LANES);
    parallel_for(context, heads * job.chunks, 200 + (double)job.chunk_keys * per_key, attend_to_chunks, &job);
    if (job.chunks > 1)
        parallel_for(context, heads, (double)(job.chunks * args->queries * (20 + args->value_depth / LANES)),
                     merge_heads, &job);
}
