/* Sums to bytes, in registers. The output's scale is folded into the columns' factors, so nothing is divided. */
#pragma once

#include "elementwise/quantize.h"
#include "int8.h"

/* What one vector of columns needs to make its sums real. */
typedef struct {
    uvec offset;
    vec scale, bias;
} column_factors;

/* The range of a quantised value less its zero point, and what makes an unsigned byte of its sum with ROUNDER. */
typedef struct {
    float low, high;
    uint32_t to_byte;
} byte_range;

/* `low` and `high` count steps of the scale. */
INLINE byte_range range_of(int64_t dtype, double zero, float low, float high) {
    const float lowest = (float)((dtype == SAMPAN_INT8 ? -128 : 0) - zero);
    const vec ends[] = {vclamp(splat(low), lowest, lowest + 255), vclamp(splat(high), lowest, lowest + 255)};
    return (byte_range){ends[0][0], ends[1][0], ((uvec)splat(lowest + ROUNDER))[0]};
}

typedef struct {
    byte_range product, result; /* the same, unless there is an addend */
    float product_factor, addend_factor, addend_shift;
    uint32_t addend_sign, result_sign; /* what makes a byte, or four, unsigned */
    const uint8_t *addend;
    uint8_t *out;
    int64_t stride;
} requantization;

/* `low` and `high` bound the product, in steps of its scale. */
INLINE requantization plan_requantization(const gemm_block *block, int64_t corner, float low, float high) {
    const sampan_quantization *q = block->parameters;
    requantization plan = {.out = (uint8_t *)block->out + corner,
                           .stride = block->out_stride,
                           .result_sign = q->out_dtype == SAMPAN_INT8 ? 0x80808080 : 0};
    plan.product = plan.result = range_of(q->out_dtype, q->out_zero, low, high);
    if (!block->addend) return plan;
    const sampan_byte_sum *sum = &q->sum;
    const float scale = (float)sum->scale;
    plan.result = range_of(q->out_dtype, sum->zero, (float)sum->low / scale, (float)sum->high / scale);
    plan.addend = (const uint8_t *)block->addend + corner, plan.addend_sign = plan.result_sign & 0x80;
    plan.product_factor = (float)q->out_scale / scale, plan.addend_factor = (float)sum->addend_scale / scale;
    plan.addend_shift = -(float)(sum->addend_zero + plan.addend_sign) * plan.addend_factor;
    return plan;
}

/* One vector, or four whole ones, down all rows. Without `factors`, the buffer holds floats that count steps. */
INLINE void requantize_columns(const int vectors, const bool adds, const requantization plan, const raw_sums raw,
                               const column_factors *factors, int64_t column, int64_t lanes) {
    column_factors own[4];
    UNROLLED_FOR (int v = 0; v < vectors; v++) own[v] = factors ? factors[column / LANES + v] : (column_factors){0};
    for (int64_t row = 0, at = column; row < raw.rows; row++, at += plan.stride) {
        uvec bytes[4];
        UNROLLED_FOR (int v = 0; v < vectors; v++) {
            const uvec sums = load_words((uint32_t *)raw.sums + row * SUM_COLUMNS + column + v * LANES);
            vec x = factors ? fmadd(as_floats(sums + own[v].offset), own[v].scale, own[v].bias) : (vec)sums;
            if (adds) {
                const vec product = vclamp(x, plan.product.low, plan.product.high) + ROUNDER - ROUNDER;
                const vec addend = as_floats(load_some_bytes(plan.addend + at + v * LANES, lanes) ^ plan.addend_sign);
                x = fmadd(product, splat(plan.product_factor),
                          fmadd(addend, splat(plan.addend_factor), splat(plan.addend_shift)));
            }
            bytes[v] = (uvec)(vclamp(x, plan.result.low, plan.result.high) + ROUNDER) - plan.result.to_byte;
        }
        if (vectors == 4)
            store_words(plan.out + at, join_bytes(bytes) ^ plan.result_sign);
        else
            store_some_bytes(plan.out + at, bytes[0] ^ plan.result_sign, lanes);
    }
}

INLINE void requantize_as(const bool adds, const requantization *plan, const raw_sums *raw,
                          const column_factors *factors) {
    int64_t column = 0;
    for (; column + 4 * LANES <= raw->columns; column += 4 * LANES)
        requantize_columns(4, adds, *plan, *raw, factors, column, LANES);
    for (; column + LANES <= raw->columns; column += LANES)
        requantize_columns(1, adds, *plan, *raw, factors, column, LANES);
    if (column < raw->columns) requantize_columns(1, adds, *plan, *raw, factors, column, raw->columns - column);
}

INLINE void requantize(const requantization *plan, const raw_sums *raw, const column_factors *factors) {
    if (plan->addend)
        requantize_as(true, plan, raw, factors);
    else
        requantize_as(false, plan, raw, factors);
}
