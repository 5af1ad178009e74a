/* Attention without a score tensor. A block takes a tile of queries through all the keys, a tile at a time, and
 * rescales its sums whenever a row meets a larger score. It computes in float32 even where bfloat16 is allowed. */
#include "kernel.cuh"
#include "team.cuh"

/* Each thread holds WIDE x WIDE scores. The threads of a row of them are half a warp. */
constexpr int ACROSS = 16, DOWN = 8, THREADS = ACROSS * DOWN;
constexpr int QUERIES = DOWN * WIDE, KEYS = ACROSS * WIDE, DEPTH = 32;

/* The padding keeps lines aligned, and spreads a column over the banks. */
template <int LINES, int LENGTH> struct alignas(sizeof(Floats<WIDE>)) Tile {
    float at[LINES][LENGTH + WIDE];

    /* Reads along whichever axis is contiguous, and puts zeros past the matrix's edges. */
    DEVICE void fill(const float *corner, int64_t lines, int64_t line_stride, int64_t length, int64_t stride) {
        const int thread = threadIdx.y * ACROSS + threadIdx.x;
        const bool along = stride == 1;
        int line = along ? thread / LENGTH : thread % LINES, i = along ? thread % LENGTH : thread / LINES;
        const int line_step = along ? THREADS / LENGTH : 0, i_step = along ? 0 : THREADS / LINES;
        const int last_line = (int)min64(lines, LINES), last_i = (int)min64(length, LENGTH);
        const float *from = corner + line * line_stride + i * stride;
        const int64_t step = line_step * line_stride + i_step * stride;
#pragma unroll 8
        for (int turn = 0; turn < LINES * LENGTH / THREADS; turn++, line += line_step, i += i_step, from += step)
            at[line][i] = line < last_line && i < last_i ? __ldg(from) : 0;
    }
};

/* Adds the product of this thread's WIDE columns of `left` and its COLUMNS columns of `right`. */
template <int LINES, int LENGTH, int COLUMNS>
DEVICE void accumulate(const Tile<LINES, QUERIES> &left, const Tile<LINES, LENGTH> &right,
                       float (&sums)[WIDE][COLUMNS]) {
#pragma unroll 8
    for (int line = 0; line < LINES; line++) {
        const Floats<WIDE> a = load<WIDE>(&left.at[line][threadIdx.y * WIDE]);
        const Floats<COLUMNS> b = load<COLUMNS>(&right.at[line][threadIdx.x * COLUMNS]);
        UNROLLED_FOR (int i = 0; i < WIDE; i++)
            UNROLLED_FOR (int j = 0; j < COLUMNS; j++) sums[i][j] = fmaf(a.at[i], b.at[j], sums[i][j]);
    }
}

DEVICE float *head_of(const sampan_matrices &matrices, int64_t outer, int64_t inner) {
    return matrices.data + (outer * matrices.strides[0] + inner * matrices.strides[1]);
}

DEVICE bool is_hidden(const sampan_attention_args &args, float mask) {
    return args.zero_hidden_rows && mask == -INFINITY;
}

/* The sink's weight in a row whose largest score is given. */
DEVICE float sink_weight(const sampan_attention_args &args, int64_t outer, int64_t inner, int64_t row, float largest) {
    if (!args.sinks.data || row >= args.queries) return 0;
    return expf(head_of(args.sinks, outer, inner)[row * args.sinks.strides[2]] - largest);
}

/* One element of the result, in double precision: for where the products overflowed, or met a hidden NaN. */
DEVICE float attend_in_double(const sampan_attention_args &args, int64_t outer, int64_t inner, int64_t row,
                              int64_t column) {
    const int64_t *k = args.key.strides, *v = args.value.strides;
    const float *query = head_of(args.query, outer, inner) + row * args.query.strides[2];
    const float *keys = head_of(args.key, outer, inner), *values = head_of(args.value, outer, inner) + column * v[3];
    const float *mask = args.mask.data ? head_of(args.mask, outer, inner) + row * args.mask.strides[2] : nullptr;
    float largest = -INFINITY;
    double total = 0, sum = 0;
    ROLLED_FOR (int64_t key = 0; key < args.keys; key++) {
        const float added = mask ? mask[key] : 0, before = largest;
        if (is_hidden(args, added)) continue;
        double product = 0;
        ROLLED_FOR (int64_t i = 0; i < args.depth; i++) product += (double)query[i] * keys[i * k[2] + key * k[3]];
        const float scaled = (float)(product * args.scale), cap = (float)args.cap;
        const float score = (cap > 0 ? cap * tanhf(scaled / cap) : scaled) + added;
        largest = strict_max(largest, score);
        const float base = largest == -INFINITY ? 0 : largest;
        const double factor = expf(before - base), weight = expf(score - base);
        total = total * factor + weight, sum = sum * factor + weight * values[key * v[2]];
    }
    total += sink_weight(args, outer, inner, row, largest);
    return total > 0 || !args.zero_masked_rows ? (float)(sum / total) : 0;
}

/* The running softmax of one query. `total` and `visible` cover this thread's keys alone. */
struct Softmax {
    float largest = -INFINITY, total = 0;
    int visible = 0;

