/* The start of every kernel file. Each is compiled once for each instruction set, which ISA names.
 *
 * A kernel is a struct `sampan_NAME_args` and a KERNEL(NAME) that takes it. generate.py finds both, and shows Python
 * and CUDA every type, enum and number that is declared with the prefix `sampan_` under this folder.
 *
 * Every field is one 64-bit word, so that any of them can be patched: an int64_t, a double, a pointer, or an array or
 * a struct of those. A kernel only reads through a `const` field, and writes through every other pointer. Strides
 * count elements. No output is empty. */
#pragma once

#include "bands/banding.h"
#include "cpu.h"
#include "runtime.h"
#include "vector_math.h"

#define JOIN_NOW(a, b) a##_##b
#define JOIN(a, b) JOIN_NOW(a, b)
/* Keeps apart the builds of a function that several files share. */
#define FOR_ISA(name) JOIN(name, ISA)

/* Defines the kernel `name`, whose body sees `context` and `args`. Further fields of sampan_kernel may follow. */
#define KERNEL(name, ...) \
    static void run_##name(sampan_context *context, const sampan_##name##_args *args); \
    static void enter_##name(sampan_context *context, const void *args) { run_##name(context, args); } \
    extern const char access_of_##name[]; \
    const sampan_kernel FOR_ISA(kernel_##name) = {#name, enter_##name, .access = access_of_##name, __VA_ARGS__}; \
    static void run_##name(sampan_context *context, const sampan_##name##_args *args)

/* Defines `name_bands`, for the kernel's `.bands`. Its body sees `args`, and fills in `cut` as banding.h describes. */
#define BANDS(name) \
    _Static_assert(sizeof(sampan_##name##_args) < MOST_BANDED_WORDS * sizeof(int64_t), "too many arguments"); \
    static void describe_##name(banding *cut, const sampan_##name##_args *args); \
    static __attribute__((cold)) void name##_bands(banding *cut, const void *args) { describe_##name(cut, args); } \
    static void describe_##name(banding *cut, const sampan_##name##_args *args)

/* Defines a range_function, whose body sees `context`, `thread`, `job`, `begin` and `end`. */
#define RANGE(name, job_type) \
    INLINE void name##_body(sampan_context *, int, const job_type *, int64_t, int64_t); \
    static void name(sampan_context *context, int thread, const void *job, int64_t begin, int64_t end) { \
        name##_body(context, thread, job, begin, end); \
    } \
    INLINE void name##_body(__attribute__((unused)) sampan_context *context, __attribute__((unused)) int thread, \
                            const job_type *job, int64_t begin, int64_t end)

/* The same for the ranges of a product, in which denormals count as zero. */
#define PRODUCT_RANGE(name, job_type) \
    INLINE void name##_flushed(sampan_context *, int, const job_type *, int64_t, int64_t); \
    RANGE(name, job_type) { \
        const uint64_t mode = swap_float_mode(PRODUCT_FLOAT_MODE); \
        name##_flushed(context, thread, job, begin, end); \
        swap_float_mode(mode); \
    } \
    INLINE void name##_flushed(__attribute__((unused)) sampan_context *context, __attribute__((unused)) int thread, \
                               const job_type *job, int64_t begin, int64_t end)

enum { PANEL = SAMPAN_PANEL };
