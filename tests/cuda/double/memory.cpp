/* Memory and copies. Each allocation ends as close to a guard page as its alignment allows. */
#include <sys/mman.h>
#include <unistd.h>

#include "double.h"

constexpr size_t ALIGNMENT = 256, POISONED_BYTES = 16 << 20;
static const size_t PAGE = (size_t)sysconf(_SC_PAGESIZE);
static auto &allocations = *new std::map<const void *, Allocation>;

static size_t rounded(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }
static char *first_page(const Allocation &allocation) { return allocation.start - (uintptr_t)allocation.start % PAGE; }
static int64_t &held_bytes(bool pinned) {
    return counts[pinned ? "pinned bytes" : "bytes on " + std::to_string(current_device)];
}

void Allocation::allow_access(bool allowed) const {
    if (mprotect(first_page(*this), rounded(bytes, PAGE), allowed || pinned ? PROT_READ | PROT_WRITE : PROT_NONE))
        abort();
}

const Allocation *allocation_at(const void *address) {
    auto found = allocations.upper_bound(address);
    if (found == allocations.begin()) return nullptr;
    const Allocation &before = (--found)->second;
    return address < before.start + before.bytes + PAGE ? &before : nullptr;
}

static const Allocation *within(const void *address, size_t bytes) {
    const Allocation *found = allocation_at(address);
    if (!found) return nullptr;
    require(found->alive, cudaErrorIllegalAddress, "the memory was freed");
    require((const char *)address + bytes <= found->start + found->bytes, cudaErrorIllegalAddress,
            "the range runs past its allocation");
    return found;
}

const Allocation *reachable(const void *address, size_t bytes) {
    const Allocation *found = within(address, bytes);
    require(found, cudaErrorIllegalAddress, "the device cannot reach pageable host memory");
    require(found->pinned || found->device == current_device, cudaErrorIllegalAddress,
            "the memory is another device's");
    return found;
}

static void *allocate(size_t bytes, bool pinned) {
    forbid_in_capture();
    require(bytes > 0, cudaErrorInvalidValue, "an allocation of nothing has no address");
    require(bytes <= MEMORY_BYTES - (size_t)held_bytes(pinned), cudaErrorMemoryAllocation, "out of memory");
    const size_t pages = rounded(bytes, PAGE);
    char *mapped =
        (char *)mmap(nullptr, pages + 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    require(mapped != MAP_FAILED, cudaErrorMemoryAllocation, "out of addresses");
    if (pinned) madvise(mapped, pages, MADV_DONTFORK); /* a child has no right to it */
    const Allocation made = {mapped + pages - rounded(bytes, ALIGNMENT), bytes, current_device, pinned};
    made.allow_access(true);
    if (bytes <= POISONED_BYTES)
        memset(made.start, 0xff, bytes); /* NaN, so that a read of what was never written shows */
    made.allow_access(false);
    held_bytes(pinned) += (int64_t)bytes;
    return (allocations[made.start] = made).start;
}

/* It does not wait for queued work, which the documentation only says that it may do. */
static void release(void *memory, bool pinned) {
    forbid_in_capture();
    const auto found = allocations.find(memory);
    require(found != allocations.end() && found->second.alive && found->second.pinned == pinned, cudaErrorInvalidValue,
            "that is no live allocation of this kind");
    Allocation &allocation = found->second;
    require(allocation.device == current_device, cudaErrorInvalidValue, "the memory's device is not current");
    mmap(first_page(allocation), rounded(allocation.bytes, PAGE), PROT_NONE,
         MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    allocation.alive = false, held_bytes(pinned) -= (int64_t)allocation.bytes;
}

cudaError_t cudaMemGetInfo(size_t *available, size_t *total) {
    API({ *total = MEMORY_BYTES, *available = MEMORY_BYTES - (size_t)held_bytes(false); });
}

cudaError_t cudaMalloc(void **memory, size_t bytes) {
    API({ *memory = allocate(bytes, false); });
}

cudaError_t cudaHostAlloc(void **memory, size_t bytes, unsigned) {
    API({ *memory = allocate(bytes, true); });
}

cudaError_t cudaFree(void *memory) {
    API({ release(memory, false); });
}

cudaError_t cudaFreeHost(void *memory) {
    API({ release(memory, true); });
}

cudaError_t cudaMemsetAsync(void *memory, int value, size_t bytes, cudaStream_t stream) {
    API({
        enqueue(stream, {cudaGraphNodeTypeMemset, {reachable(memory, bytes)}, [=] { memset(memory, value, bytes); }});
    });
}

static void enqueue_copy(void *to, const void *from, size_t bytes, cudaStream_t stream) {
    check_handle(stream);
    require((char *)to + bytes <= from || (const char *)from + bytes <= to, cudaErrorInvalidValue,
            "the ranges overlap");
    Work work = {cudaGraphNodeTypeMemcpy, {}, [=] { memcpy(to, from, bytes); }};
    for (const Allocation *side : {within(to, bytes), within(from, bytes)}) {
        require(side || !stream->capture, cudaErrorStreamCaptureUnsupported, "a graph cannot copy pageable memory");
        if (side) work.memory.push_back(side);
    }
    if (work.memory.size() == 1) counts["pageable bytes copied"] += (int64_t)bytes;
    enqueue(stream, work);
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind, cudaStream_t stream) {
    API({ enqueue_copy(to, from, bytes, stream); });
}

cudaError_t cudaMemcpyPeerAsync(void *to, int to_device, const void *from, int from_device, size_t bytes,
                                cudaStream_t stream) {
    const auto lies_on = [](const void *address, int device) {
        const Allocation *found = allocation_at(address);
        return found && !found->pinned && found->device == device;
    };
    API({
        require(lies_on(to, to_device) && lies_on(from, from_device), cudaErrorInvalidValue,
                "the memory is not on the device that was named");
        enqueue_copy(to, from, bytes, stream);
    });
}
