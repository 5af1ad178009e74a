/* LSTM, GRU and plain RNN in one launch. A block takes one sequence in one direction through all its steps, so the
 * host needs no lengths, and a captured graph serves any offsets. */
#include "elementwise/functions.cuh"
#include "kernel.cuh"

constexpr int MOST_THREADS = 512;

ANYWHERE int64_t gate_count(int64_t cell) { return cell == SAMPAN_CELL_RNN ? 1 : cell == SAMPAN_CELL_LSTM ? 4 : 3; }

static __device__ __noinline__ float activate(const sampan_activation &activation, float x) {
    const float alpha = (float)activation.alpha, beta = (float)activation.beta;
    switch (activation.function) {
    case SAMPAN_GATE_SIGMOID: return sigmoid(x);
    case SAMPAN_GATE_TANH: return alpha * tanhf(beta * x);
    case SAMPAN_GATE_RELU: return x < alpha ? 0 : x;
    case SAMPAN_GATE_LEAKY_RELU: return x < 0 ? alpha * x : x;
    case SAMPAN_GATE_HARD_SIGMOID: return clamped(alpha * x + beta, 0, 1);
    case SAMPAN_GATE_ELU: return x < 0 ? alpha * expm1f(x) : x;
    case SAMPAN_GATE_SOFTSIGN: return x / (1 + fabsf(x));
    case SAMPAN_GATE_SOFTPLUS: return softplus(x);
    default: return alpha * x + beta;
    }
}

DEVICE float bounded(float x, double limit) { return limit > 0 ? clamped(x, (float)-limit, (float)limit) : x; }

/* One sequence in one direction. `memory` is an LSTM's cell state, or the hidden state that a GRU has reset. */
struct Cell {
    const sampan_recurrent_args &args;
    int64_t direction;
    float *hidden, *memory, *products;
    const float *in; /* of the current step */

    /* The products of some gates with a state, one thread to each. Neighbours read neighbouring weights. */
    DEVICE void multiply(const float *state, int64_t first_gate, int64_t gates, const Divisor &width) const {
        const int64_t pitch = round_up(args.width, SAMPAN_PANEL);
        __syncthreads();
        for (int64_t index : across_team(gates * args.width)) {
            int64_t gate = first_gate * args.width + index;
            const int64_t unit = width.split(gate), lane = unit % SAMPAN_PANEL;
            const int64_t panel = (direction * gate_count(args.cell) + gate) * pitch + unit - lane;
            const float *weights = (const float *)args.panels + panel * args.width + lane;
            float sum = 0;
#pragma unroll 16
            for (int64_t k = 0; k < args.width; k++) sum = fmaf(state[k], weights[k * SAMPAN_PANEL], sum);
            products[gate * args.width + unit] = sum;
        }
        __syncthreads();
    }

    DEVICE float sum(int64_t position, int64_t unit) const {
        return in[position * args.width + unit] + products[position * args.width + unit];
    }

    DEVICE float gate(float x) const { return activate(args.directions[direction].gate, bounded(x, args.clip)); }

    DEVICE float candidate(float x) const {
        return activate(args.directions[direction].candidate, bounded(x, args.clip));
    }

    DEVICE float lstm_gate(int64_t position, int64_t peephole, int64_t unit) const {
        const float seen = args.terms ? args.terms[(3 * direction + peephole) * args.width + unit] * memory[unit] : 0;
        return gate(sum(position, unit) + seen);
    }

    DEVICE float lstm(int64_t unit) const {
        const float input = lstm_gate(args.gates[0], 0, unit);
        const float forget = args.coupled ? 1 - input : lstm_gate(args.gates[1], 1, unit);
        memory[unit] = bounded(forget * memory[unit] + input * candidate(sum(args.gates[2], unit)), args.cell_clip);
        return lstm_gate(args.gates[3], 2, unit) * activate(args.directions[direction].cell, memory[unit]);
    }

