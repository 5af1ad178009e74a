/* cuBLAS counts in columns, so it is asked for the transposed result: its A is our right side, and its B our left. */
#include "blas.cuh"

#include <cublasLt.h>

#include "kernel.cuh"

static const float ONE = 1, ZERO = 0;

/* A side as cuBLAS takes it. Strides count its own elements. */
struct Operand {
    const float *data;
    int64_t leading, batch_stride;
    bool along_depth; /* else it is contiguous across its lines */
};

/* Sides that are broadcast, reversed, or strided both ways have no leading dimension, and are copied first. */
static Operand operand_of(Context &context, const Product &product, const Side &side, int64_t lines, Slot slot) {
    const int64_t depth = product.depth, halves = product.bf16 ? 2 : 1;
    const int64_t batch_stride = product.batch > 1 ? side.batch_stride : 0;
    if (batch_stride >= 0 && (depth == 1 || side.depth_stride == 1) && (lines == 1 || side.line_stride >= depth))
        return {side.data, halves * (lines == 1 ? depth : side.line_stride), halves * batch_stride, true};
    if (batch_stride >= 0 && !product.bf16 && (lines == 1 || side.line_stride == 1) &&
        (depth == 1 || side.depth_stride >= lines))
        return {side.data, depth == 1 ? lines : side.depth_stride, batch_stride, false};
    const int64_t copies = batch_stride ? product.batch : 1;
    float *dense = context.scratch(slot, copies * lines * depth);
    enqueue_copy(context, {side.data,
                           dense,
                           sizeof(float),
                           3,
                           {copies, lines, depth},
                           {batch_stride, side.line_stride, side.depth_stride},
                           {lines * depth, depth, 1}});
    return {dense, halves * depth, batch_stride ? halves * lines * depth : 0, true};
}

struct Operands {
    Operand a, b;
    cublasOperation_t a_operation, b_operation;
    cudaDataType type;
    int64_t depth;

    Operands(Context &context, const Product &product)
        : a(operand_of(context, product, product.right, product.columns, RIGHT_SLOT)),
          b(operand_of(context, product, product.left, product.rows, LEFT_SLOT)),
          a_operation(a.along_depth ? CUBLAS_OP_T : CUBLAS_OP_N),
          b_operation(b.along_depth ? CUBLAS_OP_N : CUBLAS_OP_T), type(product.bf16 ? CUDA_R_16BF : CUDA_R_32F),
          depth(product.depth * (product.bf16 ? 2 : 1)) {}
};

void multiply(Context &context, const Product &product, float *out, int64_t batch_stride, int64_t row_stride) {
    const Operands given(context, product);
    CHECK(cublasGemmStridedBatchedEx_64, context.blas, given.a_operation, given.b_operation, product.columns,
          product.rows, given.depth, &ONE, given.a.data, given.type, given.a.leading, given.a.batch_stride,
          given.b.data, given.type, given.b.leading, given.b.batch_stride, &ZERO, out, CUDA_R_32F,
          product.rows == 1 ? product.columns : row_stride, product.batch > 1 ? batch_stride : 0, product.batch,
          CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
}

template <class T> static void set(cublasLtMatmulDesc_t description, cublasLtMatmulDescAttributes_t name, T value) {
    CHECK(cublasLtMatmulDescSetAttribute, description, name, &value, sizeof value);
}

template <class T>
static void set(cublasLtMatmulPreference_t preference, cublasLtMatmulPreferenceAttributes_t name, T value) {
    CHECK(cublasLtMatmulPreferenceSetAttribute, preference, name, &value, sizeof value);
}

static cublasLtMatrixLayoutOpaque_t layout(cudaDataType type, int64_t contiguous, int64_t strided, int64_t leading) {
    cublasLtMatrixLayoutOpaque_t described = {};
    CHECK(cublasLtMatrixLayoutInit, &described, type, (uint64_t)contiguous, (uint64_t)strided, leading);
    return described;
}

static cublasLtMatrixLayoutOpaque_t layout(const Operands &given, const Operand &side, int64_t lines) {
    return side.along_depth ? layout(given.type, given.depth, lines, side.leading)
                            : layout(given.type, lines, given.depth, side.leading);
}

bool multiply_fused(Context &context, const Product &product, float *out, int64_t row_stride,
                    const Epilogue &epilogue) {
    const bool relu = epilogue.function == SAMPAN_CLIP && epilogue.alpha == 0 && epilogue.beta == INFINITY;
    if (!(relu || epilogue.function == SAMPAN_IDENTITY) || epilogue.rescales()) return false;
    /* The search is told of no alignment for the bias, and cuBLASLt's kernels keep their sizes in 32 bits. */
    if (!allow_wide({epilogue.bias}, {}) || std::max({product.rows, product.depth, row_stride}) >= INT32_MAX / 2)
        return false;

    const Operands given(context, product);
    const float *residual = epilogue.residual ? epilogue.residual : out;
    auto a = layout(given, given.a, product.columns), b = layout(given, given.b, product.rows);
    auto results = layout(CUDA_R_32F, product.columns, product.rows, product.rows == 1 ? product.columns : row_stride);

    cublasLtMatmulDescOpaque_t description = {};
    CHECK(cublasLtMatmulDescInit, &description, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    set<int32_t>(&description, CUBLASLT_MATMUL_DESC_TRANSA, given.a_operation);
    set<int32_t>(&description, CUBLASLT_MATMUL_DESC_TRANSB, given.b_operation);
    set<uint32_t>(&description, CUBLASLT_MATMUL_DESC_EPILOGUE,
                  epilogue.bias ? (relu ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BIAS)
                                : (relu ? CUBLASLT_EPILOGUE_RELU : CUBLASLT_EPILOGUE_DEFAULT));
    if (epilogue.bias) set(&description, CUBLASLT_MATMUL_DESC_BIAS_POINTER, epilogue.bias);

    cublasLtMatmulPreferenceOpaque_t preference = {};
    CHECK(cublasLtMatmulPreferenceInit, &preference);
    set<uint64_t>(&preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, WORKSPACE_BYTES);
    set(&preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, (uint32_t)alignment(256, given.a.data));
    set(&preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, (uint32_t)alignment(256, given.b.data));
    set(&preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, (uint32_t)alignment(256, residual));
    set(&preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, (uint32_t)alignment(256, out));

    /* A cuBLAS handle holds a cuBLASLt one. The library caches its searches. */
    const auto handle = (cublasLtHandle_t)context.blas.handle;
    cublasLtMatmulHeuristicResult_t best = {};
    int found = 0;
    const cublasStatus_t status =
        cublasLtMatmulAlgoGetHeuristic(handle, &description, &a, &b, &results, &results, &preference, 1, &best, &found);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED) return false;
    check(status, "cublasLtMatmulAlgoGetHeuristic");
    if (found == 0 || best.state != CUBLAS_STATUS_SUCCESS) return false;

    const cublasStatus_t launched = cublasLtMatmul(handle, &description, &ONE, given.a.data, &a, given.b.data, &b,
                                                   epilogue.residual ? &ONE : &ZERO, residual, &results, out, &results,
                                                   &best.algo, context.workspace, WORKSPACE_BYTES, context.stream);
    if (launched == CUBLAS_STATUS_NOT_SUPPORTED) return false;
    check(launched, "cublasLtMatmul");
    return true;
}
