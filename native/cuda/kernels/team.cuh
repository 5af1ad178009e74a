/* A team is the threads that work on one row: a warp if rows are short, and else a whole block. */
#pragma once

#include "elementwise/functions.cuh"

constexpr int LARGE_TEAM = 512;

struct Sum {
    template <class T> DEVICE T operator()(T a, T b) const { return a + b; }
};

/* These two pass a NaN on. */
struct Least {
    template <class T> DEVICE T operator()(T a, T b) const { return strict_min(a, b); }
};

struct Greatest {
    template <class T> DEVICE T operator()(T a, T b) const { return strict_max(a, b); }
};

/* Combines each group of `lanes` neighbours in a warp. All of them get the result. */
template <int LANES, class T, class Combine> DEVICE T fold_lanes(T value, Combine combine) {
    UNROLLED_FOR (int distance = LANES / 2; distance > 0; distance /= 2)
        value = combine(value, __shfl_xor_sync(WHOLE_WARP, value, distance));
    return value;
}

template <class T, class Combine> DEVICE T fold_team(T value, Combine combine) {
    value = fold_lanes<WARP>(value, combine);
    if (blockDim.x == WARP) return value;
    __shared__ T of_warps[LARGE_TEAM / WARP];
    if (threadIdx.x % WARP == 0) of_warps[threadIdx.x / WARP] = value;
    __syncthreads();
    value = of_warps[threadIdx.x % (LARGE_TEAM / WARP)];
    __syncthreads();
    return fold_lanes<LARGE_TEAM / WARP>(value, combine);
}

/* The kernel takes its rows from threads_along_y, and their elements from across_team. */
template <class Kernel, class... Arguments>
void launch_teams(Context &context, Kernel kernel, int64_t rows, int64_t length, const Arguments &...arguments) {
    const dim3 block = length <= 1024 ? dim3(WARP, 4) : dim3(LARGE_TEAM);
    launch(context, kernel, {block.x, rows}, block, arguments...);
}
