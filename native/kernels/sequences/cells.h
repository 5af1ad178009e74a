/* The arithmetic of recurrent cells, on one row and a range of its hidden units. */
#pragma once

#include "kernel.h"

enum sampan_cell { SAMPAN_CELL_RNN, SAMPAN_CELL_LSTM, SAMPAN_CELL_GRU_RESET_BEFORE, SAMPAN_CELL_GRU_RESET_AFTER };

enum sampan_gate_function {
    SAMPAN_GATE_AFFINE,
    SAMPAN_GATE_SIGMOID,
    SAMPAN_GATE_TANH, /* alpha * tanh(beta * x) */
    SAMPAN_GATE_RELU, /* 0 below alpha */
    SAMPAN_GATE_LEAKY_RELU,
    SAMPAN_GATE_HARD_SIGMOID,
    SAMPAN_GATE_ELU,
    SAMPAN_GATE_SOFTSIGN,
    SAMPAN_GATE_SOFTPLUS
};

typedef struct {
    int64_t function;
    double alpha, beta;
} sampan_activation;

typedef struct {
    int64_t reverse;
    sampan_activation gate, candidate, cell;
} sampan_direction;

/* The operator Recurrent describes the tensors. Only `in`, `panels` and `out` are always there. Sequence i starts
 * at i times the sequence stride and is padded to `steps`, or starts at offsets[i] times that stride. */
typedef struct {
    const float *in, *first_hidden, *first_cell, *terms;
    const int64_t *offsets, *lengths;
    const void *panels;
    int64_t format; /* one whose left side is floats */
    float *out, *last_hidden, *last_cell, *cells;
    int64_t cell, sequences, steps, width;
    int64_t in_step_stride, in_sequence_stride, out_step_stride, out_sequence_stride;
    int64_t gates[4]; /* the positions of input, forget, candidate and output, or of update and reset */
    int64_t direction_count;
    sampan_direction directions[2];
    double clip, cell_clip; /* 0 for none */
    int64_t coupled, update_renews, clears_empty;
} sampan_recurrent_args;

/* One sequence at one step. The arrays in scratch memory are padded to whole panels; the caller's are not. */
typedef struct {
    const float *in, *terms;
    float *out, *cells;
    float *sums;         /* the recurrent product, with `pitch` between gates */
    const float *before; /* the hidden state */
    float *after;
    float *memory; /* an LSTM's cell state, or the hidden state that a GRU has reset */
    int64_t pitch;
} cell_row;

/* A `plain` cell has sigmoid gates, tanh otherwise, and no clipping or coupling. */
typedef struct {
    const sampan_recurrent_args *args;
    const sampan_direction *direction;
    bool plain;
} cell_kind;

static vec activate(const sampan_activation *activation, vec x) {
    const float alpha = (float)activation->alpha, beta = (float)activation->beta;
    switch (activation->function) {
    case SAMPAN_GATE_SIGMOID: return vsigmoid(x);
    case SAMPAN_GATE_TANH: return alpha * vtanh(beta * x);
    case SAMPAN_GATE_RELU: return choose(x < alpha, splat(0), x);
    case SAMPAN_GATE_LEAKY_RELU: return choose(x < 0, x * alpha, x);
    case SAMPAN_GATE_HARD_SIGMOID: return vclamp(alpha * x + beta, 0, 1);
    case SAMPAN_GATE_ELU: return choose(x < 0, alpha * vexpm1(x), x);
    case SAMPAN_GATE_SOFTSIGN: return x / (1 + vabs(x));
    case SAMPAN_GATE_SOFTPLUS: return vsoftplus(x);
    default: return alpha * x + beta;
    }
}

INLINE vec clipped(vec x, double limit) { return limit > 0 ? vclamp(x, (float)-limit, (float)limit) : x; }

INLINE vec gate(const cell_kind kind, vec x) {
    return kind.plain ? vsigmoid(x) : activate(&kind.direction->gate, clipped(x, kind.args->clip));
}

INLINE vec candidate(const cell_kind kind, vec x) {
    return kind.plain ? vtanh(x) : activate(&kind.direction->candidate, clipped(x, kind.args->clip));
}

/* These take the gate's position, then the first unit and how many there are from it on. */
INLINE vec input_of(const cell_kind kind, const cell_row *row, int64_t position, int64_t unit, int64_t lanes) {
    return load_some(row->in + position * kind.args->width + unit, lanes);
}

INLINE vec sum_of(const cell_kind kind, const cell_row *row, int64_t position, int64_t unit, int64_t lanes) {
    return input_of(kind, row, position, unit, lanes) + load(row->sums + position * row->pitch + unit);
}

