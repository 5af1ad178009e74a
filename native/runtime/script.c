/* Runs the rounds of a loop: the plans of its body, and the moves and jumps between them. */
#include <string.h>

#include "cpu.h"
#include "runtime.h"
#include "system.h"

/* Works out the bytes of a tensor that has a new shape, and says whether its memory holds them. */
static int fit(sampan_script *script, sampan_tensor *tensor) {
    int64_t bytes = tensor->item_bytes;
    bool is_empty = false;
    for (int64_t axis = 0; axis < tensor->rank; axis++) {
        is_empty |= tensor->shape[axis] == 0;
        if (__builtin_mul_overflow(bytes, max64(tensor->shape[axis], 1), &bytes)) return SAMPAN_REFUSED;
    }
    tensor->bytes = is_empty ? 0 : bytes;
    if (tensor->bytes <= tensor->capacity) return SAMPAN_DONE;
    script->cramped = tensor - script->tensors, script->wanted_bytes = tensor->bytes;
    return SAMPAN_NO_ROOM;
}

static void take_shape(sampan_tensor *target, const sampan_tensor *source) {
    target->rank = source->rank;
    memcpy(target->shape, source->shape, sizeof target->shape);
}

static int copy(sampan_script *script, sampan_tensor *target, const sampan_tensor *source) {
    take_shape(target, source);
    const int status = fit(script, target);
    if (status == SAMPAN_DONE && target->bytes) memcpy(target->data, source->data, (size_t)target->bytes);
    return status;
}

static int append(sampan_script *script, sampan_tensor *stack, const sampan_tensor *item) {
    const size_t shape_bytes = (size_t)item->rank * sizeof *item->shape;
    const int64_t count = stack->shape[0];
    if (item->rank == SAMPAN_RANK) return SAMPAN_REFUSED;
    if (count == 0) {
        stack->rank = item->rank + 1;
        memcpy(stack->shape + 1, item->shape, shape_bytes);
    } else if (stack->rank != item->rank + 1 || memcmp(stack->shape + 1, item->shape, shape_bytes))
        return SAMPAN_REFUSED;
    stack->shape[0]++;
    const int status = fit(script, stack);
    if (status != SAMPAN_DONE)
        stack->shape[0]--, stack->bytes = count * item->bytes;
    else if (item->bytes)
        memcpy((char *)stack->data + count * item->bytes, item->data, (size_t)item->bytes);
    return status;
}

static int64_t *number_in(const sampan_tensor *tensor) { return tensor->data; }

static int measure(sampan_script *script, sampan_tensor *length, const sampan_tensor *a, const sampan_tensor *b) {
    if (a->rank == 0 || b->rank == 0 || a->shape[0] != b->shape[0]) return SAMPAN_REFUSED;
    length->rank = 0;
    const int status = fit(script, length);
    if (status == SAMPAN_DONE) *number_in(length) = a->shape[0];
    return status;
}

static void slice(sampan_tensor *view, const sampan_tensor *whole, int64_t index) {
    view->rank = whole->rank - 1, view->bytes = whole->bytes / whole->shape[0];
    memcpy(view->shape, whole->shape + 1, (size_t)view->rank * sizeof *view->shape);
    view->data = view->bytes ? (char *)whole->data + index * view->bytes : NULL;
}

static bool choose_variant(sampan_segment *segment, sampan_tensor *tensors) {
    sampan_variant *last = segment->chosen;
    if (last && replay_formulas(last, 0, last->formula_count, tensors)) return true;
    for (sampan_variant *variant = segment->variants; variant; variant = variant->next)
        if (variant != last && replay_formulas(variant, 0, variant->formula_count, tensors)) {
            segment->chosen = variant;
            return true;
        }
    return false;
}

