/* Runs a chain. Each thread takes chunks of it, and runs their parts alone. */
#include <string.h>

#include "bands.h"
#include "system.h"

typedef struct {
    const chain *chain;
    char *memory;
    bool timed;
} chain_job;

/* A window that carries nothing along starts over, which keeps it in the nearest cache. */
static void make_room(const use *use, int64_t end, cursor *at) {
    const tensor *inner = use->tensor;
    int64_t *start = &at->start[inner->slot], *reached = &at->reached[inner->slot];
    const int64_t needed = room_needed(use, end);
    if (needed <= *reached) return;
    const int64_t lowest = lowest_alive(inner, at->done), carried = *reached - lowest;
    if (needed > *start + inner->window || carried < CACHE_LINE) {
        char *window = (char *)at + inner->window_offset;
        if (carried > 0) memmove(window, window + (lowest - *start), (size_t)carried);
        *start = lowest;
    }
    *reached = needed;
}

static void run_part(sampan_context *serial, const step *step, const part *part, cursor *at) {
    const banding *cut = &step->cut;
    int64_t words[MOST_BANDED_WORDS];
    memcpy(words, cut->words, (size_t)step->word_count * sizeof *words);
    narrow_step(cut, part->begin, part->end, words);
    FOR_USES (own, step) {
        const tensor *inner = own->tensor;
        if (!inner->chain) continue;
        make_room(own, part->end, at);
        words[own->operand->word] = (intptr_t)at + inner->window_offset + own->offset - at->start[inner->slot];
    }
    for (const banded_operand *each = cut->operands; each < cut->operands + cut->operand_count; each++)
        if (cut->words[each->word]) words[each->word] += part_offset(cut, each, part->begin);
    serial->whole_args = cut->words + 1;
    serial->kernels[words[0]]->run(serial, words + 1);
    serial->whole_args = NULL;
    at->done[step->slot] = part->end;
}

static void run_chunk(sampan_context *context, sampan_context *serial, const chain_job *job, int64_t index,
                      cursor *at) {
    const chain *chain = job->chain;
    const chunk *own = &chain->chunks[index];
    const part *next = chain->parts + own->own;
    if (at->next_chunk != index) {
        next = chain->parts + own->catch_up;
        for (int64_t slot = 0; slot < chain->step_count; slot++) at->done[slot] = next++->begin;
        empty_windows(chain, at);
    }
    for (; next < chain->parts + own->end && !must_stop(context, WATCHED_CYCLES / 8); next++) {
        step *step = chain->steps[next->slot];
        const double start = job->timed ? system_seconds() : 0;
        run_part(serial, step, next, at);
        if (job->timed) step->nanoseconds += (int64_t)(1e9 * (system_seconds() - start)) + 1;
        if (serial->status != SAMPAN_DONE) context->status = atomic_exchange(&serial->status, SAMPAN_DONE);
    }
    at->next_chunk = index + 1;
}

static void run_chunks(sampan_context *context, int thread, const void *argument, int64_t begin, int64_t end) {
    const chain_job *job = argument;
    for (int64_t index = begin; index < end; index++)
        run_chunk(context, context->serial[thread], job, index,
                  (cursor *)(job->memory + thread * job->chain->thread_bytes));
}

/* The steps share the chain's time in proportion to their parts'. */
static void share_time(const chain *chain, const sampan_chains *all, double elapsed, double *seconds) {
    double total = 1;
    for (int64_t slot = 0; slot < chain->step_count; slot++) total += (double)chain->steps[slot]->nanoseconds;
    for (int64_t slot = 0; slot < chain->step_count; slot++)
        seconds[chain->steps[slot] - all->steps] =
            elapsed * (double)atomic_exchange(&chain->steps[slot]->nanoseconds, 0) / total;
}

bool run_if_chained(sampan_context *context, const sampan_plan *plan) {
    const step *step = &plan->chains->steps[plan->step];
    const chain *chain = step->chain;
    if (!chain || step->slot > 0) return chain;
    if (!make_serial_contexts(context)) return true;
    const sampan_location location = plan->locations[chain->buffer];
    const chain_job job = {chain, (char *)plan->bases[location.base] + location.offset, plan->seconds};
    for (int64_t thread = 0; thread < context->threads; thread++)
        ((cursor *)(job.memory + thread * chain->thread_bytes))->next_chunk = -1;
    const double start = system_seconds();
    parallel_for(context, chain->chunk_count, WATCHED_CYCLES, run_chunks, &job);
    if (job.timed) share_time(chain, plan->chains, system_seconds() - start, plan->seconds);
    return true;
}
