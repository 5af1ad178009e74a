/* Reading a mapped page that its file no longer has raises SIGBUS, which would end the process. While a mapping is
   watched, it turns into zeros instead. The handler is installed only for as long as there is a watch. */
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "runtime.h"
#include "system.h"

struct sampan_watch {
    void *start;
    size_t bytes;
    bool failed;
    sampan_watch *next;
};

static sampan_watch *watches;
static struct sigaction host_action;
static atomic_flag busy = ATOMIC_FLAG_INIT; /* a signal handler may not take a mutex */

static void lock(void) {
    while (atomic_flag_test_and_set(&busy)) system_yield();
}

static void unlock(void) { atomic_flag_clear(&busy); }

__attribute__((constructor)) static void keep_forks_unlocked(void) { pthread_atfork(lock, unlock, unlock); }

static bool replace_by_zeros(const void *address) {
    lock();
    sampan_watch *watch = watches;
    while (watch && (uintptr_t)address - (uintptr_t)watch->start >= watch->bytes) watch = watch->next;
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    bool replaced = watch && mmap(watch->start, watch->bytes, PROT_READ, flags, -1, 0) != MAP_FAILED;
    if (replaced) watch->failed = true;
    unlock();
    return replaced;
}

static void on_bus_error(int number, siginfo_t *info, __attribute__((unused)) void *context) {
    bool is_fault = info->si_code == BUS_ADRERR;
    if (is_fault && replace_by_zeros(info->si_addr)) return;
    /* It is the host program's. A fault recurs when this returns, but any other signal must be sent again. */
    sigaction(number, &host_action, NULL);
    if (!is_fault) raise(number);
}

EXPORT sampan_watch *sampan_start_watch(void *start, int64_t bytes) {
    sampan_watch *watch = malloc(sizeof *watch);
    if (!watch) return NULL;
    lock();
    if (!watches) {
        const struct sigaction action = {.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO | SA_ONSTACK};
        sigaction(SIGBUS, &action, &host_action);
    }
    *watch = (sampan_watch){start, (size_t)bytes, false, watches};
    watches = watch;
    unlock();
    return watch;
}

EXPORT int sampan_end_watch(sampan_watch *watch) {
    lock();
    sampan_watch **link = &watches;
    while (*link != watch) link = &(*link)->next;
    *link = watch->next;
    struct sigaction current;
    if (!watches && sigaction(SIGBUS, NULL, &current) == 0 && current.sa_sigaction == on_bus_error)
        sigaction(SIGBUS, &host_action, NULL);
    bool failed = watch->failed;
    unlock();
    free(watch);
    return failed;
}
