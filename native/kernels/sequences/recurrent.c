/* LSTM, GRU and plain RNN. Sequences are sorted by length, so those still alive at a step are the first rows of the
 * state, and a step is one product without padding or masks. */
#include <stdlib.h>

#include "cells.h"
#include "products/gemm.h"

enum { MOST_GROUP_ROWS = 96, UNIT_BLOCK = 8 * LANES };
enum { LEAST_SHARED_BYTES = 2 << 20 }; /* of weights, whose fetch outweighs a meeting of the threads */

typedef struct {
    int64_t index, length;
    int64_t in, out; /* where its first step lies */
} sequence;

typedef struct {
    const sampan_recurrent_args *args;
    const sequence *sorted;
    const gemm_tile *tile;
    int64_t gates, pitch, groups;
    bool cached;       /* else every other step reads the weights backwards, and so begins with those still there */
    bool shares_steps; /* the threads split each step's hidden units, instead of taking a group each */
} recurrent_job;

/* Every `groups`-th sequence in one direction, which gives all groups about the same work. */
typedef struct {
    const recurrent_job *job;
    const sequence *first;
    cell_kind kind;
    int64_t direction, live, step, sum_stride;
    int phase;
    float *sums, *before, *after, *memory;
} group;

static void multiply(sampan_context *context, int thread, const group *g, int64_t column, int64_t columns) {
    const int64_t width = g->kind.args->width, pitch = g->job->pitch;
    gemm(context, thread,
         &(gemm_block){
             .tile = g->job->tile,
             .in = g->phase == GRU_UPDATE ? g->memory : g->before,
             .in_stride = pitch,
             .rows = g->live,
             .taps = 1,
             .depth = width,
             .columns = columns,
             .panels = panels_from(g->job->tile->format, g->kind.args->panels, width,
                                   g->direction * g->job->gates * pitch + column),
             .out = g->sums + column,
             .out_stride = g->sum_stride,
         });
}

PRODUCT_RANGE(advance_units, group) {
    const sampan_recurrent_args *args = job->kind.args;
    const int64_t width = args->width, pitch = job->job->pitch, own = job->direction * width;
    const int64_t first = begin * UNIT_BLOCK, last = min64(end * UNIT_BLOCK, pitch);
    const int64_t first_gate = job->phase == GRU_UPDATE ? 2 : 0, gates = job->phase == GRU_RESET ? 2 : job->job->gates;
    if (last - first == pitch && job->job->cached)
        multiply(context, thread, job, first_gate * pitch, (gates - first_gate) * pitch);
    else
        for (int64_t at = first_gate; at < gates; at++) {
            const int64_t gate = job->step % 2 ? first_gate + gates - 1 - at : at;
            multiply(context, thread, job, gate * pitch + first, last - first);
        }

    for (int64_t r = 0; r < job->live; r++) {
        const sequence *s = job->first + r * job->job->groups;
        const int64_t step = job->kind.direction->reverse ? s->length - 1 - job->step : job->step;
        const int64_t out = s->out + step * args->out_step_stride + own;
        const cell_row row = {
            .in = args->in + s->in + step * args->in_step_stride + own * job->job->gates,
            .terms = advance(args->terms, own * (job->phase == LSTM_STEP ? 3 : 1)),
            .out = args->out + out,
            .cells = args->cells ? args->cells + out : NULL,
            .sums = job->sums + r * job->sum_stride,
            .before = job->before + r * pitch,
            .after = job->after + r * pitch,
            .memory = job->memory + r * pitch,
            .pitch = pitch,
        };
        if (job->kind.plain)
            run_cell(job->phase, (cell_kind){args, job->kind.direction, true}, &row, first, min64(last, width));
        else
            run_cell(job->phase, (cell_kind){args, job->kind.direction, false}, &row, first, min64(last, width));
    }
}

/* Takes one share of the units. */
RANGE(advance_share, group) {
    const int64_t blocks = ceil_div(job->job->pitch, UNIT_BLOCK), shares = min64(context->threads, blocks);
    for (int64_t share = begin; share < end; share++)
        advance_units(context, thread, job, share * blocks / shares, (share + 1) * blocks / shares);
}

static double unit_cycles(const recurrent_job *job, int64_t rows) {
    return (double)(max64(4, rows) * job->gates * (job->args->width + 24)) / (2 * LANES);
}

static void take_phase(sampan_context *context, int thread, group *g, int phase) {
    const int64_t blocks = ceil_div(g->job->pitch, UNIT_BLOCK);
    const double share = phase == GRU_RESET || phase == GRU_UPDATE ? 0.5 : 1;
    g->phase = phase;
    const int64_t shares = min64(context->threads, blocks);
    if (g->job->shares_steps)
        parallel_for(context, shares, share * (double)(g->job->pitch / shares) * unit_cycles(g->job, g->live),
                     advance_share, g);
    else
        advance_units(context, thread, g, 0, blocks);
}

static void copy_or_clear(float *to, const float *from, int64_t count) {
    from ? memcpy(to, from, (size_t)count * sizeof(float)) : memset(to, 0, (size_t)count * sizeof(float));
}

static void start_sequence(const group *g, int64_t row) {
    const sampan_recurrent_args *args = g->kind.args;
    const int64_t state = (g->direction * args->sequences + g->first[row * g->job->groups].index) * args->width;
    copy_or_clear(g->before + row * g->job->pitch, advance(args->first_hidden, state), args->width);
    copy_or_clear(g->memory + row * g->job->pitch, advance(args->first_cell, state), args->width);
}

