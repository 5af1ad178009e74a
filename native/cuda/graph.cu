/* Steps as CUDA graphs, with a window of memory that persists in L2 while they run. */
#include <algorithm>
#include <map>
#include <mutex>
#include <set>
#include <vector>

#include "run.cuh"

struct sampan_cuda_graph {
    int device;
    int64_t end, window_bytes;
    Scoped<cudaGraphExec_t, cudaGraphExecDestroy> executable;
};

/* The part of L2 that is set aside belongs to the device. It grows to the largest live window, and then goes back. */
struct SetAside {
    std::multiset<size_t> windows;
    size_t original = 0;

    size_t bytes() const { return windows.empty() ? original : std::max(original, *windows.rbegin()); }
};

static void change_windows(int device, int64_t bytes, bool adds) {
    static auto &by_device = *new std::map<int, SetAside>; /* graphs may outlive statics */
    if (bytes == 0) return;
    const std::unique_lock no_captures(capture_lock);
    SetAside &aside = by_device[device];
    if (aside.windows.empty()) CHECK(cudaDeviceGetLimit, &aside.original, cudaLimitPersistingL2CacheSize);
    const size_t before = aside.bytes();
    adds ? aside.windows.insert((size_t)bytes) : aside.windows.erase(aside.windows.find((size_t)bytes));
    if (!adds) check(cudaCtxResetPersistingL2Cache(), "cudaCtxResetPersistingL2Cache");
    if (aside.bytes() == before) return;
    /* Under MPS the server has fixed the size, and windows use what it set aside. */
    const cudaError_t status = cudaDeviceSetLimit(cudaLimitPersistingL2CacheSize, aside.bytes());
    if (status != cudaErrorUnsupportedLimit) check(status, "cudaDeviceSetLimit");
}

static void set_window(cudaGraph_t graph, void *window, int64_t bytes) {
    cudaKernelNodeAttrValue value = {};
    value.accessPolicyWindow = {window, (size_t)bytes, 1, cudaAccessPropertyPersisting, cudaAccessPropertyStreaming};
    size_t count = 0;
    CHECK(cudaGraphGetNodes, graph, nullptr, &count);
    std::vector<cudaGraphNode_t> nodes(count);
    if (count) CHECK(cudaGraphGetNodes, graph, nodes.data(), &count);
    for (cudaGraphNode_t node : nodes) {
        cudaGraphNodeType type;
        CHECK(cudaGraphNodeGetType, node, &type);
        if (type == cudaGraphNodeTypeKernel)
            CHECK(cudaGraphKernelNodeSetAttribute, node, cudaKernelNodeAttributeAccessPolicyWindow, &value);
    }
}

/* The mode leaves other threads free to allocate meanwhile. */
static void capture(Context &context, sampan_plan &plan, int64_t first, int64_t end, cudaGraph_t *graph) {
    const std::shared_lock capturing(capture_lock);
    CHECK(cudaStreamBeginCapture, context.stream, cudaStreamCaptureModeThreadLocal);
    try {
        enqueue_steps(context, plan, first, end);
    } catch (...) { /* the stream must leave the capture, whose own status only repeats the failure */
        cudaStreamEndCapture(context.stream, graph);
        throw;
    }
    CHECK(cudaStreamEndCapture, context.stream, graph);
}

const char *sampan_cuda_capture(Context *context, sampan_plan *plan, int64_t first, int64_t end, void *window,
                                int64_t window_bytes, sampan_cuda_graph **made) {
    return at_boundary([&] {
        select_device(context->device);
        Scoped<cudaGraph_t, cudaGraphDestroy> nodes;
        capture(*context, *plan, first, end, &nodes.handle);
        if (window_bytes) set_window(nodes, window, window_bytes);
        std::unique_ptr<sampan_cuda_graph> graph(new sampan_cuda_graph{context->device, end, window_bytes, {}});
        CHECK(cudaGraphInstantiateWithFlags, &graph->executable.handle, nodes, 0);
        nodes.close("cudaGraphDestroy");
        change_windows(context->device, window_bytes, true);
        *made = graph.release();
    });
}

const char *sampan_cuda_replay(Context *context, sampan_plan *plan, const sampan_cuda_graph *graph) {
    return at_boundary([&] {
        select_device(context->device);
        CHECK(cudaGraphLaunch, graph->executable, context->stream);
        finish_steps(*context, *plan, graph->end);
    });
}

const char *sampan_cuda_destroy_graph(sampan_cuda_graph *graph) {
    if (is_forked()) return nullptr;
    return at_boundary([&] {
        select_device(graph->device);
        const std::unique_ptr<sampan_cuda_graph> owned(graph);
        graph->executable.close("cudaGraphExecDestroy");
        change_windows(graph->device, graph->window_bytes, false);
    });
}
