/* A stable sort of numbered keys, largest first. */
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

#endif
