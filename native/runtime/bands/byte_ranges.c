/* Between the units of a step and the bytes of its tensors. */
#include "bands.h"

int64_t part_start(const step *step, int64_t unit) {
    const int64_t row = unit % step->cut.rows;
    return unit - (step->band >= step->cut.rows ? row : row % step->cut.tile);
}

int64_t use_begin(const use *use, int64_t begin) {
    if (begin == use->step->units) return use->tensor->bytes;
    return use->operand ? use->offset + first_byte(&use->step->cut, use->operand, begin) : 0;
}

int64_t use_end(const use *use, int64_t end) {
    if (end == 0) return 0;
    if (!use->operand) return use->tensor->bytes;
    return min64(use->tensor->bytes, use->offset + end_byte(&use->step->cut, use->operand, end));
}

/* The first unit, from `begin` on, after which nothing below `byte` is touched. */
int64_t first_unit_past(const use *use, int64_t begin, int64_t byte) {
    for (int64_t high = use->step->units; begin < high;) {
        const int64_t middle = begin + (high - begin) / 2;
        if (use_begin(use, middle) >= byte)
            high = middle;
        else
            begin = middle + 1;
    }
    return begin;
}

/* The last unit where a part can begin, before which nothing from `byte` on is touched. */
int64_t last_unit_before(const use *use, int64_t byte) {
    int64_t low = 0;
    for (int64_t high = use->step->units; low < high;) {
        const int64_t middle = high - (high - low) / 2;
        if (use_end(use, middle) <= byte)
            low = middle;
        else
            high = middle - 1;
    }
    return part_start(use->step, low);
}

int64_t lowest_alive(const tensor *inner, const int64_t *done) {
    int64_t lowest = inner->bytes;
    FOR_USERS (user, inner) lowest = min64(lowest, use_begin(user, done[user->step->slot]));
    return lowest / CACHE_LINE * CACHE_LINE;
}

/* The first of several steps that fill the same rows makes room for all of them. */
int64_t room_needed(const use *use, int64_t end) {
    const banding *cut = &use->step->cut;
    const bool whole_images = cut->images > 1 && end % cut->rows == 0;
    const int64_t stride = !use->writes ? 1 : whole_images ? use->operand->image_stride : use->operand->row_stride;
    return min64(round_up(use_end(use, end), max64(1, stride)), use->tensor->bytes);
}

void empty_windows(const chain *chain, cursor *at) {
    for (int64_t slot = 0; slot < chain->inner_count; slot++)
        at->start[slot] = at->reached[slot] = lowest_alive(chain->inner[slot], at->done);
}
