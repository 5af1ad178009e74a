#include "status.cuh"

#include <pthread.h>

#include <atomic>

static std::atomic<bool> forked;

static const char FORKED[] = "CUDA cannot be used in a process that was forked after its parent had used it. "
                             "Start workers with the 'spawn' method, or load the model after the fork";

static const char *explained(cudaError_t status) {
    switch (status) {
    case cudaErrorInsufficientDriver:
    case cudaErrorStubLibrary: return "there is no NVIDIA driver, or it is older than this build's CUDA runtime";
    case cudaErrorNoDevice: return "there is no such device: the driver sees no GPU";
    case cudaErrorInitializationError: return "the driver did not start, as happens after a fork from a user of CUDA";
    case cudaErrorMemoryAllocation: return "there is not enough memory";
    case cudaErrorNoKernelImageForDevice: return "this build has no code for the device's architecture";
    default: return cudaGetErrorString(status);
    }
}

void check(cudaError_t status, const char *call) {
    if (status == cudaSuccess) return;
    throw std::runtime_error(std::string(explained(status)) + " (" + call + " gave " + cudaGetErrorName(status) + ")");
}

void check(cublasStatus_t status, const char *call) {
    if (status == CUBLAS_STATUS_SUCCESS) return;
    throw std::runtime_error(std::string(cublasGetStatusString(status)) + " (" + call + " gave " +
                             cublasGetStatusName(status) + ")");
}

bool is_forked() { return forked; }

void select_device(int64_t device) {
    if (forked) throw std::runtime_error(FORKED);
    static const int count = [] {
        int found = 0;
        CHECK(cudaGetDeviceCount, &found);
        pthread_atfork(nullptr, nullptr, [] { forked = true; });
        return found;
    }();
    if (device < 0 || device >= count)
        throw std::runtime_error("there is no such device: the last one is cuda:" + std::to_string(count - 1));
    CHECK(cudaSetDevice, (int)device);
}

const char *keep_message(const char *message) {
    static thread_local std::string kept;
    return (kept = message).c_str();
}
