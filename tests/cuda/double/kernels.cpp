/* Runs kernels. Each thread of a block has a stack of its own, and runs until it meets a barrier or a shuffle. One warp
 * gets as far as it can before the next starts, forwards and backwards by turns, so that a missing barrier shows. */
#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "double.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;

constexpr unsigned WARP = 32, MOST_THREADS = 1024;
constexpr size_t STACK_BYTES = 128 << 10;

enum State { AT_SHUFFLE, AT_BARRIER, DONE };

static struct Thread {
    jmp_buf resume; /* swapcontext would make a system call at every turn */
    bool has_stack;
    State state;
    uint64_t offered, received;
    int lane_mask;
} threads[MOST_THREADS], *running;

static jmp_buf scheduler;
static const std::function<void()> *kernel;

/* A GPU would hang or go on with rubbish, so there is no status to imitate. */
static void insist(bool holds, const char *reason) {
    if (!holds) fprintf(stderr, "CUDA double: %s\n", reason), abort();
}

static void wait_as(State state) {
    running->state = state;
    if (!_setjmp(running->resume)) _longjmp(scheduler, 1);
}

static void serve_kernels() {
    for (;;) (*kernel)(), wait_as(DONE);
}

static void resume(unsigned number) {
    running = &threads[number];
    threadIdx = {number % blockDim.x, number / blockDim.x % blockDim.y, number / blockDim.x / blockDim.y};
    if (_setjmp(scheduler)) return;
    if (running->has_stack) _longjmp(running->resume, 1);
    running->has_stack = true;
    static ucontext_t start;
    getcontext(&start);
    start.uc_stack = {mmap(nullptr, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 0,
                      STACK_BYTES};
    makecontext(&start, serve_kernels, 0);
    setcontext(&start);
}

void __syncthreads() { wait_as(AT_BARRIER); }

uint64_t exchange_in_warp(unsigned mask, uint64_t bits, int lane_mask) {
    insist(mask == 0xffffffff, "only whole warps can shuffle here");
    running->offered = bits, running->lane_mask = lane_mask;
    wait_as(AT_SHUFFLE);
    return running->received;
}

/* Returns where all its lanes stopped. */
static State run_warp(unsigned first, unsigned lanes, bool backwards) {
    Thread *warp = threads + first;
    for (;;) {
        for (unsigned lane = 0; lane < lanes; lane++) resume(first + (backwards ? lanes - 1 - lane : lane));
        insist(std::all_of(warp, warp + lanes, [&](const Thread &lane) { return lane.state == warp->state; }),
               "only some lanes of a warp reached a barrier or a shuffle");
        if (warp->state != AT_SHUFFLE) return warp->state;
        insist(lanes == WARP, "a shuffle names lanes that do not exist");
        for (unsigned lane = 0; lane < WARP; lane++)
            warp[lane].received = warp[(lane ^ warp[lane].lane_mask) % WARP].offered;
    }
}

static void run_block(bool backwards) {
    const unsigned count = blockDim.x * blockDim.y * blockDim.z, warps = (count + WARP - 1) / WARP;
    for (unsigned done = 0; done < warps;) {
        for (unsigned i = 0; i < warps; i++) {
            const unsigned first = (backwards ? warps - 1 - i : i) * WARP;
            done += run_warp(first, std::min(WARP, count - first), backwards) == DONE;
        }
        insist(done == 0 || done == warps, "only some warps of a block reached a barrier");
    }
}

static void run_grid(const cudaLaunchConfig_t &config, const std::function<void()> &thread) {
    kernel = &thread, gridDim = config.gridDim, blockDim = config.blockDim;
    for (unsigned block = gridDim.x * gridDim.y * gridDim.z; block-- > 0;) {
        blockIdx = {block % gridDim.x, block / gridDim.x % gridDim.y, block / gridDim.x / gridDim.y};
        run_block(block % 2);
    }
}

/* Sizes are too small to be taken for addresses, and doubles and negative numbers too large. */
static bool is_address(uintptr_t word) {
    const uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);
    unsigned char resident;
    return word >> 40 && !(word >> 48) &&
           (allocation_at((void *)word) || !mincore((void *)(word / page * page), 1, &resident));
}

cudaError_t launch_on_host(const cudaLaunchConfig_t &config, const std::vector<uintptr_t> &words,
                           std::function<void()> thread) {
    return call("cudaLaunchKernelEx", [&] {
        const dim3 grid = config.gridDim, block = config.blockDim;
        require(grid.x - 1 < GRID_LIMITS[0] && grid.y - 1 < GRID_LIMITS[1] && grid.z - 1 < GRID_LIMITS[2],
                cudaErrorInvalidConfiguration, "the grid is empty, or beyond the device's limits");
        require((uint64_t)block.x * block.y * block.z - 1 < MOST_THREADS && block.z <= 64,
                cudaErrorInvalidConfiguration, "the block is empty or too large");
        Work work = {cudaGraphNodeTypeKernel, {}, [config, thread] { run_grid(config, thread); }};
        for (uintptr_t word : words)
            if (is_address(word)) work.memory.push_back(reachable((void *)word, 0));
        enqueue(config.stream, work);
    });
}
