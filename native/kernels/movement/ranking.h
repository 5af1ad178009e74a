/* Finding the largest of numbered keys, in order. Of equal keys the earlier one comes first. */
#ifndef SAMPAN_RANKING_H
#define SAMPAN_RANKING_H

#include "kernel.h"

typedef struct {
    int64_t key, index;
} ranked;

/* An integer that orders as the number does, with NaN above all. */
INLINE int64_t ordered_key(double number) {
    int64_t bits;
    memcpy(&bits, &number, sizeof bits);
    return number != number ? INT64_MAX : bits < 0 ? -(bits & INT64_MAX) : bits;
}

/* Merges runs back and forth between `entries` and `spare`, and returns the one that holds the result. */
INLINE ranked *sort_ranked(ranked *entries, ranked *spare, int64_t count) {
    for (int64_t run = 1; run < count; run *= 2) {
        for (int64_t first = 0; first < count; first += 2 * run) {
            const int64_t middle = min64(first + run, count), end = min64(middle + run, count);
            int64_t left = first, right = middle, to = first;
            while (left < middle && right < end) {
                const int64_t overtakes = entries[right].key > entries[left].key; /* no branch could predict it */
                spare[to++] = entries[left + (right - left) * overtakes];
                right += overtakes, left += 1 - overtakes;
            }
            while (left < middle) spare[to++] = entries[left++];
            while (right < end) spare[to++] = entries[right++];
        }
        ranked *merged = spare;
        spare = entries, entries = merged;
    }
    return entries;
}

/* Candidates gather in a list. Whenever it fills, it is sorted and cut, which raises the bar for the rest.
 * A list for only a few is kept sorted all along instead. */
typedef struct {
    ranked *entries, *spare;
    int64_t wanted, held;
    bool barred; /* only keys above that of entries[wanted - 1] can still get in */
} shortlist;

enum { FEW_WANTED = 16 };

INLINE int64_t shortlist_bytes(int64_t wanted) { return 4 * wanted * (int64_t)sizeof(ranked); }

INLINE shortlist start_shortlist(ranked *memory, int64_t wanted) {
    return (shortlist){.entries = memory, .spare = memory + 2 * wanted, .wanted = wanted};
}

INLINE void cut_shortlist(shortlist *list) {
    if (list->wanted > FEW_WANTED && sort_ranked(list->entries, list->spare, list->held) == list->spare) {
        ranked *sorted = list->spare;
        list->spare = list->entries, list->entries = sorted;
    }
    list->held = min64(list->held, list->wanted);
    list->barred = list->held == list->wanted;
}

INLINE void offer(shortlist *list, int64_t key, int64_t index) {
    if (list->barred && key <= list->entries[list->wanted - 1].key) return;
    const bool few = list->wanted <= FEW_WANTED;
    int64_t at = list->held++;
    for (; few && at > 0 && key > list->entries[at - 1].key; at--) list->entries[at] = list->entries[at - 1];
    list->entries[at] = (ranked){key, index};
    if (few || list->held == 2 * list->wanted) cut_shortlist(list);
}

/* Offers each number times `sign`, if that is above `*least`, which may be null. Most are turned away by the vector. */
INLINE void offer_floats(shortlist *list, const float *numbers, int64_t length, float sign, const float *least) {
    const int64_t flip = sign < 0 ? -1 : 0;
    for (int64_t first = 0; first < length; first += LANES) {
        const int64_t count = min64(LANES, length - first);
        if (count == LANES && (list->barred || least)) {
            const float bar = list->barred ? numbers[list->entries[list->wanted - 1].index] * sign : *least;
            if (sum_lanes(truth(load(numbers + first) * sign <= bar)) == LANES) continue;
        }
        for (int64_t i = first; i < first + count; i++)
            if (!least || numbers[i] * sign > *least) offer(list, ordered_key(numbers[i]) ^ flip, i);
    }
}

#endif
