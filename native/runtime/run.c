/* The loop over a plan's steps. */
#include "cpu.h"
#include "runtime.h"
#include "system.h"

void apply_patches(const sampan_plan *plan) {
    for (int64_t i = 0; i < plan->patch_count; i++) {
        sampan_patch patch = plan->patches[i];
        sampan_location location = plan->locations[patch.buffer];
        plan->words[patch.word] =
            (int64_t)(intptr_t)plan->bases[location.base] + location.offset + plan->terms[patch.term];
    }
}

int run_steps(sampan_context *context, sampan_plan *plan, stopwatch *watch) {
    context->tactics = plan->tactics;
    while (plan->step < plan->step_count) {
        if (watch->now > watch->pause) return SAMPAN_PAUSED;
        const int64_t *step = plan->words + plan->starts[plan->step];
        const bool chained = plan->chains && run_if_chained(context, plan);
        if (!chained) context->kernels[step[0]]->run(context, step + 1);
        if (context->status != SAMPAN_DONE) {
            plan->bad_index = context->bad_index, plan->bad_limit = context->bad_limit;
            return atomic_exchange(&context->status, SAMPAN_DONE);
        }
        const double now = watch->ticks ? system_seconds() : 0;
        if (plan->seconds && !chained) plan->seconds[plan->step] += now - watch->now;
        watch->now = now;
        plan->step++;
    }
    return SAMPAN_DONE;
}

EXPORT int sampan_run(sampan_context *context, sampan_plan *plan, int64_t first_step, double seconds) {
    if (first_step == 0) apply_patches(plan);
    plan->step = first_step;
    uint64_t callers_mode = get_float_mode();
    set_float_mode(KERNEL_FLOAT_MODE);
    const bool timed = plan->seconds || plan->step_count > 1;
    const double start = timed ? system_seconds() : 0;
    int status = run_steps(context, plan, &(stopwatch){start, start + seconds, timed});
    set_float_mode(callers_mode);
    release_pool(context);
    return status;
}
