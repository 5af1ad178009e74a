/* Depth-first order.
 *
 * A chain is a group of steps whose inner tensors nothing else reads. It runs in parts, each just before a later step
 * needs it, so an inner tensor needs only a window: a buffer that holds the rows in use, and slides along.
 *
 * Threads share no window. The chain's order is cut into chunks, and a thread that does not come from the chunk
 * before first computes the rows that its windows would hold by then. */
#pragma once

#include "banding.h"

enum { LONGEST_CHAIN = 48 };

/* A buffer, or what a step writes over it in place. */
typedef struct tensor {
    struct use *last_use;
    const struct step *last_writer;
    struct tensor *overwritten;
    struct chain *chain; /* null unless it is inner */
    bool in_arena;
    int64_t buffer, bytes;
    int64_t slot, window, window_offset; /* within its chain */
    sampan_lifetime life;
} tensor;

/* One pointer of one step into a tensor. */
typedef struct use {
    struct step *step;
    tensor *tensor;
    struct use *earlier;           /* the use of the same tensor before this one */
    const banded_operand *operand; /* null if it may touch all of the tensor */
    int64_t patch, offset;
    bool writes;
} use;

typedef struct step {
    const sampan_kernel *kernel;
    banding cut;
    use *uses;
    int64_t use_count, word_count;
    int64_t units, band;
    struct chain *chain; /* null if it runs whole */
    int64_t slot;
    bool is_last;                 /* it writes the chain's result */
    int64_t halo_begin, halo_end; /* the units that two threads would both compute */
    _Atomic int64_t nanoseconds;
} step;

typedef struct {
    int64_t slot, begin, end;
} part;

/* The parts from `catch_up` to `own` are for a thread that begins here. The first of them say where each step is. */
typedef struct {
    int64_t catch_up, own, end;
} chunk;

typedef struct chain {
    step *steps[LONGEST_CHAIN]; /* the last first */
    tensor *inner[LONGEST_CHAIN];
    int64_t step_count, inner_count, footprint;
    part *parts;
    chunk *chunks;
    int64_t part_count, chunk_count;
    int64_t buffer, thread_bytes; /* each thread's share of the buffer is a cursor and the windows */
} chain;

/* How far one thread is. Windows begin at `start` in their tensors, and hold what was written up to `reached`. */
typedef struct {
    _Alignas(CACHE_LINE) int64_t next_chunk;
    int64_t done[LONGEST_CHAIN], start[LONGEST_CHAIN], reached[LONGEST_CHAIN];
} cursor;

struct sampan_chains {
    step *steps;
    tensor *tensors;
    use *uses;
    int64_t step_count, tensor_count;
    sampan_cache_plan cache;
};

#define FOR_USES(each, step) for (use *each = (step)->uses; each < (step)->uses + (step)->use_count; each++)
#define FOR_USERS(each, tensor) for (use *each = (tensor)->last_use; each; each = each->earlier)

/* `words` are a step with its sizes and the addresses of its tables filled in. No pointer that it has is null. */
void cut_step(banding *cut, const sampan_kernel *kernel, const int64_t *words);
/* Null if a part may touch all of the tensor behind this field. */
const banded_operand *find_operand(const banding *cut, const void *pointer);
/* The lowest offset that the units from `begin` on touch, and the end of what those before `end` touch. */
int64_t first_byte(const banding *cut, const banded_operand *operand, int64_t begin);
int64_t end_byte(const banding *cut, const banded_operand *operand, int64_t end);
/* A part is whole images, or rows of one. These give its sizes to a copy of the step, and move a pointer to it. */
void narrow_step(const banding *cut, int64_t begin, int64_t end, int64_t *copy);
int64_t part_offset(const banding *cut, const banded_operand *operand, int64_t begin);

/* The nearest unit, at or before this one, where a part may begin. A band of an image or more takes whole images. */
int64_t part_start(const step *step, int64_t unit);
/* What a use touches from the unit `begin` on, and before the unit `end`; and the other way round. */
int64_t use_begin(const use *use, int64_t begin);
int64_t use_end(const use *use, int64_t end);
int64_t first_unit_past(const use *use, int64_t begin, int64_t byte);
int64_t last_unit_before(const use *use, int64_t byte);
int64_t lowest_alive(const tensor *inner, const int64_t *done);
int64_t room_needed(const use *use, int64_t end);
void empty_windows(const chain *chain, cursor *at);

/* Each is false if memory is short. */
bool form_chains(sampan_chains *all);
bool order_parts(chain *chain, int64_t threads);
