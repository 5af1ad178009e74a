#include "kernel.h"

/* out[i] = table[in[i]] */
typedef struct {
    const uint8_t *in, *table;
    uint8_t *out;
    int64_t count;
} sampan_lookup_args;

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

KERNEL(lookup, .in_place = true) {
    uint8_t table[256]; /* `out` may lie where the table does */
    memcpy(table, args->table, sizeof table);
    const sampan_lookup_args job = {args->in, table, args->out, args->count};
    parallel_for(context, ceil_div(args->count, CHUNK), CHUNK, look_up_chunks, &job);
}