static int start_segment(sampan_script *script, sampan_segment *segment) {
    sampan_tensor *tensors = script->tensors;
    if (!choose_variant(segment, tensors)) return SAMPAN_UNPLANNED;
    const sampan_variant *variant = segment->chosen;
    sampan_plan *plan = variant->plan;
    for (int64_t i = 0; i < segment->operand_count; i++) {
        sampan_tensor *operand = &tensors[segment->operands[i]];
        const int status = i < segment->input_count ? SAMPAN_DONE : fit(script, operand);
        if (status != SAMPAN_DONE) return status;
        plan->bases[SAMPAN_BASE_CALLER + i] = operand->data;
    }
    plan->bases[SAMPAN_BASE_HOT] = script->arena;
    if (plan->seconds) replay_formulas(variant, variant->formula_count, variant->counting_end, tensors);
    apply_patches(plan);
    plan->step = 0;
    return SAMPAN_DONE;
}

static int run_segment(sampan_context *context, sampan_script *script, sampan_segment *segment, stopwatch *watch) {
    int status = script->is_within_plan ? SAMPAN_DONE : start_segment(script, segment);
    if (status != SAMPAN_DONE) return status;
    if (segment->chosen->plan->seconds) watch->now = system_seconds();
    status = run_steps(context, segment->chosen->plan, watch);
    script->is_within_plan = status == SAMPAN_PAUSED;
    return status;
}

/* A command that does not succeed can be given again. */
static int run_command(sampan_context *context, sampan_script *script, stopwatch *watch) {
    const sampan_command *command = &script->commands[script->command];
    sampan_tensor *target = &script->tensors[command->target];
    const sampan_tensor *source = &script->tensors[command->source], *other = &script->tensors[command->other];
    int status = SAMPAN_DONE;
    bool jumps = false;
    switch (command->kind) {
    case SAMPAN_COMMAND_SEGMENT:
        status = run_segment(context, script, &script->segments[command->number], watch);
        break;
    case SAMPAN_COMMAND_COPY: status = copy(script, target, source); break;
    case SAMPAN_COMMAND_APPEND: status = append(script, target, source); break;
    case SAMPAN_COMMAND_LENGTH: status = measure(script, target, source, other); break;
    case SAMPAN_COMMAND_SLICE: slice(target, source, *number_in(other)); break;
    case SAMPAN_COMMAND_SLICE_BACKWARDS: slice(target, source, source->shape[0] - 1 - *number_in(other)); break;
    case SAMPAN_COMMAND_SWAP: {
        const sampan_tensor old = *target;
        *target = *source, script->tensors[command->source] = old;
        break;
    }
    case SAMPAN_COMMAND_SET_RANK: target->rank = command->number, target->shape[0] = 1; break;
    case SAMPAN_COMMAND_JUMP: jumps = true; break;
    case SAMPAN_COMMAND_JUMP_UNLESS:
        if (source->bytes != 1) return SAMPAN_REFUSED;
        jumps = !*(const uint8_t *)source->data;
        break;
    case SAMPAN_COMMAND_JUMP_UNLESS_BELOW:
        if (other->bytes != sizeof(int64_t)) return SAMPAN_REFUSED;
        jumps = *number_in(source) >= *number_in(other);
        break;
    case SAMPAN_COMMAND_NEXT_ROUND:
        ++*number_in(target), jumps = true;
        watch->now = system_seconds(); /* a round may have no step */
        break;
    }
    if (status == SAMPAN_DONE) script->command = jumps ? command->number : script->command + 1;
    return status;
}

EXPORT int sampan_run_script(sampan_context *context, sampan_script *script, double seconds) {
    const uint64_t callers_mode = get_float_mode();
    set_float_mode(KERNEL_FLOAT_MODE);
    const double start = system_seconds();
    stopwatch watch = {start, start + seconds, true};
    int status = SAMPAN_DONE;
    while (status == SAMPAN_DONE && script->command < script->command_count)
        status = watch.now > watch.pause ? SAMPAN_PAUSED : run_command(context, script, &watch);
    set_float_mode(callers_mode);
    release_pool(context);
    return status;
}
