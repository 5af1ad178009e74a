/* Float functions over blocks of rows, for maps and epilogues. */
#pragma once

#include "kernel.h"

enum sampan_function {
    /* One operand, with the parameters alpha and beta. */
    SAMPAN_IDENTITY,
    SAMPAN_CLIP,
    SAMPAN_HARD_SWISH,
    SAMPAN_HARD_SIGMOID,
    SAMPAN_LEAKY_RELU,
    SAMPAN_AFFINE,
    SAMPAN_SIGMOID,
    SAMPAN_SWISH,
    SAMPAN_GELU,
    SAMPAN_GELU_TANH,
    SAMPAN_TANH,
    SAMPAN_ERF,
    SAMPAN_EXP,
    SAMPAN_LOG,
    SAMPAN_SOFTPLUS,
    SAMPAN_MISH,
    SAMPAN_ELU,
    SAMPAN_SQRT,
    SAMPAN_RECIPROCAL,
    SAMPAN_NEG,
    SAMPAN_ABS,
    SAMPAN_SIGN,
    SAMPAN_FLOOR,
    SAMPAN_CEIL,
    SAMPAN_ROUND,
    SAMPAN_SIN,
    SAMPAN_COS,
    SAMPAN_NOT,
    SAMPAN_IS_NAN,
    SAMPAN_SQUARE,
    SAMPAN_CUBE,
    SAMPAN_DEQUANTIZE, /* alpha is the scale, and beta the zero point */
    SAMPAN_QUANTIZE_INT8,
    SAMPAN_QUANTIZE_UINT8,
    SAMPAN_LOG1P,
    SAMPAN_EXPM1,
    SAMPAN_TAN,
    SAMPAN_ASIN,
    SAMPAN_ACOS,
    SAMPAN_ATAN,
    SAMPAN_ROUND_TO_FLOAT16,
    SAMPAN_ROUND_TO_BFLOAT16,
    /* Two operands. */
    SAMPAN_ADD,
    SAMPAN_SUB,
    SAMPAN_MUL,
    SAMPAN_DIV,
    SAMPAN_POW,
    SAMPAN_MIN,
    SAMPAN_MAX,
    SAMPAN_PRELU,
    SAMPAN_EQUAL,
    SAMPAN_LESS,
    SAMPAN_LESS_OR_EQUAL,
    SAMPAN_GREATER,
    SAMPAN_GREATER_OR_EQUAL,
    SAMPAN_AND,
    SAMPAN_OR,
    SAMPAN_XOR,
    SAMPAN_MOD,  /* with the sign of the divisor */
    SAMPAN_FMOD, /* with the sign of the dividend */
    /* Two integers. */
    SAMPAN_BIT_AND,
    SAMPAN_BIT_OR,
    SAMPAN_BIT_XOR,
    SAMPAN_SHIFT_LEFT,
    SAMPAN_SHIFT_RIGHT,
    /* Three operands. */
    SAMPAN_WHERE
};

/* Operands name registers: first the map's inputs, then the result of each instruction. */
typedef struct {
    int64_t function;
    int64_t operands[3];
    double alpha, beta;
} sampan_instruction;

/* A block's rows. If `repeats`, each row is a single value that stands for all of its columns. */
typedef struct {
    const float *data;
    int64_t stride;
    bool repeats;
} float_rows;

INLINE double floored_mod(double x, double y) {
    const double rest = fmod(x, y);
    return rest == 0 ? copysign(0, y) : (rest < 0) != (y < 0) ? rest + y : rest;
}

INLINE int arity_of(int64_t function) { return function < SAMPAN_ADD ? 1 : function < SAMPAN_WHERE ? 2 : 3; }

#define apply_function FOR_ISA(apply_function)
/* `in` holds the instruction's operands in order. `out` may be one of them. */
void apply_function(const sampan_instruction *instruction, const float_rows *in, float *out, int64_t out_stride,
                    int64_t rows, int64_t columns);
