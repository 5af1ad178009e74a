/* Elementwise programs. All instructions run over one small block before the next block starts, so a chain reads
 * and writes each tensor once. */
#include "convert.h"
#include "functions.h"
#include "strided.h"

#define SAMPAN_MAP_INSTRUCTIONS 12

typedef struct {
    void *data;
    int64_t dtype;
    int64_t strides[SAMPAN_RANK];
} sampan_operand;

/* Evaluates a short program at every position. `domain` is the type that it computes in. */
typedef struct {
    int64_t rank;
    int64_t shape[SAMPAN_RANK];
    int64_t domain, input_count, instruction_count;
    sampan_operand out;
    const sampan_operand inputs[SAMPAN_MAP_INPUTS];
    sampan_instruction instructions[SAMPAN_MAP_INSTRUCTIONS];
} sampan_map_args;

enum { BLOCK_BYTES = 4096, MOST_REGISTERS = SAMPAN_MAP_INPUTS + SAMPAN_MAP_INSTRUCTIONS };

typedef struct {
    const sampan_map_args *args;
    loop_nest nest; /* over the inputs, then the output */
} map_job;

static tensor_block block_of(const map_job *job, const nest_block *block, int64_t tensor) {
    const sampan_operand *operand = tensor < job->args->input_count ? &job->args->inputs[tensor] : &job->args->out;
    const int64_t *strides = job->nest.strides[tensor];
    return (tensor_block){operand->data, operand->dtype, block->offsets[tensor], strides[1],
                          strides[0],    block->rows,    block->columns};
}

static void map_floats(const map_job *job, const nest_block *block, char *scratch) {
    const sampan_map_args *args = job->args;
    float_rows registers[MOST_REGISTERS];
    for (int64_t i = 0; i < args->input_count; i++) {
        const tensor_block in = block_of(job, block, i);
        float *dense = (float *)(scratch + i * BLOCK_BYTES);
        registers[i] = (float_rows){dense, in.columns, false};
        if (in.dtype != SAMPAN_FLOAT32)
            read_block(&in, SAMPAN_FLOAT32, dense);
        else if (in.column_stride == 0 || in.column_stride == 1)
            registers[i] = (float_rows){(float *)in.data + in.offset, in.row_stride, in.column_stride == 0};
        else
            copy_words((float *)in.data + in.offset, in.row_stride, in.column_stride, dense, in.columns, in.rows,
                       in.columns);
    }
    const tensor_block out = block_of(job, block, args->input_count);
    const bool direct = out.dtype == SAMPAN_FLOAT32 && out.column_stride == 1;
    for (int64_t i = 0; i < args->instruction_count; i++) {
        const sampan_instruction *instruction = &args->instructions[i];
        const bool last = i + 1 == args->instruction_count;
        float *result = last && direct ? (float *)out.data + out.offset
                                       : (float *)(scratch + (args->input_count + i) * BLOCK_BYTES);
        const int64_t stride = last && direct ? out.row_stride : out.columns;
        float_rows operands[3];
        bool flat = stride == out.columns; /* then the block is one long row */
        for (int j = 0; j < arity_of(instruction->function); j++) {
            operands[j] = registers[instruction->operands[j]];
            flat &= operands[j].stride == (operands[j].repeats ? 0 : out.columns);
        }
        apply_function(instruction, operands, result, stride, flat ? 1 : out.rows,
                       flat ? out.rows * out.columns : out.columns);
        registers[args->input_count + i] = (float_rows){result, stride, false};
        if (last && !direct) write_block(&out, SAMPAN_FLOAT32, result);
    }
}

#define EACH(function, expression) \
    case function: \
        for (int64_t i = 0; i < count; i++) out[i] = (expression); \
        break;

#define CASES_OF_ALL_TYPES \
    EACH(SAMPAN_IDENTITY, x[i]) \
    EACH(SAMPAN_NOT, x[i] == 0) \
    EACH(SAMPAN_EQUAL, x[i] == y[i]) \
    EACH(SAMPAN_LESS, x[i] < y[i]) \
    EACH(SAMPAN_LESS_OR_EQUAL, x[i] <= y[i]) \
    EACH(SAMPAN_GREATER, x[i] > y[i]) \
    EACH(SAMPAN_GREATER_OR_EQUAL, x[i] >= y[i]) \
    EACH(SAMPAN_AND, x[i] != 0 && y[i] != 0) \
    EACH(SAMPAN_OR, x[i] != 0 || y[i] != 0) \
    EACH(SAMPAN_XOR, (x[i] != 0) != (y[i] != 0)) \
    EACH(SAMPAN_WHERE, x[i] != 0 ? y[i] : z[i])

INLINE int64_t truncated_rest(int64_t x, int64_t y) { return y == 0 || y == -1 ? 0 : x % y; }

INLINE int64_t floored_rest(int64_t x, int64_t y) {
    const int64_t rest = truncated_rest(x, y);
    return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
}