static void finish_sequence(const group *g, int64_t row) {
    const sampan_recurrent_args *args = g->kind.args;
    const sequence *s = g->first + row * g->job->groups;
    const int64_t width = args->width, state = (g->direction * args->sequences + s->index) * width;
    const bool cleared = s->length == 0 && args->clears_empty;
    if (args->last_hidden)
        copy_or_clear(args->last_hidden + state, cleared ? NULL : g->before + row * g->job->pitch, width);
    if (args->last_cell)
        copy_or_clear(args->last_cell + state, cleared ? NULL : g->memory + row * g->job->pitch, width);
    for (int64_t step = s->length; step < args->steps; step++) {
        const int64_t padding = s->out + step * args->out_step_stride + g->direction * width;
        copy_or_clear(args->out + padding, NULL, width);
        if (args->cells) copy_or_clear(args->cells + padding, NULL, width);
    }
}

static bool is_tanh(const sampan_activation *activation) {
    return activation->function == SAMPAN_GATE_TANH && activation->alpha == 1 && activation->beta == 1;
}

static bool is_plain(const sampan_recurrent_args *args, const sampan_direction *direction) {
    return direction->gate.function == SAMPAN_GATE_SIGMOID && is_tanh(&direction->candidate) &&
           is_tanh(&direction->cell) && !(args->clip > 0) && !(args->cell_clip > 0) && !args->coupled;
}

RANGE(run_groups, recurrent_job) {
    const sampan_recurrent_args *args = job->args;
    for (int64_t index = begin; index < end; index++) {
        const sampan_direction *direction = &args->directions[index / job->groups];
        group g = {
            .job = job,
            .first = job->sorted + index % job->groups,
            .kind = {args, direction, is_plain(args, direction)},
            .direction = index / job->groups,
            .live = ceil_div(args->sequences - index % job->groups, job->groups),
            .sum_stride = job->gates * job->pitch + PANEL, /* rows a power of two apart would collide in the cache */
        };
        const int64_t state = g.live * job->pitch;
        g.before = thread_scratch(context, thread, (3 * state + g.live * g.sum_stride) * (int64_t)sizeof(float));
        if (!g.before) return;
        g.after = g.before + state, g.memory = g.after + state, g.sums = g.memory + state;
        for (int64_t row = 0; row < g.live; row++) start_sequence(&g, row);
        for (;; g.step++) {
            while (g.live && g.first[(g.live - 1) * job->groups].length == g.step) finish_sequence(&g, --g.live);
            if (!g.live) break;
            if (g.step % 16 == 15 && must_stop(context, 16 * (double)job->pitch * unit_cycles(job, g.live))) return;
            switch (args->cell) {
            case SAMPAN_CELL_RNN: take_phase(context, thread, &g, RNN_STEP); break;
            case SAMPAN_CELL_LSTM: take_phase(context, thread, &g, LSTM_STEP); break;
            case SAMPAN_CELL_GRU_RESET_AFTER: take_phase(context, thread, &g, GRU_STEP); break;
            default: take_phase(context, thread, &g, GRU_RESET), take_phase(context, thread, &g, GRU_UPDATE);
            }
            float *written = g.after;
            g.after = g.before, g.before = written;
        }
    }
}

static int longest_first(const void *left, const void *right) {
    const sequence *a = left, *b = right;
    return (a->length < b->length) - (a->length > b->length);
}

static const sequence *sort_sequences(sampan_context *context, const sampan_recurrent_args *args) {
    sequence *sorted = shared_scratch(context, args->sequences * (int64_t)sizeof(sequence));
    if (!sorted) return NULL;
    for (int64_t i = 0; i < args->sequences; i++) {
        const int64_t start = args->offsets ? args->offsets[i] : i;
        const int64_t length = args->offsets   ? args->offsets[i + 1] - start
                               : args->lengths ? args->lengths[i]
                                               : args->steps;
        if (args->lengths && (length < 0 || length > args->steps)) {
            fail_on_index(context, length, args->steps);
            return NULL;
        }
        sorted[i] = (sequence){i, length, start * args->in_sequence_stride, start * args->out_sequence_stride};
    }
    qsort(sorted, (size_t)args->sequences, sizeof(sequence), longest_first);
    return sorted;
}

KERNEL(recurrent) {
    recurrent_job job = {
        .args = args,
        .sorted = sort_sequences(context, args),
        .gates = args->cell == SAMPAN_CELL_RNN    ? 1
                 : args->cell == SAMPAN_CELL_LSTM ? 4
                                                  : 3,
        .pitch = round_up(args->width, PANEL),
        .groups = ceil_div(args->sequences, MOST_GROUP_ROWS),
    };
    if (!job.sorted) return;
    const weight_format *format = format_at(args->format);
    job.tile = choose_tile(context, format, (gemm_sizes){args->sequences, args->width, job.gates * job.pitch});
    /* Groups never wait for each other, but each reads all the weights of its direction at every step. */
    const int64_t directions = args->direction_count, teams = ceil_div(context->threads, directions);
    const int64_t bytes = job.gates * job.pitch / PANEL * panel_bytes(format, args->width);
    job.cached = bytes <= context->l2_bytes;
    job.shares_steps = teams > 1 && (directions * args->sequences == 1 || (!job.cached && job.groups < teams));
    /* With few sequences, fetching the weights is all the work, and all the threads' caches together may hold them. */
    job.shares_steps |= context->threads > 1 && args->sequences <= 2 && bytes > LEAST_SHARED_BYTES &&
                        bytes <= 2 * context->threads * context->l2_bytes;
    if (job.shares_steps) {
        run_groups(context, 0, &job, 0, directions * job.groups);
        return;
    }
    job.groups = min64(args->sequences, round_up(job.groups, teams));
    const double cycles = (double)(job.sorted->length * job.pitch) * unit_cycles(&job, args->sequences / job.groups);
    parallel_for(context, directions * job.groups, cycles, run_groups, &job);
}
