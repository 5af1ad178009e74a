/* The part of cuBLAS that native/cuda uses. It has no compute type and no math mode that would allow TF32. */
#pragma once

#include "cuda_runtime.h"

#define FOR_EACH_CUBLAS_STATUS(X) \
    X(CUBLAS_STATUS_SUCCESS) \
    X(CUBLAS_STATUS_INVALID_VALUE) \
    X(CUBLAS_STATUS_EXECUTION_FAILED) \
    X(CUBLAS_STATUS_NOT_SUPPORTED)
enum cublasStatus_t { FOR_EACH_CUBLAS_STATUS(ENUMERATOR) };

enum cublasOperation_t { CUBLAS_OP_N, CUBLAS_OP_T };
enum cudaDataType { CUDA_R_32F, CUDA_R_16BF };
enum cublasComputeType_t { CUBLAS_COMPUTE_32F };
enum cublasGemmAlgo_t { CUBLAS_GEMM_DEFAULT };
using cublasHandle_t = struct Blas *;

const char *cublasGetStatusName(cublasStatus_t status);
const char *cublasGetStatusString(cublasStatus_t status);
cublasStatus_t cublasCreate(cublasHandle_t *handle);
cublasStatus_t cublasDestroy(cublasHandle_t handle);
cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream);
cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void *workspace, size_t bytes);
cublasStatus_t cublasGemmStridedBatchedEx_64(cublasHandle_t handle, cublasOperation_t transa, cublasOperation_t transb,
                                             int64_t m, int64_t n, int64_t k, const void *alpha, const void *a,
                                             cudaDataType a_type, int64_t lda, long long a_stride, const void *b,
                                             cudaDataType b_type, int64_t ldb, long long b_stride, const void *beta,
                                             void *c, cudaDataType c_type, int64_t ldc, long long c_stride,
                                             int64_t batch, cublasComputeType_t compute, cublasGemmAlgo_t algorithm);
