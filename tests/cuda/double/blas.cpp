/* cuBLAS and cuBLASLt. Matrices are column-major. */
#include <cublasLt.h>
#include <cuda_bf16.h>

#include "double.h"

struct Blas {
    cudaStream_t stream = nullptr;
    const Allocation *workspace = nullptr;
};

using Layout = cublasLtMatrixLayoutOpaque_t;

static cublasStatus_t blas_status(cudaError_t error) {
    if (error == cudaSuccess) return CUBLAS_STATUS_SUCCESS;
    return error == cudaErrorInvalidValue ? CUBLAS_STATUS_INVALID_VALUE : CUBLAS_STATUS_EXECUTION_FAILED;
}

#define BLAS_API(...) return blas_status(call(__func__, [&] __VA_ARGS__))

static void valid(bool holds, const char *reason) { require(holds, cudaErrorInvalidValue, reason); }

struct Matrices {
    const void *data;
    Layout layout;
    bool transposed = false;
    int64_t stride = 0;

    int64_t rows() const { return transposed ? layout.columns : layout.rows; }
    int64_t columns() const { return transposed ? layout.rows : layout.columns; }
    int64_t item_bytes() const { return layout.type == CUDA_R_32F ? 4 : 2; }

    const char *end(int64_t batch) const {
        return (const char *)data +
               item_bytes() * ((batch - 1) * stride + (layout.columns - 1) * layout.leading + layout.rows);
    }

    const Allocation *checked(int64_t batch) const {
        valid(layout.rows > 0 && layout.columns > 0 && batch > 0 && stride >= 0, "a size or a stride is out of range");
        valid(layout.leading >= layout.rows, "a leading dimension is less than its matrix's rows");
        valid((uintptr_t)data % item_bytes() == 0, "a matrix is misaligned");
        return reachable(data, (size_t)(end(batch) - (const char *)data));
    }

    float at(int64_t matrix, int64_t row, int64_t column) const {
        const int64_t index =
            matrix * stride + (transposed ? row * layout.leading + column : column * layout.leading + row);
        return layout.type == CUDA_R_32F ? ((const float *)data)[index]
                                         : __bfloat162float(((const __nv_bfloat16 *)data)[index]);
    }
};

/* d = relu(alpha * a * b + beta * c + bias) */
struct Product {
    Matrices a, b, c, d;
    int64_t batch;
    float alpha, beta;
    const float *bias = nullptr;
    bool relu = false;

    void operator()() const {
        constexpr int LANES = 16;
        const int64_t depth = a.columns(), pitch = (depth + LANES - 1) / LANES * LANES;
        std::vector<float> left((size_t)(a.rows() * pitch)), right((size_t)pitch);
        for (int64_t matrix = 0; matrix < batch; matrix++) {
            for (int64_t row = 0; row < a.rows(); row++)
                for (int64_t k = 0; k < depth; k++) left[row * pitch + k] = a.at(matrix, row, k);
            for (int64_t column = 0; column < b.columns(); column++) {
                for (int64_t k = 0; k < depth; k++) right[k] = b.at(matrix, k, column);
                for (int64_t row = 0; row < a.rows(); row++) {
                    float sums[LANES] = {}, sum = 0;
                    for (int64_t k = 0; k < pitch; k += LANES)
                        for (int lane = 0; lane < LANES; lane++)
                            sums[lane] += left[row * pitch + k + lane] * right[k + lane];
                    for (float part : sums) sum += part;
                    sum = alpha * sum + (beta == 0 ? 0 : beta * c.at(matrix, row, column)) + (bias ? bias[row] : 0);
                    /* The documentation says max(x, 0), which need not keep a NaN. */
                    ((float *)d.data)[matrix * d.stride + column * d.layout.leading + row] = relu ? fmaxf(sum, 0) : sum;
                }
            }
        }
    }

    void submit(cudaStream_t stream, const Allocation *workspace) const {
        Work work = {cudaGraphNodeTypeKernel,
                     {a.checked(batch), b.checked(batch), c.checked(batch), d.checked(batch), workspace},
                     *this};
        if (bias) work.memory.push_back(reachable(bias, (size_t)d.rows() * sizeof(float)));
        valid(a.layout.type == b.layout.type && c.layout.type == CUDA_R_32F && d.layout.type == CUDA_R_32F,
              "these types cannot be multiplied");
        valid(a.columns() == b.rows() && a.rows() == d.rows() && b.columns() == d.columns() && c.rows() == d.rows() &&
                  c.columns() == d.columns(),
              "the sizes do not agree");
        for (const Matrices &in : {a, b})
            valid(in.end(batch) <= d.data || d.end(batch) <= in.data, "the result overlaps an operand");
        const bool side_by_side =
            d.stride >= d.rows() && (d.columns() == 1 || (batch - 1) * d.stride + d.rows() <= d.layout.leading);
        valid(batch == 1 || side_by_side || d.end(1) <= (const char *)d.data + d.stride * d.item_bytes(),
              "the results of a batch overlap");
        enqueue(stream, work);
    }
};

const char *cublasGetStatusName(cublasStatus_t status) {
#define NAME(name) #name,
    static const char *const names[] = {FOR_EACH_CUBLAS_STATUS(NAME)};
    return names[status];
}

const char *cublasGetStatusString(cublasStatus_t) { return cudaGetErrorString(cudaErrorUnknown); }

