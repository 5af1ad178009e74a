/* Depth-first order. A large step runs in parts, each just before a later step needs it, so that the tensor between
 * them needs only a window: a buffer that holds the rows in use, and slides along. */
#ifndef SAMPAN_BANDS_H
#define SAMPAN_BANDS_H

#include "geometry.h"

/* One pointer of one step into a buffer that steps write. */
typedef struct tensor_use {
    struct banded_step *step;
    struct banded_buffer *buffer;
    const struct tensor_use *earlier; /* the use of the same buffer before this one */
    const operand *operand;           /* null if it may touch all of the buffer */
    int64_t offset;
    bool writes;
} tensor_use;

typedef struct banded_step {
    geometry geometry;
    const sampan_patch *patches;
    tensor_use *uses;
    int64_t word_count, patch_count, use_count;
    int64_t units, band, done;
    int64_t chain; /* the first step of the chain; a chain begins when all before it is done */
    bool awaited;  /* by a later step of its chain */
} banded_step;

typedef struct banded_buffer {
    const sampan_lifetime *life; /* null outside the arena */
    const tensor_use *last_use;
    int64_t bytes;
    int64_t window;         /* its size, or 0 if the buffer holds its whole tensor */
    int64_t start, reached; /* the tensor's offset at the window's start, and the end of all that was touched */
    int64_t most_alive, most_carried;
} banded_buffer;

typedef struct banding {
    const sampan_plan *plan;
    const sampan_lifetime *lifetimes;
    banded_step *steps;
    banded_buffer *buffers;
    int64_t buffer_count, lifetime_count;
    /* Is called for each part, in the order in which they run. */
    void (*visit)(struct banding *, banded_step *, int64_t end);
    sampan_banded *result;
} banding;

/* Gives each step its band and its chain. `alive` has a zero for each step, and one more. */
void form_chains(banding *bands, int64_t band_bytes, int64_t chain_bytes, int64_t *alive);
void visit_parts(banding *bands);

/* What a step will still touch from the unit `begin` on, and has touched before the unit `end`. */
int64_t use_begin(const tensor_use *use, int64_t begin);
int64_t use_end(const tensor_use *use, int64_t end);

#endif
