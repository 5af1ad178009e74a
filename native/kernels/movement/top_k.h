/* Top-k selection and sorting, largest key first. Of equal keys the earlier one comes first. */
#pragma once

#include "kernel.h"

typedef struct {
    int64_t key, index;
} indexed_key;

/* An integer that orders as the number does, with NaN above all. */
INLINE int64_t ordered_key(double number) {
    int64_t bits;
    memcpy(&bits, &number, sizeof bits);
    return number != number ? INT64_MAX : bits < 0 ? -(bits & INT64_MAX) : bits;
}

/* Merges runs back and forth between `entries` and `spare`, and returns the one that holds the result. */
INLINE indexed_key *merge_sort(indexed_key *entries, indexed_key *spare, int64_t count) {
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
        indexed_key *merged = spare;
        spare = entries, entries = merged;
    }
    return entries;
}

/* Candidates gather in a list. Whenever it fills, it is sorted and cut, which raises the threshold.
 * A list for only a few is kept sorted all along instead. */
typedef struct {
    indexed_key *entries, *spare;
    int64_t k, held;
    bool is_full; /* only keys above that of entries[k - 1] can still get in */
} top_k_list;

enum { SMALL_K = 16 };

INLINE int64_t top_k_bytes(int64_t k) { return 4 * k * (int64_t)sizeof(indexed_key); }

INLINE top_k_list start_top_k(indexed_key *memory, int64_t k) {
    return (top_k_list){.entries = memory, .spare = memory + 2 * k, .k = k};
}

INLINE void trim_top_k(top_k_list *list) {
    if (list->k > SMALL_K && merge_sort(list->entries, list->spare, list->held) == list->spare) {
        indexed_key *sorted = list->spare;
        list->spare = list->entries, list->entries = sorted;
    }
    list->held = min64(list->held, list->k);
    list->is_full = list->held == list->k;
}

INLINE void push_key(top_k_list *list, int64_t key, int64_t index) {
    if (list->is_full && key <= list->entries[list->k - 1].key) return;
    const bool few = list->k <= SMALL_K;
    int64_t at = list->held++;
    for (; few && at > 0 && key > list->entries[at - 1].key; at--) list->entries[at] = list->entries[at - 1];
    list->entries[at] = (indexed_key){key, index};
    if (few || list->held == 2 * list->k) trim_top_k(list);
}

/* Pushes each number times `sign`, if that is above `*least`, which may be null. Most are turned away by the vector. */
INLINE void push_floats(top_k_list *list, const float *numbers, int64_t length, float sign, const float *least) {
    const int64_t flip = sign < 0 ? -1 : 0;
    for (int64_t first = 0; first < length; first += LANES) {
        const int64_t count = min64(LANES, length - first);
        if (count == LANES && (list->is_full || least)) {
            const float threshold = list->is_full ? numbers[list->entries[list->k - 1].index] * sign : *least;
            if (sum_lanes(truth(load(numbers + first) * sign <= threshold)) == LANES) continue;
        }
        for (int64_t i = first; i < first + count; i++)
            if (!least || numbers[i] * sign > *least) push_key(list, ordered_key(numbers[i]) ^ flip, i);
    }
}
