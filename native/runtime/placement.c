/* Gives buffers their offsets. This runs for every new shape, which is why it is not in Python. */
#include <stdlib.h>
#include <string.h>

#include "runtime.h"

typedef struct {
    double priority;
    int64_t buffer, first, last, bytes, offset;
} block;

/* The placed blocks of one region, in the order of their offsets. */
typedef struct {
    const block **blocks;
    int64_t count, bytes;
} region;

static double priority_of(const sampan_lifetime *life, int64_t bytes, int priority) {
    if (priority == SAMPAN_EARLIEST_FIRST) return (double)-life->first;
    if (priority == SAMPAN_LARGEST_FIRST) return (double)bytes;
    /* The traffic that a block brings, for each step that it takes up room. */
    return (double)bytes * (double)life->touches / (double)(life->last - life->first + 1);
}

static int by_priority(const void *left, const void *right) {
    const block *a = left, *b = right;
    if (a->priority != b->priority) return a->priority > b->priority ? -1 : 1;
    return (a->buffer > b->buffer) - (a->buffer < b->buffer);
}

/* Puts a block into the lowest gap among the blocks that are alive with it, unless it would end past `limit`. */
static bool fit(region *region, block *new, int64_t limit) {
    int64_t offset = 0, position = 0;
    for (; position < region->count; position++) {
        const block *old = region->blocks[position];
        if (old->offset - offset >= new->bytes) break;
        if (old->first <= new->last && new->first <= old->last) offset = max64(offset, old->offset + old->bytes);
    }
    if (new->bytes > limit - offset) return false;
    while (position > 0 && region->blocks[position - 1]->offset > offset) position--;
    memmove(region->blocks + position + 1, region->blocks + position,
            (size_t)(region->count - position) * sizeof(block *));
    new->offset = offset;
    region->blocks[position] = new;
    region->count++;
    region->bytes = max64(region->bytes, offset + new->bytes);
    return true;
}

EXPORT int sampan_place(const sampan_lifetime *lifetimes, int64_t count, const int64_t *terms, int priority,
                        int64_t budget, sampan_location *locations, int64_t *region_bytes) {
    const int64_t most = INT64_MAX / 2;
    block *blocks = malloc((size_t)(count + 1) * (sizeof(block) + 2 * sizeof(block *)));
    if (!blocks) return SAMPAN_NO_MEMORY;
    region hot = {.blocks = (const block **)(blocks + count)}, cold = {.blocks = hot.blocks + count};
    for (int64_t i = 0; i < count; i++) {
        const sampan_lifetime *life = &lifetimes[i];
        int64_t bytes = round_up(clamp64(terms[life->size_term], 1, most), CACHE_LINE);
        blocks[i] = (block){priority_of(life, bytes, priority), life->buffer, life->first, life->last, bytes, 0};
    }
    qsort(blocks, (size_t)count, sizeof(block), by_priority);
    int status = SAMPAN_DONE;
    for (block *next = blocks; next < blocks + count; next++) {
        bool is_hot = next->bytes <= budget && fit(&hot, next, budget);
        if (!is_hot && !fit(&cold, next, most)) status = SAMPAN_NO_MEMORY;
        locations[next->buffer] = (sampan_location){is_hot ? SAMPAN_BASE_HOT : SAMPAN_BASE_COLD, next->offset};
    }
    region_bytes[0] = hot.bytes, region_bytes[1] = cold.bytes;
    free(blocks);
    return status;
}
