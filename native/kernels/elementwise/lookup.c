#include "kernel.h"

enum { CHUNK = 4096, WORD = sizeof(uint64_t) };

RANGE(look_up_chunks, sampan_lookup_args) {
    const sampan_lookup_args args = *job;
    const int64_t last = min64(end * CHUNK, args.count);
    int64_t i = begin * CHUNK;
    /* Stores are scarcer than loads, so results are gathered into words. */
    for (; i + WORD <= last; i += WORD) {
        uint64_t word = 0;
        UNROLLED_FOR (int byte = 0; byte < WORD; byte++) word |= (uint64_t)args.table[args.in[i + byte]] << 8 * byte;
        memcpy(args.out + i, &word, WORD);
    }
    for (; i < last; i++) args.out[i] = args.table[args.in[i]];
}

KERNEL(lookup) { parallel_for(context, ceil_div(args->count, CHUNK), CHUNK, look_up_chunks, args); }
