/* Softmax and normalisation. A team reads its row several times, and all but the first read come from the cache. */
#include "kernel.cuh"
#include "team.cuh"

static __global__ void __launch_bounds__(LARGE_TEAM) softmax_rows(SHARED_ARGUMENT sampan_softmax_args args) {
    for (int64_t row : threads_along_y(args.rows)) {
        const float *in = args.in + row * args.length;
        float *out = args.out + row * args.length, largest = -INFINITY, sum = 0;
        for (int64_t i : across_team(args.length)) largest = strict_max(largest, in[i]);
        largest = fold_team(largest, Greatest());
        for (int64_t i : across_team(args.length)) sum += expf(in[i] - largest);
        sum = fold_team(sum, Sum());
        const float logarithm = logf(sum), factor = 1 / sum;
        for (int64_t i : across_team(args.length))
            out[i] = args.logarithm ? in[i] - largest - logarithm : expf(in[i] - largest) * factor;
    }
}

KERNEL(softmax) { launch_teams(context, softmax_rows, args.rows, args.length, args); }

/* For a row whose sums overflow float32, or whose squares vanish in it. */
DEVICE void normalize_in_double(const sampan_normalize_args &args, const float *in, float *out) {
    double mean = 0, squares = 0;
    for (int64_t i : across_team(args.centered ? args.length : 0)) mean += in[i];
    mean = fold_team(mean, Sum()) / (double)args.length;
    for (int64_t i : across_team(args.length)) squares += (in[i] - mean) * (in[i] - mean);
    const double factor = 1 / sqrt(fold_team(squares, Sum()) / (double)args.length + args.epsilon);
    for (int64_t i : across_team(args.length))
        out[i] = (float)((in[i] - mean) * factor * (args.scale ? args.scale[i] : 1) + (args.bias ? args.bias[i] : 0));
}

/* The variance is taken around the mean, in a second pass, so that it cannot cancel. */
template <int WIDTH>
__global__ void __launch_bounds__(LARGE_TEAM) normalize_rows(SHARED_ARGUMENT sampan_normalize_args args) {
    const int64_t runs = args.length / WIDTH;
    for (int64_t row : threads_along_y(args.rows)) {
        const float *in = args.in + row * args.length;
        float mean = 0, squares = 0;
        if (args.centered) {
            for (int64_t run : across_team(runs))
                for (float x : load<WIDTH>(in + run * WIDTH).at) mean += x;
            mean = fold_team(mean, Sum()) / (float)args.length;
        }
        for (int64_t run : across_team(runs))
            for (float x : load<WIDTH>(in + run * WIDTH).at) squares = fmaf(x - mean, x - mean, squares);
        const float variance = fold_team(squares, Sum()) / (float)args.length + (float)args.epsilon;
        if (!(variance > 1e-30f && variance < INFINITY)) {
            normalize_in_double(args, in, args.out + row * args.length);
            continue;
        }
        const float factor = 1 / sqrtf(variance);
        for (int64_t run : across_team(runs)) {
            Floats<WIDTH> x = load<WIDTH>(in + run * WIDTH);
            UNROLLED_FOR (int i = 0; i < WIDTH; i++) x.at[i] = (x.at[i] - mean) * factor;
            if (args.scale) x = evaluate(SAMPAN_MUL, x, load<WIDTH>(args.scale + run * WIDTH), x, 0, 0);
            if (args.bias) x = evaluate(SAMPAN_ADD, x, load<WIDTH>(args.bias + run * WIDTH), x, 0, 0);
            store(args.out + row * args.length + run * WIDTH, x);
        }
    }
}

KERNEL(normalize) {
    const bool wide = allow_wide({args.in, args.scale, args.bias, args.out}, {args.length});
    launch_teams(context, wide ? normalize_rows<WIDE> : normalize_rows<1>, args.rows, args.length, args);
}

/* A group may hold millions of elements, so its sums are doubles, around its first element. */
static __global__ void __launch_bounds__(LARGE_TEAM)
    measure_groups(SHARED_ARGUMENT sampan_group_factors_args args, Divisor members) {
    const int64_t count = args.length * members.value;
    for (int64_t index : threads_along_y(args.batch * args.groups)) {
        const int64_t group = index % args.groups;
        const float *in = args.in + index / args.groups * args.length * args.channels + group * members.value;
        const double pivot = in[0];
        double sum = 0, squares = 0;
        for (int64_t pixel : across_team(count)) {
            const int64_t member = members.split(pixel);
            const double offset = in[pixel * args.channels + member] - pivot;
            sum += offset, squares += offset * offset;
        }
        const double offset = fold_team(sum, Sum()) / (double)count;
        const double variance = fold_team(squares, Sum()) / (double)count - offset * offset;
        for (int64_t member : across_team(members.value)) {
            args.means[index * members.value + member] = (float)(pivot + offset);
            args.factors[index * members.value + member] = (float)(args.scale[group] / sqrt(variance + args.epsilon));
        }
    }
}

KERNEL(group_factors) {
    const int64_t members = args.channels / args.groups;
    launch_teams(context, measure_groups, args.batch * args.groups, args.length * members, args, Divisor(members));
}
