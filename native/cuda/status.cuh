/* Inside the library a failed call is an exception. At its boundary that becomes a message. */
#pragma once

#include <cublas_v2.h>
#include <cuda_runtime.h>

#include <memory>
#include <stdexcept>
#include <string>

#pragma GCC visibility push(default)
extern "C" {
#include "kernel_arguments.h"
#include "sampan_cuda.h"
}
#pragma GCC visibility pop

void check(cudaError_t status, const char *call);
void check(cublasStatus_t status, const char *call);
#define CHECK(function, ...) check(function(__VA_ARGS__), #function)

/* Makes the device current on this thread, or says why it cannot be used. */
void select_device(int64_t device);
/* Whether this process was forked from one that had used CUDA. What it inherited is not its to use or to free. */
bool is_forked();

const char *keep_message(const char *message);

template <class Body> const char *at_boundary(Body body) {
    try {
        body();
        return nullptr;
    } catch (const std::exception &failure) {
        return keep_message(failure.what());
    }
}

/* A handle that is destroyed at the end of its scope. The status is dropped there, as destructors cannot throw. */
template <class Handle, auto destroy> struct Scoped {
    Handle handle = nullptr;

    Scoped() = default;
    Scoped(const Scoped &) = delete;
    ~Scoped() {
        if (handle) destroy(handle);
    }
    operator Handle() const { return handle; }

    /* Destroys it now, with the status checked. */
    void close(const char *call) {
        const Handle closing = handle;
        handle = nullptr;
        if (closing) check(destroy(closing), call);
    }
};