INLINE vec peephole(const cell_kind kind, const cell_row *row, int64_t position, int64_t unit, int64_t lanes, vec cell,
                    vec sum) {
    if (!row->terms) return sum;
    return fmadd(load_some(row->terms + position * kind.args->width + unit, lanes), cell, sum);
}

INLINE void give(const cell_row *row, int64_t unit, int64_t lanes, vec hidden) {
    store(row->after + unit, hidden);
    store_some(row->out + unit, hidden, lanes);
}

INLINE void lstm_units(const cell_kind kind, const cell_row *row, int64_t unit, int64_t lanes) {
    const int64_t *at = kind.args->gates;
    vec cell = load(row->memory + unit);
    vec input = gate(kind, peephole(kind, row, 0, unit, lanes, cell, sum_of(kind, row, at[0], unit, lanes)));
    vec forget = !kind.plain && kind.args->coupled
                     ? 1 - input
                     : gate(kind, peephole(kind, row, 1, unit, lanes, cell, sum_of(kind, row, at[1], unit, lanes)));
    cell = fmadd(forget, cell, input * candidate(kind, sum_of(kind, row, at[2], unit, lanes)));
    if (!kind.plain) cell = clipped(cell, kind.args->cell_clip);
    store(row->memory + unit, cell);
    if (row->cells) store_some(row->cells + unit, cell, lanes);
}

INLINE void output_units(const cell_kind kind, const cell_row *row, int64_t unit, int64_t lanes) {
    vec cell = load(row->memory + unit), sum = sum_of(kind, row, kind.args->gates[3], unit, lanes);
    vec output = gate(kind, peephole(kind, row, 2, unit, lanes, cell, sum));
    give(row, unit, lanes, output * (kind.plain ? vtanh(cell) : activate(&kind.direction->cell, cell)));
}

INLINE void reset_units(const cell_kind kind, const cell_row *row, int64_t unit, int64_t lanes) {
    store(row->memory + unit,
          gate(kind, sum_of(kind, row, kind.args->gates[1], unit, lanes)) * load(row->before + unit));
}

INLINE void gru_units(const cell_kind kind, const cell_row *row, int64_t unit, int64_t lanes, const bool resets) {
    const int64_t *at = kind.args->gates;
    vec product = load(row->sums + 2 * row->pitch + unit);
    if (resets && row->terms) product += load_some(row->terms + unit, lanes);
    if (resets) product *= gate(kind, sum_of(kind, row, at[1], unit, lanes));
    vec fresh = candidate(kind, input_of(kind, row, 2, unit, lanes) + product), old = load(row->before + unit);
    vec update = gate(kind, sum_of(kind, row, at[0], unit, lanes));
    vec kept = kind.args->update_renews ? 1 - update : update, taken = kind.args->update_renews ? update : 1 - update;
    give(row, unit, lanes, fmadd(kept, old, taken * fresh));
}

/* A GRU that resets before the product takes two products for a step; every other cell takes one. */
enum phase { RNN_STEP, LSTM_STEP, LSTM_OUTPUT, GRU_STEP, GRU_RESET, GRU_UPDATE };

INLINE void run_units(const int phase, const cell_kind kind, const cell_row *row, int64_t unit, int64_t lanes) {
    if (phase == RNN_STEP) give(row, unit, lanes, candidate(kind, sum_of(kind, row, 0, unit, lanes)));
    if (phase == LSTM_STEP) lstm_units(kind, row, unit, lanes);
    if (phase == LSTM_OUTPUT) output_units(kind, row, unit, lanes);
    if (phase == GRU_RESET) reset_units(kind, row, unit, lanes);
    if (phase == GRU_STEP || phase == GRU_UPDATE) gru_units(kind, row, unit, lanes, phase == GRU_STEP);
}

INLINE void run_phase(const int phase, const cell_kind kind, const cell_row *row, int64_t unit, int64_t end) {
    for (; kind.plain && unit + LANES <= end; unit += LANES) run_units(phase, kind, row, unit, LANES);
    for (; unit < end; unit += LANES) run_units(phase, kind, row, unit, end - unit);
}

INLINE void run_cell(int phase, const cell_kind kind, const cell_row *row, int64_t begin, int64_t end) {
    switch (phase) {
    case RNN_STEP: run_phase(RNN_STEP, kind, row, begin, end); break;
    case LSTM_STEP: /* one loop would be a chain too long for the processor to overlap with the next */
        run_phase(LSTM_STEP, kind, row, begin, end), run_phase(LSTM_OUTPUT, kind, row, begin, end);
        break;
    case GRU_STEP: run_phase(GRU_STEP, kind, row, begin, end); break;
    case GRU_RESET: run_phase(GRU_RESET, kind, row, begin, end); break;
    default: run_phase(GRU_UPDATE, kind, row, begin, end);
    }
}
