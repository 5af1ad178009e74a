/* The one way to launch a kernel, and the grid-stride loops that make any grid cover its work. */
#pragma once

#include <algorithm>
#include <cmath>

#include "../context.cuh"

#define DEVICE __device__ __forceinline__
#define ANYWHERE __host__ __device__ __forceinline__
/* A struct argument that is read where it lies. Without this, indexing it makes a copy for each thread. */
#define SHARED_ARGUMENT const __grid_constant__
#define UNROLLED_FOR _Pragma("unroll") for
/* For a loop that the compiler would unroll at the cost of many registers, and so of threads in flight. */
#define ROLLED_FOR _Pragma("unroll 1") for

constexpr int WARP = 32, BLOCK = 256;
constexpr unsigned WHOLE_WARP = 0xffffffff;

ANYWHERE int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
ANYWHERE int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }
ANYWHERE int64_t min64(int64_t a, int64_t b) { return a < b ? a : b; }
ANYWHERE int64_t max64(int64_t a, int64_t b) { return a > b ? a : b; }

/* The threads that a kernel could use along each axis. */
struct Threads {
    int64_t x, y = 1, z = 1;
};

template <class... Parameters, class... Arguments>
void launch(Context &context, void (*kernel)(Parameters...), Threads threads, dim3 block,
            const Arguments &...arguments) {
    if (threads.x <= 0 || threads.y <= 0 || threads.z <= 0) return;
    const auto blocks = [&](int axis, int64_t wanted, unsigned size) {
        return (unsigned)min64(ceil_div(wanted, size), context.grid_limits[axis]);
    };
    cudaLaunchConfig_t config = {};
    config.gridDim = dim3(blocks(0, threads.x, block.x), blocks(1, threads.y, block.y), blocks(2, threads.z, block.z));
    config.blockDim = block;
    config.stream = context.stream;
    CHECK(cudaLaunchKernelEx, &config, kernel, arguments...);
}

/* The indices from `at` up to `count`, `step` apart, for a range-based loop. */
struct Stride {
    int64_t at, step, count;

    DEVICE Stride begin() const { return *this; }
    DEVICE int64_t end() const { return count; }
    DEVICE bool operator!=(int64_t limit) const { return at < limit; }
    DEVICE void operator++() { at += step; }
    DEVICE int64_t operator*() const { return at; }
};

/* One index for each thread of the grid, or for each of its blocks. */
#define GRID_STRIDES(axis) \
    DEVICE Stride threads_along_##axis(int64_t count) { \
        return {(int64_t)blockIdx.axis * blockDim.axis + threadIdx.axis, (int64_t)gridDim.axis * blockDim.axis, \
                count}; \
    } \
    DEVICE Stride blocks_along_##axis(int64_t count) { return {blockIdx.axis, gridDim.axis, count}; }
GRID_STRIDES(x)
GRID_STRIDES(y)
GRID_STRIDES(z)

/* Shares some indices among the threads of a block that differ in x alone. */
DEVICE Stride across_team(int64_t count) { return {threadIdx.x, blockDim.x, count}; }