/* Overflow wraps, and a division by zero gives zero. */
static void apply_to_integers(int64_t function, const int64_t *x, const int64_t *y, const int64_t *z, int64_t *out,
                              int64_t count) {
#define WRAPPING(a, operator, b) (int64_t)((uint64_t)(a)operator(uint64_t)(b))
    switch (function) {
        CASES_OF_ALL_TYPES
        EACH(SAMPAN_NEG, WRAPPING(0, -, x[i]))
        EACH(SAMPAN_ABS, x[i] < 0 ? WRAPPING(0, -, x[i]) : x[i])
        EACH(SAMPAN_ADD, WRAPPING(x[i], +, y[i]))
        EACH(SAMPAN_SUB, WRAPPING(x[i], -, y[i]))
        EACH(SAMPAN_MUL, WRAPPING(x[i], *, y[i]))
        EACH(SAMPAN_DIV, y[i] == 0 ? 0 : y[i] == -1 ? WRAPPING(0, -, x[i]) : x[i] / y[i])
        EACH(SAMPAN_MOD, floored_rest(x[i], y[i]))
        EACH(SAMPAN_FMOD, truncated_rest(x[i], y[i]))
        EACH(SAMPAN_SIGN, (x[i] > 0) - (x[i] < 0))
        EACH(SAMPAN_BIT_AND, x[i] & y[i])
        EACH(SAMPAN_BIT_OR, x[i] | y[i])
        EACH(SAMPAN_BIT_XOR, x[i] ^ y[i])
        EACH(SAMPAN_SHIFT_LEFT, (uint64_t)y[i] < 64 ? WRAPPING(x[i], <<, y[i]) : 0)
        EACH(SAMPAN_SHIFT_RIGHT, x[i] >> ((uint64_t)y[i] < 64 ? y[i] : 63))
        EACH(SAMPAN_MIN, min64(x[i], y[i]))
        EACH(SAMPAN_MAX, max64(x[i], y[i]))
    }
}

static void apply_to_doubles(int64_t function, const double *x, const double *y, const double *z, double *out,
                             int64_t count) {
    switch (function) {
        CASES_OF_ALL_TYPES
        EACH(SAMPAN_NEG, -x[i])
        EACH(SAMPAN_ABS, fabs(x[i]))
        EACH(SAMPAN_ADD, x[i] + y[i])
        EACH(SAMPAN_SUB, x[i] - y[i])
        EACH(SAMPAN_MUL, x[i] * y[i])
        EACH(SAMPAN_DIV, x[i] / y[i])
        EACH(SAMPAN_MOD, floored_mod(x[i], y[i]))
        EACH(SAMPAN_FMOD, fmod(x[i], y[i]))
        EACH(SAMPAN_SIGN, x[i] > 0 ? 1 : x[i] < 0 ? -1 : x[i])
        EACH(SAMPAN_MIN, x[i] < y[i] || x[i] != x[i] ? x[i] : y[i])
        EACH(SAMPAN_MAX, x[i] > y[i] || x[i] != x[i] ? x[i] : y[i])
    }
}

static void map_wide(const map_job *job, const nest_block *block, char *scratch) {
    const sampan_map_args *args = job->args;
    for (int64_t i = 0; i < args->input_count; i++) {
        const tensor_block in = block_of(job, block, i);
        read_block(&in, args->domain, scratch + i * BLOCK_BYTES);
    }
    void *result = NULL;
    for (int64_t i = 0; i < args->instruction_count; i++) {
        const sampan_instruction *instruction = &args->instructions[i];
        void *in[3];
        for (int j = 0; j < 3; j++) in[j] = scratch + instruction->operands[j] * BLOCK_BYTES;
        result = scratch + (args->input_count + i) * BLOCK_BYTES;
        if (args->domain == SAMPAN_INT64)
            apply_to_integers(instruction->function, in[0], in[1], in[2], result, block->rows * block->columns);
        else
            apply_to_doubles(instruction->function, in[0], in[1], in[2], result, block->rows * block->columns);
    }
    const tensor_block out = block_of(job, block, args->input_count);
    write_block(&out, args->domain, result);
}

RANGE(map_blocks, map_job) {
    char *scratch = thread_scratch(context, thread, MOST_REGISTERS * BLOCK_BYTES);
    for (nest_block block = find_block(&job->nest, begin); scratch && begin < end;
         begin++, next_block(&job->nest, &block))
        (job->args->domain == SAMPAN_FLOAT32 ? map_floats : map_wide)(job, &block, scratch);
}

BANDS(map) {
    static const int64_t bytes[] = {[SAMPAN_FLOAT32] = 4, [SAMPAN_FLOAT16] = 2, [SAMPAN_FLOAT64] = 8,
                                    [SAMPAN_BOOL] = 1,    [SAMPAN_INT8] = 1,    [SAMPAN_UINT8] = 1,
                                    [SAMPAN_INT16] = 2,   [SAMPAN_UINT16] = 2,  [SAMPAN_INT32] = 4,
                                    [SAMPAN_UINT32] = 4,  [SAMPAN_INT64] = 8};
    cut_nest(cut, &args->out.data, bytes[args->out.dtype], args->rank, args->shape, args->out.strides);
    for (const sampan_operand *in = args->inputs; in < args->inputs + args->input_count; in++)
        cut_nest(cut, &in->data, bytes[in->dtype], args->rank, args->shape, in->strides);
}

KERNEL(map, .in_place = true, .bands = map_bands) {
    const int64_t *strides[MOST_TENSORS];
    for (int64_t i = 0; i < args->input_count; i++) strides[i] = args->inputs[i].strides;
    strides[args->input_count] = args->out.strides;
    map_job job;
    job.args = args;
    merge_axes(&job.nest, args->rank, args->shape, (int)args->input_count + 1, strides);
    const int64_t elements = BLOCK_BYTES / (args->domain == SAMPAN_FLOAT32 ? 4 : 8);
    cut_blocks(&job.nest, elements, elements);

    double cycles = 1; /* for each vector */
    for (int64_t i = 0; i < args->instruction_count; i++) {
        int64_t function = args->instructions[i].function;
        cycles += (function >= SAMPAN_SIGMOID && function <= SAMPAN_RECIPROCAL) || function == SAMPAN_POW ? 10 : 1.5;
    }
    double vectors = (double)(job.nest.block_rows * ceil_div(job.nest.block_columns, LANES));
    parallel_for(context, job.nest.blocks, 50 + vectors * cycles * (args->domain == SAMPAN_FLOAT32 ? 1 : 4), map_blocks,
                 &job);
}