cublasStatus_t cublasCreate(cublasHandle_t *handle) {
    BLAS_API({ forbid_in_capture(), add_handle(*handle = new Blas); });
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
    BLAS_API({
        forbid_in_capture(), remove_handle(handle);
        delete handle;
    });
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
    BLAS_API({
        check_handle(handle), check_handle(stream);
        handle->stream = stream, handle->workspace = nullptr;
    });
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void *workspace, size_t bytes) {
    BLAS_API({
        check_handle(handle), valid((uintptr_t)workspace % 256 == 0, "the workspace is misaligned");
        handle->workspace = reachable(workspace, bytes);
    });
}

static Matrices operand(const void *data, cudaDataType type, cublasOperation_t operation, int64_t rows, int64_t columns,
                        int64_t leading, int64_t stride) {
    const bool transposed = operation == CUBLAS_OP_T;
    return {data, {type, transposed ? columns : rows, transposed ? rows : columns, leading}, transposed, stride};
}

cublasStatus_t cublasGemmStridedBatchedEx_64(cublasHandle_t handle, cublasOperation_t transa, cublasOperation_t transb,
                                             int64_t m, int64_t n, int64_t k, const void *alpha, const void *a,
                                             cudaDataType a_type, int64_t lda, long long a_stride, const void *b,
                                             cudaDataType b_type, int64_t ldb, long long b_stride, const void *beta,
                                             void *c, cudaDataType c_type, int64_t ldc, long long c_stride,
                                             int64_t batch, cublasComputeType_t, cublasGemmAlgo_t) {
    const Matrices results = operand(c, c_type, CUBLAS_OP_N, m, n, ldc, c_stride);
    const Product product = {operand(a, a_type, transa, m, k, lda, a_stride),
                             operand(b, b_type, transb, k, n, ldb, b_stride),
                             results,
                             results,
                             batch,
                             *(const float *)alpha,
                             *(const float *)beta};
    BLAS_API({
        check_handle(handle), valid(handle->workspace, "without a workspace it would allocate, even in a capture");
        product.submit(handle->stream, handle->workspace);
    });
}

cublasStatus_t cublasLtMatrixLayoutInit(Layout *layout, cudaDataType type, uint64_t rows, uint64_t columns,
                                        int64_t leading) {
    BLAS_API({ *layout = {type, (int64_t)rows, (int64_t)columns, leading}; });
}

cublasStatus_t cublasLtMatmulDescInit(cublasLtMatmulDesc_t description, cublasComputeType_t, cudaDataType scale) {
    BLAS_API({
        valid(scale == CUDA_R_32F, "the scale's type does not suit the compute type");
        *description = {{CUBLAS_OP_N, CUBLAS_OP_N}, CUBLASLT_EPILOGUE_DEFAULT, nullptr};
    });
}

cublasStatus_t cublasLtMatmulPreferenceInit(cublasLtMatmulPreference_t preference) {
    BLAS_API({ *preference = {{256, 256, 256, 256}, 0}; });
}

template <class T> static void assign(T &attribute, const void *value, size_t bytes) {
    valid(bytes == sizeof attribute, "the attribute has another size");
    memcpy(&attribute, value, bytes);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t description, cublasLtMatmulDescAttributes_t name,
                                              const void *value, size_t bytes) {
    BLAS_API({
        if (name == CUBLASLT_MATMUL_DESC_BIAS_POINTER) return assign(description->bias, value, bytes);
        if (name == CUBLASLT_MATMUL_DESC_EPILOGUE) return assign(description->epilogue, value, bytes);
        assign(description->operations[name], value, bytes);
    });
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t name, const void *value,
                                                    size_t bytes) {
    BLAS_API({
        if (name == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES) return assign(preference->workspace_bytes, value, bytes);
        assign(preference->alignments[name], value, bytes);
    });
}

/* A search may find nothing. This one does so for results with an odd leading dimension. */
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t, Layout *, Layout *,
                                              Layout *, Layout *d, cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t *results, int *found) {
    const cudaError_t error = call(__func__, [&] { check_handle(handle), valid(wanted > 0, "no result is wanted"); });
    if (error != cudaSuccess) return blas_status(error);
    *found = d->leading % 2 == 0;
    if (!*found) return CUBLAS_STATUS_NOT_SUPPORTED;
    results[0] = {*preference, CUBLAS_STATUS_SUCCESS};
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t description, const void *alpha,
                              const void *a, Layout *a_layout, const void *b, Layout *b_layout, const void *beta,
                              const void *c, Layout *c_layout, void *d, Layout *d_layout,
                              const cublasLtMatmulAlgo_t *algorithm, void *workspace, size_t workspace_bytes,
                              cudaStream_t stream) {
    const bool biased = description->epilogue & CUBLASLT_EPILOGUE_BIAS;
    const Product product = {{a, *a_layout, description->operations[0] == CUBLAS_OP_T},
                             {b, *b_layout, description->operations[1] == CUBLAS_OP_T},
                             {c, *c_layout},
                             {d, *d_layout},
                             1,
                             *(const float *)alpha,
                             *(const float *)beta,
                             biased ? description->bias : nullptr,
                             (description->epilogue & CUBLASLT_EPILOGUE_RELU) != 0};
    const void *const matrices[] = {a, b, c, d};
    BLAS_API({
        check_handle(handle);
        for (int i = 0; i < 4; i++)
            valid((uintptr_t)matrices[i] % algorithm->alignments[i] == 0,
                  "a matrix is less aligned than the search was told");
        valid(!biased || (product.bias && (uintptr_t)product.bias % 16 == 0), "the bias is missing or misaligned");
        valid((uintptr_t)workspace % 256 == 0 && workspace_bytes >= algorithm->workspace_bytes,
              "the workspace does not suit");
        product.submit(stream, reachable(workspace, workspace_bytes));
    });
}
