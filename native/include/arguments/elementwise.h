/* Element types, elementwise functions and epilogues. A part of sampan.h. */

enum sampan_dtype {
    SAMPAN_FLOAT32,
    SAMPAN_FLOAT16,
    SAMPAN_FLOAT64,
    SAMPAN_BOOL,
    SAMPAN_INT8,
    SAMPAN_UINT8,
    SAMPAN_INT16,
    SAMPAN_UINT16,
    SAMPAN_INT32,
    SAMPAN_UINT32,
    SAMPAN_INT64
};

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

/* out = function(sum + bias + residual) * scale + shift. The residual is laid out as the output is. */
typedef struct {
    const float *bias, *residual;
    int64_t function;
    double alpha, beta, scale, shift;
} sampan_epilogue;

typedef struct {
    void *data;
    int64_t dtype;
    int64_t strides[SAMPAN_RANK];
} sampan_operand;

/* Operands name registers: first the map's inputs, then the result of each instruction. */
typedef struct {
    int64_t function;
    int64_t operands[3];
    double alpha, beta;
} sampan_instruction;

/* Evaluates a short program at every position. `domain` is the type that it computes in. */
typedef struct {
    int64_t rank;
    int64_t shape[SAMPAN_RANK];
    int64_t domain, input_count, instruction_count;
    sampan_operand out;
    sampan_operand inputs[SAMPAN_MAP_INPUTS];
    sampan_instruction instructions[SAMPAN_MAP_INSTRUCTIONS];
} sampan_map_args;

/* out[i] = *start + i * *delta */
typedef struct {
    void *start, *delta, *out;
    int64_t count, dtype;
} sampan_range_args;
