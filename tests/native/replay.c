/* Runs plans that tests/support/emulated.py sends on standard input, so that the Python tests can check kernel sets
 * that the Python process cannot run. Every buffer ends at a page that may not be touched. */
#define _DEFAULT_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "sampan.h"

typedef struct {
    char *mapping, *data;
    size_t mapped, bytes;
    int64_t returned;
} region;

static void receive(void *into, size_t bytes) {
    if (fread(into, 1, bytes, stdin) != bytes) exit(0);
}

static int64_t *receive_words(int64_t *count) {
    receive(count, sizeof *count);
    int64_t *words = malloc((size_t)(*count + 1) * sizeof *words);
    receive(words, (size_t)*count * sizeof *words);
    return words;
}

static region receive_region(void) {
    int64_t header[3]; /* bytes, whether they are sent, whether they are returned */
    receive(header, sizeof header);
    size_t page = (size_t)sysconf(_SC_PAGESIZE), bytes = (size_t)header[0];
    region r = {.mapped = (bytes + page - 1) / page * page + 2 * page, .bytes = bytes, .returned = header[2]};
    r.mapping = mmap(NULL, r.mapped, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(r.mapping + page, r.mapped - 2 * page, PROT_READ | PROT_WRITE);
    memset(r.mapping + page, 0xff, r.mapped - 2 * page); /* NaN, so that reading what was never written shows */
    r.data = r.mapping + r.mapped - page - bytes;
    if (header[1]) receive(r.data, bytes);
    if (header[1] && !r.returned) mprotect(r.mapping + page, r.mapped - 2 * page, PROT_READ);
    return r;
}

static void serve(sampan_context *context) {
    int64_t word_count, step_count, patch_words, term_count, buffer_count;
    int64_t *words = receive_words(&word_count), *starts = receive_words(&step_count);
    int64_t *patches = receive_words(&patch_words), *terms = receive_words(&term_count);
    int64_t *offsets = receive_words(&buffer_count);
    region *regions = calloc((size_t)buffer_count + 1, sizeof *regions);
    sampan_location *locations = calloc((size_t)buffer_count + 1, sizeof *locations);
    for (int64_t i = 0; i < buffer_count; i++) {
        regions[i] = receive_region();
        if (offsets[i] >= 0) locations[i].offset = (int64_t)(intptr_t)regions[i].data + offsets[i];
    }
    void *base = NULL;
    sampan_plan plan = {.words = words, .starts = starts, .step_count = step_count, .terms = terms, .bases = &base};
    plan.patches = (const sampan_patch *)patches, plan.patch_count = patch_words / 3, plan.locations = locations;
    int status = sampan_run(context, &plan, 0, 1e9);
    int64_t reply[] = {status, plan.step, plan.bad_index, plan.bad_limit};
    fwrite(reply, sizeof reply, 1, stdout);
    for (int64_t i = 0; i < buffer_count; i++) {
        if (regions[i].returned) fwrite(regions[i].data, 1, regions[i].bytes, stdout);
        munmap(regions[i].mapping, regions[i].mapped);
    }
    fflush(stdout);
    free(words), free(starts), free(patches), free(terms), free(offsets), free(regions), free(locations);
}

int main(int count, char **arguments) {
    sampan_context *context = count == 2 ? sampan_create_context(arguments[1], 2) : NULL;
    if (!context) {
        fprintf(stderr, "usage: replay KERNEL_SET\n");
        return 1;
    }
    for (;;) serve(context);
}
