/* The start of every kernel file. */
#pragma once

#include "launch.cuh"

/* Defines the CUDA form of the CPU's kernel `name`. It takes the same struct, and puts its work on the context's
 * stream. */
#define KERNEL(name) void enqueue_##name(Context &context, const sampan_##name##_args &args)
