/* The start of every kernel file. */
#pragma once

#include "kernel_list.h"
#include "launch.cuh"

/* Defines the CUDA form of the CPU's kernel `name`. It takes the same struct, and puts its work on the context's
 * stream. */
#define KERNEL(name) void enqueue_##name(Context &context, const sampan_##name##_args &args)
#define DECLARE_KERNEL(name, number) KERNEL(name);
FOR_EACH_CUDA_KERNEL(DECLARE_KERNEL)
