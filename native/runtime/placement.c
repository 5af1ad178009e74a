/* Gives buffers their offsets. This runs for every new shape, which is why it is not in Python. */
#include <stdlib.h>
#include <string.h>

#include "runtime.h"

#define MOST_BYTES (INT64_MAX / 2)
enum { MOST_RANKED = 2048 }; /* placing by priority takes quadratic time */

typedef struct {
    double priority;
    int64_t buffer, first, last, bytes, offset;
    bool is_hot;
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

/* The free stretches of one region, in the order of their offsets. The last one ends at the region's limit. */
typedef struct {
    struct gap {
        int64_t begin, end;
    } *gaps;
    int64_t count, bytes;
} free_list;

static bool take(free_list *list, block *new) {
    for (struct gap *gap = list->gaps; gap < list->gaps + list->count; gap++) {
        if (gap->end - gap->begin < new->bytes) continue;
        new->offset = gap->begin;
        gap->begin += new->bytes;
        list->bytes = max64(list->bytes, gap->begin);
        if (gap->begin == gap->end) memmove(gap, gap + 1, (size_t)(list->gaps + --list->count - gap) * sizeof *gap);
        return true;
    }
    return false;
}

static void give_back(free_list *list, const block *old) {
    struct gap freed = {old->offset, old->offset + old->bytes}, *const end = list->gaps + list->count, *at = list->gaps;
    while (at < end && at->end < freed.begin) at++;
    struct gap *after = at;
    for (; after < end && after->begin <= freed.end; after++)
        freed = (struct gap){min64(freed.begin, after->begin), max64(freed.end, after->end)};
    memmove(at + 1, after, (size_t)(end - after) * sizeof *at);
    *at = freed;
    list->count += 1 - (after - at);
}

static int by_death(const void *left, const void *right) {
    const block *a = *(const block *const *)left, *b = *(const block *const *)right;
    return (a->last > b->last) - (a->last < b->last);
}

/* Blocks come in the order of their births, so only the living ones matter, and the work grows linearly. */
static int place_in_time(block *blocks, int64_t count, int64_t budget, int64_t *region_bytes) {
    const block **dying = malloc((size_t)(count + 1) * (sizeof(block *) + 2 * sizeof(struct gap)));
    if (!dying) return SAMPAN_NO_MEMORY;
    free_list hot = {(struct gap *)(dying + count), 1, 0}, cold = {hot.gaps + count + 1, 1, 0};
    hot.gaps[0] = (struct gap){0, budget}, cold.gaps[0] = (struct gap){0, MOST_BYTES};
    for (int64_t i = 0; i < count; i++) dying[i] = &blocks[i];
    qsort(dying, (size_t)count, sizeof *dying, by_death);
    int status = SAMPAN_DONE;
    const block **old = dying;
    for (block *next = blocks; next < blocks + count && status == SAMPAN_DONE; next++) {
        for (; (*old)->last < next->first; old++) give_back((*old)->is_hot ? &hot : &cold, *old);
        next->is_hot = take(&hot, next);
        if (!next->is_hot && !take(&cold, next)) status = SAMPAN_NO_MEMORY;
    }
    region_bytes[0] = hot.bytes, region_bytes[1] = cold.bytes;
    free(dying);
    return status;
}

static int place_by_priority(block *blocks, int64_t count, int64_t budget, bool apart, int64_t *region_bytes) {
    const block **placed = malloc((size_t)(2 * count + 1) * sizeof *placed);
    if (!placed) return SAMPAN_NO_MEMORY;
    region hot = {.blocks = placed}, cold = {.blocks = placed + count};
    int status = SAMPAN_DONE;
    for (block *next = blocks; next < blocks + count; next++)
        next->is_hot = next->bytes <= budget && fit(&hot, next, budget);
    region_bytes[0] = hot.bytes;
    for (block *next = blocks; next < blocks + count; next++)
        if (!next->is_hot && !fit(apart ? &cold : &hot, next, MOST_BYTES)) status = SAMPAN_NO_MEMORY;
    region_bytes[1] = apart ? cold.bytes : hot.bytes - region_bytes[0];
    free(placed);
    return status;
}

EXPORT int sampan_place(const sampan_lifetime *lifetimes, int64_t count, const int64_t *terms, int priority,
                        int64_t budget, int apart, sampan_location *locations, int64_t *region_bytes) {
    block *blocks = malloc((size_t)(count + 1) * sizeof(block));
    if (!blocks) return SAMPAN_NO_MEMORY;
    if (count > MOST_RANKED) priority = SAMPAN_EARLIEST_FIRST;
    for (int64_t i = 0; i < count; i++) {
        const sampan_lifetime *life = &lifetimes[i];
        int64_t bytes = round_up(clamp64(terms[life->size_term], 1, MOST_BYTES), CACHE_LINE);
        blocks[i] = (block){priority_of(life, bytes, priority), life->buffer, life->first, life->last, bytes, 0, false};
    }
    qsort(blocks, (size_t)count, sizeof(block), by_priority);
    /* In one piece of memory, only the rule by traffic has a use for the bound. The others pack best without it. */
    const int64_t bound = apart || priority == SAMPAN_BUSIEST_FIRST ? budget : 0;
    const int status = priority == SAMPAN_EARLIEST_FIRST ? place_in_time(blocks, count, bound, region_bytes)
                                                         : place_by_priority(blocks, count, bound, apart, region_bytes);
    if (bound != budget) {
        region_bytes[0] = min64(region_bytes[1], budget / CACHE_LINE * CACHE_LINE);
        region_bytes[1] -= region_bytes[0];
    }
    for (const block *next = blocks; next < blocks + count; next++)
        locations[next->buffer] = apart && !next->is_hot ? (sampan_location){SAMPAN_BASE_COLD, next->offset}
                                                         : (sampan_location){SAMPAN_BASE_HOT, next->offset};
    free(blocks);
    return status;
}
