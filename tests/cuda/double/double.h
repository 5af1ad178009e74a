/* What the parts of the double share. It refuses all that NVIDIA's documentation forbids or leaves undefined. */
#pragma once

#include <cuda_runtime.h>

#include <map>
#include <string>

constexpr int DEVICES = 2;
constexpr unsigned GRID_LIMITS[] = {3, 2, 2};
constexpr size_t MEMORY_BYTES = (size_t)16 << 30, L2_BYTES = 64 << 10, PERSISTING_BYTES = 48 << 10,
                 WINDOW_BYTES = 128 << 10;

/* Its addresses are never used again, and fault unless work that names them is running. */
struct Allocation {
    char *start;
    size_t bytes;
    int device;
    bool pinned, alive = true;

    void allow_access(bool allowed) const;
};

/* What a stream or a graph holds. It runs only when someone waits for it. */
struct Work {
    cudaGraphNodeType type;
    std::vector<const Allocation *> memory;
    std::function<void()> run;
    cudaAccessPolicyWindow window = {};
};

struct Graph {
    int device;
    std::vector<Work> nodes;
};

struct Stream {
    int device;
    std::vector<Work> queue;
    Graph *capture = nullptr;
    bool invalidated = false;
};

struct Refusal {
    cudaError_t error;
    std::string reason;
};

extern thread_local int current_device;
/* How often each function was called, and some amounts. Tests read them by name. */
extern std::map<std::string, int64_t> &counts;

inline int64_t &set_aside_bytes() { return counts["bytes set aside on " + std::to_string(current_device)]; }

inline void require(bool holds, cudaError_t error, const char *reason) {
    if (!holds) throw Refusal{error, reason};
}

/* Runs the body of an API function, one at a time, and turns its refusal into a status. */
cudaError_t call(const char *name, const std::function<void()> &body);
#define API(...) return call(__func__, [&] __VA_ARGS__)

/* Handles are checked before each use, and are made and destroyed with their own device current. */
void add_handle(const void *handle);
void check_handle(const void *handle);
void remove_handle(const void *handle);

/* Refuses, and breaks the capture, if this thread has one in progress. */
void forbid_in_capture();
void enqueue(cudaStream_t stream, Work work);

/* The allocation at or just before an address, alive or not; null if it is none of the double's. */
const Allocation *allocation_at(const void *address);
/* The same for a range that must be alive, and that the current device can reach. */
const Allocation *reachable(const void *address, size_t bytes);
