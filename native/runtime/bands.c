/* Decides how steps are cut, and in which order their parts run. */
#include "bands.h"

enum {

    LEAST_BANDS = 3,     /* a smaller tensor is not worth cutting */
    LONGEST_CHAIN = 128, /* bounds the recursion, and every search among a buffer's uses */
    MOST_PARTS = 1 << 15 /* of a program, roughly */
};

#define FOR_USES(use, step) for (const tensor_use *use = (step)->uses; use < (step)->uses + (step)->use_count; use++)
/* The uses by earlier steps of the chain that must be past a byte before `use` touches it. */
#define FOR_CONFLICTS(other, use) \
    for (const tensor_use *other = (use)->earlier; other && other->step->chain == (use)->step->chain; \
         other = other->earlier) \
        if (other->step != (use)->step && (other->writes || (use)->writes))

int64_t use_begin(const tensor_use *use, int64_t begin) {
    if (begin == use->step->units) return INT64_MAX;
    return use->operand ? use->offset + first_byte(&use->step->geometry, use->operand, begin) : 0;
}

int64_t use_end(const tensor_use *use, int64_t end) {
    if (!use->operand) return use->buffer->bytes;
    return min64(use->buffer->bytes, use->offset + end_byte(&use->step->geometry, use->operand, end));
}

/* ---- Bands and chains --------------------------------------------------------------------------- */

static int64_t largest_tensor(const banded_step *step) {
    int64_t largest = 0;
    FOR_USES (use, step)
        if (use->operand || use->buffer->life) largest = max64(largest, use_end(use, step->units) - use_begin(use, 0));
    return largest;
}

/* Each part reads all weights again, so large ones need larger parts. */
static int64_t part_count(const banded_step *step, int64_t band_bytes, int64_t most) {
    const int64_t parts = largest_tensor(step) / max64(band_bytes, step->geometry.weight_bytes / 2);
    return parts < LEAST_BANDS ? 1 : min64(parts, most);
}

/* What the step adds to all that its chain keeps in the cache. */
static int64_t footprint(const banded_step *step) {
    int64_t bytes = step->geometry.weight_bytes;
    FOR_USES (use, step)
        if (!use->earlier && use->buffer->life) bytes += use->buffer->bytes / ceil_div(step->units, step->band);
    return bytes;
}

static void count_alive(const banding *bands, int64_t *alive) {
    for (const banded_buffer *buffer = bands->buffers; buffer < bands->buffers + bands->buffer_count; buffer++) {
        if (!buffer->life) continue;
        const int64_t lines = buffer->bytes / CACHE_LINE;
        alive[buffer->life->first + 1] += lines, alive[buffer->life->last + 1] -= lines;
    }
    for (int64_t step = 0; step < bands->plan->step_count; step++) alive[step + 1] += alive[step];
}

/* A chain that outgrows the cache ends where the least must be handed on, within its later half. */
void form_chains(banding *bands, int64_t band_bytes, int64_t chain_bytes, int64_t *alive) {
    const int64_t count = bands->plan->step_count;
    count_alive(bands, alive);
    for (int64_t index = 0, chain = 0, flowing = 0, load = 0; index < count; index++) {
        banded_step *step = &bands->steps[index];
        step->band = ceil_div(step->units, part_count(step, band_bytes, clamp64(MOST_PARTS / count, 4, 1024)));
        step->chain = chain;
        if (step->band < step->units)
            load += footprint(step);
        else if (largest_tensor(step) >= LEAST_BANDS * band_bytes) /* all that it reads is drained before it runs */
            load = 0, flowing = index + 1;
        const bool too_long = index - chain >= LONGEST_CHAIN;
        if (!too_long && (load <= chain_bytes || index <= flowing)) continue;
        int64_t cut = index;
        for (int64_t other = index; other > ((too_long ? chain : flowing) + index) / 2; other--)
            if (alive[other] < alive[cut]) cut = other;
        chain = flowing = cut, load = 0, index = cut - 1;
    }
    for (banded_step *step = bands->steps; step < bands->steps + count; step++)
        FOR_USES (use, step)
            FOR_CONFLICTS (other, use) other->step->awaited = true;
}

/* ---- The order of the parts --------------------------------------------------------------------- */

static bool waits(const banded_step *step) {
    FOR_USES (use, step)
        FOR_CONFLICTS (other, use)
            if (other->step->done < other->step->units) return true;
    return false;
}

/* Where the next part ends, on the way to `target`. Parts are about even, and never tiny. */
static int64_t next_end(const banded_step *step, int64_t target) {
    const int64_t rows = step->geometry.rows, least = ceil_div(step->band, 4), row = step->done % rows;
    int64_t size = max64(target - step->done, least);
    if (waits(step)) size = ceil_div(size, ceil_div(size, step->band + least));
    if (step->band == step->units || step->units - step->done - size < least) size = step->units - step->done;
    if (row == 0 && max64(size, step->band) >= rows) return step->done + round_up(size, rows);
    return step->done + min64(rows - row, round_up(size, step->geometry.tile));
}

/* The first unit from which on a use touches nothing below `byte`. */
static int64_t first_unit_past(const tensor_use *use, int64_t byte) {
    int64_t low = use->step->done, high = use->step->units;
    while (low < high) {
        const int64_t middle = low + (high - low) / 2;
        if (use_begin(use, middle) >= byte)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

static void advance(banding *bands, banded_step *step, int64_t target) {
    while (step->done < target) {
        const int64_t end = next_end(step, target);
        FOR_USES (use, step)
            FOR_CONFLICTS (other, use) advance(bands, other->step, first_unit_past(other, use_end(use, end)));
        bands->visit(bands, step, end);
        step->done = end;
    }
}

/* The steps that nothing waits for draw the others along, and keep pace with each other. */
static void drain(banding *bands, banded_step *first, banded_step *end) {
    for (;;) {
        banded_step *behind = NULL;
        double least = 1;
        for (banded_step *step = first; step < end; step++) {
            const double progress = (double)step->done / (double)step->units;
            if (!step->awaited && progress < least) behind = step, least = progress;
        }
        if (!behind) break;
        advance(bands, behind, waits(behind) ? min64(behind->units, behind->done + behind->band) : behind->units);
    }
    for (banded_step *step = first; step < end; step++) advance(bands, step, step->units);
}

void visit_parts(banding *bands) {
    banded_step *const end = bands->steps + bands->plan->step_count;
    for (banded_step *step = bands->steps; step < end; step++) step->done = 0;
    for (int64_t i = 0; i < bands->buffer_count; i++) bands->buffers[i].start = bands->buffers[i].reached = 0;
    for (banded_step *step = bands->steps; step < end; step++) {
        if (step->band == step->units) advance(bands, step, step->units);
        if (step + 1 == end || step[1].chain != step->chain) drain(bands, bands->steps + step->chain, step + 1);
    }
}
