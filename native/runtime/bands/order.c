/* Lists the parts of a chain in the order in which they run, and sizes its windows. */
#include <stdlib.h>

#include "bands.h"

enum { CHUNKS_PER_THREAD = 16 };

typedef struct {
    chain *chain;
    const int64_t *limits; /* null, or where each step must stop */
    int64_t capacity;
    bool failed;
} listing;

static void append(listing *list, part next) {
    chain *chain = list->chain;
    if (chain->part_count == list->capacity) {
        part *grown = realloc(chain->parts, (size_t)(2 * list->capacity + 64) * sizeof *grown);
        if (!grown) {
            list->failed = true;
            return;
        }
        chain->parts = grown, list->capacity = 2 * list->capacity + 64;
    }
    chain->parts[chain->part_count++] = next;
}

/* A window has room for what it carries along twice, so that it need not slide for every part. */
static void add_part(listing *list, cursor *at, const step *step, int64_t end) {
    FOR_USES (own, step) {
        tensor *inner = own->tensor;
        if (!inner->chain) continue;
        int64_t *reached = &at->reached[inner->slot];
        const int64_t needed = room_needed(own, end);
        if (needed <= *reached) continue;
        const int64_t lowest = lowest_alive(inner, at->done), carried = max64(0, *reached - lowest);
        inner->window = max64(inner->window, min64(inner->bytes, needed - lowest + carried));
        *reached = needed;
    }
    append(list, (part){step->slot, at->done[step->slot], end});
    at->done[step->slot] = end;
}

/* A part is whole images, or rows of one. */
static int64_t part_end(const step *step, int64_t begin, int64_t end) {
    const int64_t rows = step->cut.rows, image = begin - begin % rows;
    return begin == image && end - begin >= rows ? end - end % rows : min64(end, image + rows);
}

/* Where an inner step's next part should end, on the way to `target`. Parts are about even, and never tiny. */
static int64_t next_end(const step *step, int64_t done, int64_t target) {
    const int64_t least = ceil_div(step->band, 4), wanted = max64(target - done, least);
    const int64_t end = done + ceil_div(wanted, ceil_div(wanted, step->band + least));
    if (step->units - end < least) return step->units;
    const int64_t rows = step->cut.rows, row = end % rows;
    return end - row + min64(rows, round_up(row, step->band >= rows ? rows : step->cut.tile));
}

static void advance(listing *list, cursor *at, const step *step, int64_t target) {
    if (list->limits) target = min64(target, list->limits[step->slot]);
    for (const int64_t *done = &at->done[step->slot]; *done < target;) {
        const int64_t wanted = step->is_last ? target : next_end(step, *done, target);
        const int64_t end = part_end(step, *done, list->limits ? min64(wanted, list->limits[step->slot]) : wanted);
        FOR_USES (own, step)
            for (const use *other = own->tensor->chain ? own->earlier : NULL; other; other = other->earlier)
                if (other->writes)
                    advance(list, at, other->step,
                            first_unit_past(other, at->done[other->step->slot], use_end(own, end)));
        add_part(list, at, step, end);
    }
}

/* The parts that bring a thread with empty windows to where `at` stands. */
static void catch_up(listing *list, const cursor *at) {
    const chain *chain = list->chain;
    cursor late = *at;
    for (int64_t slot = 0; slot < chain->inner_count; slot++) {
        const tensor *inner = chain->inner[slot];
        int64_t lowest = inner->bytes;
        FOR_USERS (user, inner) {
            int64_t *done = &late.done[user->step->slot];
            if (user->writes)
                *done = min64(*done, last_unit_before(user, lowest));
            else
                lowest = min64(lowest, use_begin(user, *done));
        }
    }
    empty_windows(chain, &late);
    for (int64_t slot = 0; slot < chain->step_count; slot++)
        append(list, (part){slot, late.done[slot], late.done[slot]});
    list->limits = at->done;
    for (int64_t slot = 0; slot < chain->step_count; slot++) advance(list, &late, chain->steps[slot], at->done[slot]);
    list->limits = NULL;
}

/* More chunks even out the threads' work, but each one that changes hands costs a halo. */
static int64_t count_chunks(const chain *chain, int64_t threads) {
    const step *last = chain->steps[0];
    int64_t count = min64(threads * CHUNKS_PER_THREAD, last->units / last->cut.tile), bands = 1;
    for (int64_t slot = 0; slot < chain->step_count; slot++) {
        const step *step = chain->steps[slot];
        count = min64(count, step->units / max64(1, 2 * (step->halo_end - step->halo_begin)));
        bands = max64(bands, step->units / step->band);
    }
    return threads == 1 ? 1 : max64(1, min64(count, bands) / threads) * threads;
}

static int64_t share(int64_t total, int64_t index, int64_t count) {
    return total / count * index + total % count * index / count;
}

static void list_chunk(listing *list, cursor *at, int64_t index) {
    const chain *chain = list->chain;
    const step *last = chain->steps[0];
    const int64_t begin = at->done[0], end = part_start(last, share(last->units, index + 1, chain->chunk_count));
    const int64_t pieces = max64(1, (end - begin + last->band / 2) / last->band);
    for (int64_t piece = 1; piece <= pieces; piece++)
        for (int64_t slot = chain->step_count - 1; slot >= 0; slot--)
            if (chain->steps[slot]->is_last)
                advance(list, at, chain->steps[slot], part_start(last, begin + share(end - begin, piece, pieces)));
}

bool order_parts(chain *chain, int64_t threads) {
    listing list = {.chain = chain};
    cursor at = {0};
    chain->chunk_count = count_chunks(chain, threads);
    if (!(chain->chunks = calloc((size_t)chain->chunk_count, sizeof(chunk)))) return false;
    for (int64_t index = 0; index < chain->chunk_count; index++) {
        chunk *next = &chain->chunks[index];
        next->catch_up = chain->part_count;
        catch_up(&list, &at);
        next->own = chain->part_count;
        list_chunk(&list, &at, index);
        next->end = chain->part_count;
    }
    chain->thread_bytes = sizeof(cursor);
    for (int64_t slot = 0; slot < chain->inner_count; slot++) {
        chain->inner[slot]->window_offset = chain->thread_bytes;
        chain->thread_bytes += round_up(chain->inner[slot]->window, CACHE_LINE);
    }
    return !list.failed;
}
