/* The functions of sampan_function on floats, and the epilogue that applies one. */
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "indexing.cuh"

template <class T> DEVICE T strict_min(T a, T b) { return a < b || a != a ? a : b; }
template <class T> DEVICE T strict_max(T a, T b) { return a > b || a != a ? a : b; }

DEVICE float clamped(float x, float low, float high) { return strict_min(strict_max(x, low), high); }
DEVICE float sigmoid(float x) { return x < -86 ? expf(x) : 1 / (1 + expf(-x)); }
DEVICE float softplus(float x) { return strict_max(x, 0.0f) + log1pf(expf(-fabsf(x))); }

DEVICE double floored_mod(double x, double y) {
    const double rest = fmod(x, y);
    if (rest == 0) return copysign(0.0, y);
    return (rest < 0) == (y < 0) ? rest : rest + y;
}

DEVICE float quantized(float x, float scale, float zero, float lowest) {
    return rintf(clamped(x / scale, lowest - zero, lowest + 255 - zero)) + zero;
}

/* The functions that mean the same in every domain. */
template <class T> DEVICE T evaluate_anywhere(int function, T x, T y, T z) {
    switch (function) {
    case SAMPAN_NOT: return x == 0;
    case SAMPAN_SIGN: return x != x ? x : (T)((x > 0) - (x < 0));
    case SAMPAN_MIN: return strict_min(x, y);
    case SAMPAN_MAX: return strict_max(x, y);
    case SAMPAN_EQUAL: return x == y;
    case SAMPAN_LESS: return x < y;
    case SAMPAN_LESS_OR_EQUAL: return x <= y;
    case SAMPAN_GREATER: return x > y;
    case SAMPAN_GREATER_OR_EQUAL: return x >= y;
    case SAMPAN_AND: return x != 0 && y != 0;
    case SAMPAN_OR: return x != 0 || y != 0;
    case SAMPAN_XOR: return (x != 0) != (y != 0);
    case SAMPAN_WHERE: return x != 0 ? y : z;
    default: return x;
    }
}

/* One copy of these serves all lanes, since some are hundreds of instructions long. */
[[maybe_unused]] static __device__ __noinline__ float evaluate_rare(int function, float x, float y, float z,
                                                                    float alpha, float beta) {
    switch (function) {
    case SAMPAN_GELU_TANH: return x * sigmoid(x * (0.07135482f * x * x + 1.59576912f));
    case SAMPAN_TANH: return tanhf(x);
    case SAMPAN_ERF: return erff(x);
    case SAMPAN_EXP: return expf(x);
    case SAMPAN_LOG: return logf(x);
    case SAMPAN_SOFTPLUS: return softplus(x);
    case SAMPAN_MISH: return x * tanhf(softplus(x));
    case SAMPAN_ELU: return x < 0 ? alpha * expm1f(beta * x) : x;
    case SAMPAN_SQRT: return sqrtf(x);
    case SAMPAN_RECIPROCAL: return 1 / x;
    case SAMPAN_NEG: return -x;
    case SAMPAN_ABS: return fabsf(x);
    case SAMPAN_FLOOR: return floorf(x);
    case SAMPAN_CEIL: return ceilf(x);
    case SAMPAN_ROUND: return rintf(x);
    case SAMPAN_SIN: return sinf(x);
    case SAMPAN_COS: return cosf(x);
    case SAMPAN_IS_NAN: return x != x;
    case SAMPAN_SQUARE: return x * x;
    case SAMPAN_CUBE: return x * x * x;
    case SAMPAN_DEQUANTIZE: return (x - beta) * alpha;
    case SAMPAN_QUANTIZE_INT8: return quantized(x, alpha, beta, -128);
    case SAMPAN_QUANTIZE_UINT8: return quantized(x, alpha, beta, 0);
    case SAMPAN_LOG1P: return log1pf(x);
    case SAMPAN_EXPM1: return expm1f(x);
    case SAMPAN_TAN: return tanf(x);
    case SAMPAN_ASIN: return asinf(x);
    case SAMPAN_ACOS: return acosf(x);
    case SAMPAN_ATAN: return atanf(x);
    case SAMPAN_ROUND_TO_FLOAT16: return __half2float(__float2half_rn(x));
    case SAMPAN_ROUND_TO_BFLOAT16: return __bfloat162float(__float2bfloat16_rn(x));
    case SAMPAN_POW: return powf(x, y);
    case SAMPAN_PRELU: return x < 0 ? x * y : x;
    case SAMPAN_MOD: return (float)floored_mod(x, y);
    case SAMPAN_FMOD: return fmodf(x, y);
    default: return evaluate_anywhere(function, x, y, z);
    }
}

template <int WIDTH>
DEVICE Floats<WIDTH> evaluate(int function, const Floats<WIDTH> &xs, const Floats<WIDTH> &ys, const Floats<WIDTH> &zs,
                              float alpha, float beta) {
    Floats<WIDTH> results;
#define EACH_LANE(expression) \
    UNROLLED_FOR (int lane = 0; lane < WIDTH; lane++) { \
        [[maybe_unused]] const float x = xs.at[lane], y = ys.at[lane], z = zs.at[lane]; \
        results.at[lane] = (expression); \
    } \
    return results
    switch (function) {
    case SAMPAN_IDENTITY: return xs;
    case SAMPAN_CLIP: EACH_LANE(clamped(x, alpha, beta));
    case SAMPAN_HARD_SWISH: EACH_LANE(x * clamped(fmaf(x, alpha, beta), 0, 1));
    case SAMPAN_HARD_SIGMOID: EACH_LANE(clamped(fmaf(x, alpha, beta), 0, 1));
    case SAMPAN_LEAKY_RELU: EACH_LANE(x < 0 ? x * alpha : x);
    case SAMPAN_AFFINE: EACH_LANE(fmaf(x, alpha, beta));
    case SAMPAN_SIGMOID: EACH_LANE(sigmoid(x));
    case SAMPAN_SWISH: EACH_LANE(x * sigmoid(alpha * x));
    case SAMPAN_GELU: EACH_LANE(0.5f * x * erfcf(-0.70710678f * x));
    case SAMPAN_ADD: EACH_LANE(x + y);
    case SAMPAN_SUB: EACH_LANE(x - y);
    case SAMPAN_MUL: EACH_LANE(x * y);
    case SAMPAN_DIV: EACH_LANE(x / y);
    default: EACH_LANE(evaluate_rare(function, x, y, z, alpha, beta));
    }
#undef EACH_LANE
}

/* A sampan_epilogue with its numbers as floats. */
struct Epilogue {
    const float *bias, *residual;
    int function;
    float alpha, beta, scale, shift;

    explicit Epilogue(const sampan_epilogue &given)
        : bias(given.bias), residual(given.residual), function((int)given.function), alpha((float)given.alpha),
          beta((float)given.beta), scale((float)given.scale), shift((float)given.shift) {}

    ANYWHERE bool rescales() const { return scale != 1 || shift != 0; }

    /* For the sums of some channels, which go to `offset` in the output. */
    template <int WIDTH> DEVICE Floats<WIDTH> operator()(Floats<WIDTH> sums, int64_t channel, int64_t offset) const {
        if (bias) sums = evaluate(SAMPAN_ADD, sums, load<WIDTH>(bias + channel), sums, 0, 0);
        if (residual) sums = evaluate(SAMPAN_ADD, sums, load<WIDTH>(residual + offset), sums, 0, 0);
        sums = evaluate(function, sums, sums, sums, alpha, beta);
        return rescales() ? evaluate(SAMPAN_AFFINE, sums, sums, sums, scale, shift) : sums;
    }
};
