/* Matrix products on cuBLAS, in float32 without TF32, or on bfloat16 with float32 sums. */
#pragma once

#include "elementwise/functions.cuh"

/* One side of a batch of products. Its lines are the rows of a left side, or the columns of a right one. */
struct Side {
    const float *data;
    int64_t batch_stride, line_stride, depth_stride;
};

/* If `bf16`, the depth counts words, and both sides are contiguous along it. */
struct Product {
    Side left, right;
    int64_t batch, rows, depth, columns;
    bool bf16;
};

/* The results have contiguous rows. The depth is above 0. */
void multiply(Context &context, const Product &product, float *out, int64_t batch_stride, int64_t row_stride);

/* One product, with its epilogue in the same kernel. Does nothing, and says so, where cuBLASLt has no such kernel. */
bool multiply_fused(Context &context, const Product &product, float *out, int64_t row_stride, const Epilogue &epilogue);
