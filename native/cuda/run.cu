/* The loop over a plan's steps. */
#include "run.cuh"

#include <vector>

#include "kernels/kernel.cuh"

static void apply_patches(const sampan_plan &plan) {
    for (const sampan_patch *patch = plan.patches; patch < plan.patches + plan.patch_count; patch++) {
        const auto [base, offset] = plan.locations[patch->buffer];
        plan.words[patch->word] = (intptr_t)plan.bases[base] + offset + plan.terms[patch->term];
    }
}

static void enqueue_step(Context &context, const sampan_plan &plan, int64_t position) {
    const int64_t *step = plan.words + plan.starts[position];
    context.step = position;
#define CASE(name, number) \
    case number: return enqueue_##name(context, *(const sampan_##name##_args *)(step + 1));
    switch (step[0]) { FOR_EACH_CUDA_KERNEL(CASE) }
    throw std::runtime_error("a step has no CUDA kernel");
}

void enqueue_steps(Context &context, sampan_plan &plan, int64_t first, int64_t end) {
    apply_patches(plan);
    for (int64_t position = first; position < end; position++) enqueue_step(context, plan, position);
}

static void time_steps(Context &context, sampan_plan &plan, int64_t first, int64_t end) {
    std::vector<Scoped<cudaEvent_t, cudaEventDestroy>> marks((size_t)(end - first + 1));
    for (auto &mark : marks) CHECK(cudaEventCreateWithFlags, &mark.handle, cudaEventDefault);
    apply_patches(plan);
    CHECK(cudaEventRecord, marks[0], context.stream);
    for (int64_t position = first; position < end; position++) {
        enqueue_step(context, plan, position);
        CHECK(cudaEventRecord, marks[position - first + 1], context.stream);
    }
    CHECK(cudaStreamSynchronize, context.stream);
    for (int64_t position = first; position < end; position++) {
        float milliseconds = 0;
        CHECK(cudaEventElapsedTime, &milliseconds, marks[position - first], marks[position - first + 1]);
        plan.seconds[position] = milliseconds / 1e3;
    }
    for (auto &mark : marks) mark.close("cudaEventDestroy");
}

void finish_steps(Context &context, sampan_plan &plan, int64_t end) {
    CHECK(cudaStreamSynchronize, context.stream);
    Fault &fault = *(Fault *)context.fault.handle;
    plan.step = fault.happened ? fault.step : end;
    if (!fault.happened) return;
    plan.bad_index = fault.index, plan.bad_limit = fault.limit;
    fault = {};
    CHECK(cudaMemsetAsync, context.claimed, 0, sizeof(int), context.stream);
}

const char *sampan_cuda_run(Context *context, sampan_plan *plan, int64_t first, int64_t end) {
    return at_boundary([&] {
        select_device(context->device);
        try {
            (plan->seconds ? time_steps : enqueue_steps)(*context, *plan, first, end);
        } catch (...) { /* the earlier steps still use the caller's memory */
            finish_steps(*context, *plan, end);
            throw;
        }
        finish_steps(*context, *plan, end);
    });
}
