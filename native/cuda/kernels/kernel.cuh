/* The kernels that have a CUDA form. Each takes the struct of sampan.h, and puts its work on the context's stream. */
#pragma once

#include "launch.cuh"

#define FOR_EACH_CUDA_KERNEL(X) \
    X(arg_extreme) \
    X(attention) \
    X(conv) \
    X(copy) \
    X(copy_runs) \
    X(crf) \
    X(depthwise) \
    X(gather) \
    X(gather_at) \
    X(group_factors) \
    X(linear) \
    X(map) \
    X(matmul) \
    X(normalize) \
    X(pack) \
    X(pair) \
    X(pool) \
    X(pool3d) \
    X(range) \
    X(recurrent) \
    X(reduce) \
    X(resample) \
    X(softmax)

#define KERNEL(name) void enqueue_##name(Context &context, const sampan_##name##_args &args)
#define DECLARE_KERNEL(name) KERNEL(name);
FOR_EACH_CUDA_KERNEL(DECLARE_KERNEL)
