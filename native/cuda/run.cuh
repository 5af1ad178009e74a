/* The parts of a run that graphs share. */
#pragma once

#include "context.cuh"

/* Puts the steps from `first` up to `end` on the context's stream. */
void enqueue_steps(Context &context, sampan_plan &plan, int64_t first, int64_t end);
/* Waits for the stream, and leaves the plan at `end` or at the step that met a bad index. */
void finish_steps(Context &context, sampan_plan &plan, int64_t end);
