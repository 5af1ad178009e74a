/* The part of the CUDA runtime and language that native/cuda uses, for the host's compiler. Only tests build this.
 * What is not declared here cannot be used: the default stream, blocking copies, and waits for a whole device. */
#pragma once

#include <math.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <tuple>
#include <vector>

/* ---- The language. One block runs at a time, and its threads take turns. ---- */

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __noinline__
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ static

struct dim3 {
    unsigned x, y, z;
    dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

struct alignas(16) uint4 {
    unsigned x, y, z, w;
};

extern dim3 threadIdx, blockIdx, blockDim, gridDim;

void __syncthreads();
uint64_t exchange_in_warp(unsigned mask, uint64_t bits, int lane_mask);

template <class T> T __shfl_xor_sync(unsigned mask, T value, int lane_mask) {
    uint64_t bits = 0;
    memcpy(&bits, &value, sizeof value);
    bits = exchange_in_warp(mask, bits, lane_mask);
    memcpy(&value, &bits, sizeof value);
    return value;
}

inline uint64_t __umul64hi(uint64_t a, uint64_t b) { return (uint64_t)((unsigned __int128)a * b >> 64); }
inline float __ldg(const float *address) { return *address; }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }

inline int atomicCAS(int *address, int expected, int value) {
    const int old = *address;
    if (old == expected) *address = value;
    return old;
}

/* ---- The runtime ---- */

#define FOR_EACH_CUDA_ERROR(X) \
    X(cudaSuccess) \
    X(cudaErrorInvalidValue) \
    X(cudaErrorMemoryAllocation) \
    X(cudaErrorInitializationError) \
    X(cudaErrorInvalidConfiguration) \
    X(cudaErrorStubLibrary) \
    X(cudaErrorInsufficientDriver) \
    X(cudaErrorNoDevice) \
    X(cudaErrorInvalidDevice) \
    X(cudaErrorNoKernelImageForDevice) \
    X(cudaErrorUnsupportedLimit) \
    X(cudaErrorInvalidResourceHandle) \
    X(cudaErrorIllegalState) \
    X(cudaErrorNotReady) \
    X(cudaErrorIllegalAddress) \
    X(cudaErrorStreamCaptureUnsupported) \
    X(cudaErrorStreamCaptureInvalidated) \
    X(cudaErrorUnknown)
#define ENUMERATOR(name) name,
enum cudaError_t { FOR_EACH_CUDA_ERROR(ENUMERATOR) };

enum cudaDeviceAttr {
    cudaDevAttrMaxGridDimX,
    cudaDevAttrMaxGridDimY,
    cudaDevAttrMaxGridDimZ,
    cudaDevAttrL2CacheSize,
    cudaDevAttrMaxPersistingL2CacheSize,
    cudaDevAttrMaxAccessPolicyWindowSize
};
enum cudaLimit { cudaLimitPersistingL2CacheSize };
enum cudaMemcpyKind { cudaMemcpyDefault };
enum cudaStreamCaptureMode { cudaStreamCaptureModeThreadLocal };
enum cudaGraphNodeType { cudaGraphNodeTypeKernel, cudaGraphNodeTypeMemcpy, cudaGraphNodeTypeMemset };
enum cudaAccessProperty { cudaAccessPropertyNormal, cudaAccessPropertyStreaming, cudaAccessPropertyPersisting };
enum cudaKernelNodeAttrID { cudaKernelNodeAttributeAccessPolicyWindow };
constexpr unsigned cudaStreamNonBlocking = 1, cudaHostAllocDefault = 0, cudaEventDefault = 0;

using cudaStream_t = struct Stream *;
using cudaEvent_t = struct Event *;
using cudaGraph_t = struct Graph *;
using cudaGraphExec_t = struct Executable *;
using cudaGraphNode_t = struct Work *;

struct cudaAccessPolicyWindow {
    void *base_ptr;
    size_t num_bytes;
    float hitRatio;
    cudaAccessProperty hitProp, missProp;
};

union cudaKernelNodeAttrValue {
    cudaAccessPolicyWindow accessPolicyWindow;
};

struct cudaLaunchConfig_t {
    dim3 gridDim, blockDim;
    cudaStream_t stream;
};

const char *cudaGetErrorName(cudaError_t error);
const char *cudaGetErrorString(cudaError_t error);

cudaError_t cudaGetDeviceCount(int *count);
cudaError_t cudaSetDevice(int device);
cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attribute, int device);
cudaError_t cudaDeviceGetLimit(size_t *value, cudaLimit limit);
cudaError_t cudaDeviceSetLimit(cudaLimit limit, size_t value);
cudaError_t cudaCtxResetPersistingL2Cache();

cudaError_t cudaMemGetInfo(size_t *available, size_t *total);
cudaError_t cudaMalloc(void **memory, size_t bytes);
cudaError_t cudaFree(void *memory);
cudaError_t cudaHostAlloc(void **memory, size_t bytes, unsigned flags);
cudaError_t cudaFreeHost(void *memory);
cudaError_t cudaMemsetAsync(void *memory, int value, size_t bytes, cudaStream_t stream);
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream);
cudaError_t cudaMemcpyPeerAsync(void *to, int to_device, const void *from, int from_device, size_t bytes,
                                cudaStream_t stream);

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags);
cudaError_t cudaStreamDestroy(cudaStream_t stream);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags);
cudaError_t cudaEventDestroy(cudaEvent_t event);
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream);
cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end);

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode);
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph);
cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t *nodes, size_t *count);
cudaError_t cudaGraphNodeGetType(cudaGraphNode_t node, cudaGraphNodeType *type);
cudaError_t cudaGraphKernelNodeSetAttribute(cudaGraphNode_t node, cudaKernelNodeAttrID attribute,
                                            const cudaKernelNodeAttrValue *value);
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *executable, cudaGraph_t graph, unsigned long long flags);
cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream);
cudaError_t cudaGraphDestroy(cudaGraph_t graph);
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable);

/* `words` are the arguments' bytes, in which the double looks for addresses. */
cudaError_t launch_on_host(const cudaLaunchConfig_t &config, const std::vector<uintptr_t> &words,
                           std::function<void()> thread);

template <class T> void append_words(std::vector<uintptr_t> &words, T argument) {
    __builtin_clear_padding(&argument);
    words.resize(words.size() + (sizeof argument + 7) / 8);
    memcpy(&*(words.end() - (sizeof argument + 7) / 8), (const void *)&argument, sizeof argument);
}

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t *config, void (*kernel)(Parameters...),
                               Arguments &&...arguments) {
    static_assert((sizeof(Parameters) + ...) <= 4096, "a kernel's parameters take at most 4 KB");
    std::vector<uintptr_t> words;
    (append_words<Parameters>(words, arguments), ...);
    return launch_on_host(*config, words,
                          [kernel, copies = std::tuple<Parameters...>(arguments...)] { std::apply(kernel, copies); });
}
