/* The few instructions that the runtime needs from the processor itself. */
#pragma once

#include <stdint.h>

/* The kernels' floating-point mode is round to nearest, with no traps. Products also take denormals as zero: on many
 * processors each costs a hundred cycles, and a product uses each number many times. */
#if defined(__x86_64__)
#include <xmmintrin.h>
enum { KERNEL_FLOAT_MODE = 0x1f80, PRODUCT_FLOAT_MODE = 0x9fc0, FLOAT_FLAGS = 0x3f };
static inline uint64_t get_float_mode(void) { return _mm_getcsr(); }
static inline void set_float_mode(uint64_t mode) { _mm_setcsr((unsigned)mode); }
static inline void cpu_relax(void) { _mm_pause(); }
#elif defined(__aarch64__)
enum { KERNEL_FLOAT_MODE = 0, PRODUCT_FLOAT_MODE = 1 << 24, FLOAT_FLAGS = 0 };
static inline uint64_t get_float_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
static inline void set_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
static inline void cpu_relax(void) { __asm__ volatile("yield"); }
#else
#error "sampan runs on x86-64 and aarch64"
#endif

/* Returns the mode before. The barriers keep loads and stores, and so the arithmetic between them, on their side. */
static inline uint64_t swap_float_mode(uint64_t mode) {
    const uint64_t before = get_float_mode();
    __asm__ volatile("" ::: "memory");
    if ((before ^ mode) & ~(uint64_t)FLOAT_FLAGS) set_float_mode(mode); /* which is slow */
    __asm__ volatile("" ::: "memory");
    return before;
}
