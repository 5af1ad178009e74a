/* Prints the ranges into which parallel_for cuts a count: parallel COUNT THREADS. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "runtime.h"

static void print_range(sampan_context *context, int thread, const void *job, int64_t begin, int64_t end) {
    (void)context, (void)job;
    printf("%" PRId64 " %" PRId64 " %d\n", begin, end, thread);
}

int main(int count, char **arguments) {
    if (count != 3) return 1;
    sampan_context *context = calloc(1, sizeof *context);
    context->threads = atoi(arguments[2]);
    const int64_t items = strtoll(arguments[1], NULL, 10);
    parallel_for(context, items, 1e6 / (double)items, print_range, NULL);
    release_pool(context);
    free(context);
    return 0;
}