    DEVICE float gru(int64_t unit) const {
        float product = products[2 * args.width + unit];
        if (args.cell == SAMPAN_CELL_GRU_RESET_AFTER)
            product = (product + (args.terms ? args.terms[direction * args.width + unit] : 0)) *
                      gate(sum(args.gates[1], unit));
        const float fresh = candidate(in[2 * args.width + unit] + product), update = gate(sum(args.gates[0], unit));
        return args.update_renews ? (1 - update) * hidden[unit] + update * fresh
                                  : update * hidden[unit] + (1 - update) * fresh;
    }

    DEVICE void advance(const Divisor &width) const {
        const bool resets_first = args.cell == SAMPAN_CELL_GRU_RESET_BEFORE;
        multiply(hidden, 0, resets_first ? 2 : gate_count(args.cell), width);
        if (resets_first) {
            for (int64_t unit : across_team(args.width)) memory[unit] = gate(sum(args.gates[1], unit)) * hidden[unit];
            multiply(memory, 2, 1, width);
        }
        for (int64_t unit : across_team(args.width))
            hidden[unit] = args.cell == SAMPAN_CELL_LSTM  ? lstm(unit)
                           : args.cell == SAMPAN_CELL_RNN ? candidate(sum(0, unit))
                                                          : gru(unit);
    }
};

/* Outside the products, a thread touches only its own units of the state. */
static __global__ void __launch_bounds__(MOST_THREADS)
    run_sequences(SHARED_ARGUMENT sampan_recurrent_args args, Divisor width, float *scratch, FaultReporter fail) {
    const int64_t gates = gate_count(args.cell);
    for (int64_t index : blocks_along_x(args.direction_count * args.sequences)) {
        const int64_t direction = index / args.sequences, sequence = index % args.sequences;
        const int64_t start = args.offsets ? args.offsets[sequence] : sequence, state = index * args.width;
        int64_t length = args.offsets   ? args.offsets[sequence + 1] - start
                         : args.lengths ? args.lengths[sequence]
                                        : args.steps;
        if (args.lengths && (length < 0 || length > args.steps)) fail(length, args.steps), length = 0;

        float *own = scratch + state * (2 + gates);
        Cell cell = {args, direction, own, own + args.width, own + 2 * args.width, nullptr};
        for (int64_t unit : across_team(args.width)) {
            cell.hidden[unit] = args.first_hidden ? args.first_hidden[state + unit] : 0;
            cell.memory[unit] = args.first_cell ? args.first_cell[state + unit] : 0;
        }
        for (int64_t turn = 0; turn < max64(length, args.steps); turn++) {
            const bool padding = turn >= length;
            const int64_t step = args.directions[direction].reverse && !padding ? length - 1 - turn : turn;
            cell.in =
                args.in + start * args.in_sequence_stride + step * args.in_step_stride + direction * gates * args.width;
            if (!padding) cell.advance(width);
            const int64_t out = start * args.out_sequence_stride + step * args.out_step_stride + direction * args.width;
            for (int64_t unit : across_team(args.width)) {
                args.out[out + unit] = padding ? 0 : cell.hidden[unit];
                if (args.cells) args.cells[out + unit] = padding ? 0 : cell.memory[unit];
            }
        }
        const bool cleared = length == 0 && args.clears_empty;
        for (int64_t unit : across_team(args.width)) {
            if (args.last_hidden) args.last_hidden[state + unit] = cleared ? 0 : cell.hidden[unit];
            if (args.last_cell) args.last_cell[state + unit] = cleared ? 0 : cell.memory[unit];
        }
    }
}

KERNEL(recurrent) {
    const int64_t gates = gate_count(args.cell), blocks = args.direction_count * args.sequences;
    const int64_t threads = min64(MOST_THREADS, round_up(gates * args.width, WARP));
    float *scratch = context.scratch(RESULT_SLOT, blocks * (2 + gates) * args.width);
    launch(context, run_sequences, {blocks * threads}, (unsigned)threads, args, Divisor(args.width), scratch,
           context.reporter());
}
