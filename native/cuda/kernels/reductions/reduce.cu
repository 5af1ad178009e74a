/* Sums, products and extremes along an axis. A long axis is folded in parts whose results are folded again, which
 * fills the device whatever the shape, and needs no atomics. */
#include "kernel.cuh"
#include "team.cuh"

constexpr int ROW_PART = 16384, COLUMN_PART = 256, LINES = BLOCK / WARP;

struct Fold {
    int64_t function;

    DEVICE float neutral() const {
        if (function == SAMPAN_ADD || function == SAMPAN_MUL) return function == SAMPAN_MUL;
        return function == SAMPAN_MIN ? INFINITY : -INFINITY;
    }

    DEVICE float operator()(float a, float b) const {
        if (function == SAMPAN_ADD || function == SAMPAN_MUL) return function == SAMPAN_ADD ? a + b : a * b;
        return function == SAMPAN_MIN ? strict_min(a, b) : strict_max(a, b);
    }
};

/* Ends a round. A sum can overflow where its mean does not, and is then taken again from the `whole` input. */
DEVICE float divided(float result, int64_t divisor, const sampan_reduce_args &whole, int64_t outer, int64_t column) {
    if (divisor == 1 || fabsf(result) < INFINITY) return result / (float)divisor;
    double sum = 0;
    ROLLED_FOR (int64_t row = 0; row < whole.length; row++)
        sum += whole.in[(outer * whole.length + row) * whole.inner + column];
    return (float)(sum / (double)divisor);
}

/* These give [outer, parts, inner]. */
static __global__ void __launch_bounds__(LARGE_TEAM)
    fold_rows(SHARED_ARGUMENT sampan_reduce_args args, SHARED_ARGUMENT sampan_reduce_args whole, Divisor parts) {
    const Fold fold = {args.function};
    for (int64_t index : threads_along_y(args.outer * parts.value)) {
        int64_t row = index;
        const int64_t first = parts.split(row) * ROW_PART;
        float result = fold.neutral();
        for (int64_t i : across_team(min64(ROW_PART, args.length - first)))
            result = fold(result, args.in[row * args.length + first + i]);
        result = fold_team(result, fold);
        if (threadIdx.x == 0) args.out[index] = divided(result, args.divisor, whole, row, 0);
    }
}

static __global__ void fold_columns(SHARED_ARGUMENT sampan_reduce_args args, SHARED_ARGUMENT sampan_reduce_args whole,
                                    Divisor parts) {
    __shared__ float of_lines[LINES][WARP];
    const Fold fold = {args.function};
    for (int64_t index : blocks_along_y(args.outer * parts.value)) {
        int64_t matrix = index;
        const int64_t first = parts.split(matrix) * COLUMN_PART, end = min64(first + COLUMN_PART, args.length);
        for (int64_t strip : blocks_along_x(ceil_div(args.inner, WARP))) {
            const int64_t column = strip * WARP + threadIdx.x;
            float result = fold.neutral();
            for (int64_t row = first + threadIdx.y; row < end && column < args.inner; row += LINES)
                result = fold(result, args.in[(matrix * args.length + row) * args.inner + column]);
            of_lines[threadIdx.y][threadIdx.x] = result;
            __syncthreads();
            if (threadIdx.y == 0 && column < args.inner) {
                UNROLLED_FOR (int line = 1; line < LINES; line++) result = fold(result, of_lines[line][threadIdx.x]);
                args.out[index * args.inner + column] = divided(result, args.divisor, whole, matrix, column);
            }
            __syncthreads();
        }
    }
}

KERNEL(reduce) {
    sampan_reduce_args round = args;
    for (Slot slot = LEFT_SLOT;; slot = slot == LEFT_SLOT ? RIGHT_SLOT : LEFT_SLOT) {
        const int64_t parts = max64(1, ceil_div(round.length, args.inner == 1 ? ROW_PART : COLUMN_PART));
        round.out = parts > 1 ? context.scratch(slot, args.outer * parts * args.inner) : args.out;
        round.divisor = parts > 1 ? 1 : args.divisor;
        if (args.inner == 1)
            launch_teams(context, fold_rows, args.outer * parts, round.length, round, args, Divisor(parts));
        else
            launch(context, fold_columns, {args.inner, args.outer * parts * LINES}, dim3(WARP, LINES), round, args,
                   Divisor(parts));
        if (parts == 1) return;
        round.in = round.out, round.length = parts;
    }
}

/* A NaN counts as the extreme. */
static __global__ void __launch_bounds__(LARGE_TEAM) find_extremes(SHARED_ARGUMENT sampan_arg_extreme_args args) {
    const Fold fold = {args.smallest ? SAMPAN_MIN : SAMPAN_MAX};
    for (int64_t row : threads_along_y(args.rows)) {
        const float *in = args.in + row * args.length;
        float extreme = fold.neutral();
        for (int64_t i : across_team(args.length)) extreme = fold(extreme, in[i]);
        extreme = fold_team(extreme, fold);
        int64_t nearest = max64(0, args.length - 1); /* to the end that wins a tie */
        for (int64_t i : across_team(args.length))
            if (in[i] == extreme || in[i] != in[i]) nearest = min64(nearest, args.last ? args.length - 1 - i : i);
        nearest = fold_team(nearest, Least());
        if (threadIdx.x == 0) args.out[row] = args.last ? args.length - 1 - nearest : nearest;
    }
}

KERNEL(arg_extreme) { launch_teams(context, find_extremes, args.rows, args.length, args); }