    /* Turns products into weights, and returns the factor for what was summed before. */
    DEVICE float weigh(const sampan_attention_args &args, float (&scores)[WIDE], const float *mask, int64_t first_key) {
        const float scale = (float)args.scale, cap = (float)args.cap, before = largest;
        UNROLLED_FOR (int j = 0; j < WIDE; j++) {
            const bool exists = first_key + j < args.keys;
            const float added = exists && mask ? mask[first_key + j] : 0;
            const float scaled = cap > 0 ? cap * tanhf(scores[j] * scale / cap) : scores[j] * scale;
            /* A product that is not finite makes the row NaN, so that it is computed again. */
            scores[j] = exists && !is_hidden(args, added) ? scaled + added + scores[j] * 0 : -INFINITY;
            visible |= exists && added != -INFINITY;
            largest = strict_max(largest, scores[j]);
        }
        largest = fold_lanes<ACROSS>(largest, Greatest());
        const float base = largest == -INFINITY ? 0 : largest, factor = expf(before - base);
        total *= factor;
        UNROLLED_FOR (int j = 0; j < WIDE; j++) total += scores[j] = expf(scores[j] - base);
        return factor;
    }
};

/* A block makes ACROSS * COLUMNS columns of the result, so wider values compute the scores again. */
template <int COLUMNS>
__global__ void __launch_bounds__(THREADS, 3) attend(SHARED_ARGUMENT sampan_attention_args args) {
    __shared__ Tile<DEPTH, QUERIES> queries;
    __shared__ Tile<DEPTH, KEYS> keys;
    __shared__ Tile<KEYS, QUERIES> weights;
    __shared__ Tile<KEYS, ACROSS * COLUMNS> values;
    const int64_t *q = args.query.strides, *k = args.key.strides, *v = args.value.strides;
    const int64_t query_tiles = ceil_div(args.queries, QUERIES);
    for (int64_t part : blocks_along_y(ceil_div(args.value_depth, ACROSS * COLUMNS))) {
        for (int64_t tile : blocks_along_x(args.batch[0] * args.batch[1] * query_tiles)) {
            const int64_t head = tile / query_tiles, outer = head / args.batch[1], inner = head % args.batch[1];
            const int64_t top = tile % query_tiles * QUERIES, left = part * ACROSS * COLUMNS;
            const int64_t first_query = top + threadIdx.y * WIDE;
            const float *mask = args.mask.data ? head_of(args.mask, outer, inner) : nullptr;
            Softmax rows[WIDE];
            float sums[WIDE][COLUMNS] = {};
            for (int64_t key = 0; key < args.keys; key += KEYS) {
                float scores[WIDE][WIDE] = {};
                for (int64_t d = 0; d < args.depth; d += DEPTH) {
                    if (key == 0 || args.depth > DEPTH)
                        queries.fill(head_of(args.query, outer, inner) + top * q[2] + d, args.depth - d, 1,
                                     args.queries - top, q[2]);
                    keys.fill(head_of(args.key, outer, inner) + d * k[2] + key * k[3], args.depth - d, k[2],
                              args.keys - key, k[3]);
                    __syncthreads();
                    accumulate(queries, keys, scores);
                    __syncthreads();
                }
                values.fill(head_of(args.value, outer, inner) + key * v[2] + left * v[3], args.keys - key, v[2],
                            args.value_depth - left, v[3]);
                UNROLLED_FOR (int i = 0; i < WIDE; i++) {
                    const bool masked = mask && first_query + i < args.queries;
                    const float *own = masked ? mask + (first_query + i) * args.mask.strides[2] : nullptr;
                    const float factor = rows[i].weigh(args, scores[i], own, key + threadIdx.x * WIDE);
                    UNROLLED_FOR (int j = 0; j < COLUMNS; j++) sums[i][j] *= factor;
                }
                UNROLLED_FOR (int j = 0; j < WIDE; j++)
                    store<WIDE>(&weights.at[threadIdx.x * WIDE + j][threadIdx.y * WIDE],
                                {scores[0][j], scores[1][j], scores[2][j], scores[3][j]});
                __syncthreads();
                accumulate(weights, values, sums);
                __syncthreads();
            }
            bool doubtful = false;
            UNROLLED_FOR (int i = 0; i < WIDE; i++) {
                const float total = fold_lanes<ACROSS>(rows[i].total, Sum()) +
                                    sink_weight(args, outer, inner, first_query + i, rows[i].largest);
                const bool hidden = fold_lanes<ACROSS>(rows[i].visible, Sum()) == 0;
                const bool zeros = hidden && (args.zero_masked_rows || args.zero_hidden_rows);
                UNROLLED_FOR (int j = 0; j < COLUMNS; j++) {
                    const int64_t column = left + threadIdx.x * COLUMNS + j;
                    if (first_query + i < args.queries && column < args.value_depth)
                        head_of(args.out, outer, inner)[(first_query + i) * args.out.strides[2] + column] =
                            zeros ? 0 : sums[i][j] / total;
                    doubtful |= !zeros && !(fabsf(sums[i][j] / total) < INFINITY);
                }
            }
            ROLLED_FOR (int at = 0; doubtful && at < WIDE * COLUMNS; at++) {
                const int64_t row = first_query + at / COLUMNS, column = left + threadIdx.x * COLUMNS + at % COLUMNS;
                if (row >= args.queries || column >= args.value_depth) continue;
                float &result = head_of(args.out, outer, inner)[row * args.out.strides[2] + column];
                if (!(fabsf(result) < INFINITY)) result = attend_in_double(args, outer, inner, row, column);
            }
        }
    }
}

KERNEL(attention) {
    const int columns = args.value_depth <= 2 * ACROSS ? 2 : 4;
    const int64_t tiles = args.batch[0] * args.batch[1] * ceil_div(args.queries, QUERIES);
    launch(context, columns == 2 ? attend<2> : attend<4>,
           {tiles * ACROSS, ceil_div(args.value_depth, ACROSS * columns) * DOWN}, dim3(ACROSS, DOWN), args);
}
