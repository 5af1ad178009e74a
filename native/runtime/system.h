/* The operating system, as the runtime needs it. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

double system_seconds(void);
bool system_start_thread(void *(*function)(void *), void *argument);
void system_yield(void);
/* Sleeps until woken, unless `*word` no longer holds `seen`. May return early. */
void system_wait(atomic_uint *word, unsigned seen);
void system_wake(atomic_uint *word);
void system_after_fork(void (*in_child)(void));
/* Whether the CPU and the system support the kernel set of this name. */
bool system_supports(const char *isa);
bool system_has_byte_dot(const char *kernel_set);
bool system_has_bf16(const char *kernel_set);
/* Those of `enum extension` that the CPU has. */
unsigned system_extensions(void);
