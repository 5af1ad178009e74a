/* Bytes on both sides. Tiles multiply them as they are, and the epilogue corrects for the zero points:
 *   sum (x - x0)(w - w0) = sum x w - w0 sum x - x0 sum (w - w0)
 * All sums are exact, and wrap at 32 bits. */
#pragma once

#include "bytes.h"
#include "products/gemm.h"

/* The residual sum of quantised networks. A product's bytes and the addend, which has their dtype and layout, are made
 * real and added. The sum is kept between `low` and `high`, and quantised again. The scales are positive, and near
 * enough to each other for their ratios to be used. */
typedef struct {
    const uint8_t *addend; /* null for no sum */
    double addend_scale, addend_zero, low, high, scale, zero;
} sampan_byte_sum;

/* A block's `parameters`. An int32 result is the sum of (in - in_zero) * (weight - weight_zero), plus the offset. For
 * any other, that is multiplied by both scales and passes the epilogue; an 8-bit result is then quantised. */
typedef struct {
    int64_t in_dtype, weight_dtype, out_dtype;
    const uint8_t *in_zero;     /* one, or one for each row of each group */
    const uint8_t *weight_zero; /* one, one for each column of each group, or null for the middle of the range */
    int64_t in_zero_stride, weight_zero_stride;
    const int32_t *offsets;               /* null, or one for each column */
    const float *in_scale, *weight_scale; /* null, or one and one for each column */
    double out_scale, out_zero;
    sampan_byte_sum sum;
} sampan_quantization;

INLINE int64_t result_bytes(const sampan_quantization *q) {
    return q->out_dtype == SAMPAN_INT8 || q->out_dtype == SAMPAN_UINT8 ? 1 : 4;
}

/* The depth, over all taps, is padded to blocks of eight: two quads. A lane holds one column's quad. */
typedef int8_t block_of_eight[2][PANEL][4];
enum { QUAD_BYTES = 4 * PANEL };

/* PANEL columns of signed weights. Their `saturation_classes` follow the blocks. */
typedef struct {
    int32_t column_sums[PANEL];
    block_of_eight blocks[];
} int8_panel;

/* x86 without VNNI adds products in 16 bits, which is exact only while the weights of one sign add up to 128 at
 * most. A block's saturation class says how many products may share such a sum in all of its columns.
 * If the left side has 7 bits, twice as many may, and in the last class four. That one may be left empty. */
enum { SHARE_FOUR, SHARE_TWO, SHARE_NONE, SHARE_FOUR_IF_NARROW, SATURATION_CLASSES };

typedef struct {
    uint32_t ends[SATURATION_CLASSES - 1]; /* of each class but the last */
    uint32_t blocks[];                     /* their numbers, by class */
} saturation_classes;

INLINE int64_t int8_panel_bytes(int64_t depth) {
    const int64_t blocks = ceil_div(depth, 8);
    return (int64_t)sizeof(int8_panel) + blocks * 2 * QUAD_BYTES +
           round_up((int64_t)sizeof(saturation_classes) + 4 * blocks, CACHE_LINE);
}

extern const weight_format FORMAT_NAMED(int8);

#define classify_blocks FOR_ISA(classify_blocks)
/* Completes a panel whose blocks are filled. `classes` is room for a byte for each. */
void classify_blocks(int8_panel *panel, int64_t blocks, uint8_t *classes);

/* All give each row's sum if the weights' zero points need it. The first two give each row as one run that can be read
 * in whole blocks. The third leaves taps of whole quads where they lie. */
#define unsigned_rows FOR_ISA(unsigned_rows)
#define signed_rows FOR_ISA(signed_rows)
#define unsigned_taps FOR_ISA(unsigned_taps)
extern const operand_form unsigned_rows, signed_rows, unsigned_taps;

#define finish_int8 FOR_ISA(finish_int8)
/* Corrects, scales and stores sums. Those of a block without a tile are of unsigned rows. */
void finish_int8(const gemm_block *block, const raw_sums *raw);

#if defined(PAIR_PRODUCTS)
/* As `unsigned_rows`, but where it pays, it leaves 7 bits of each byte and keeps the rest as the block's remainder. */
#define narrowed_rows FOR_ISA(narrowed_rows)
extern const operand_form narrowed_rows;
#endif

INLINE const uint8_t *left_run(const gemm_block *block, int64_t tap, int64_t row) {
    return block->pointers ? block->pointers[tap * block->rows + row]
                           : (const uint8_t *)block->in + row * block->in_stride;
}

/* The zero points of `lanes` packed columns. */
INLINE uvec weight_zeros(const sampan_quantization *q, int64_t column, int64_t lanes) {
    if (!q->weight_zero) return (uvec){0};
    const uvec given =
        q->weight_zero_stride ? load_some_bytes(q->weight_zero + column, lanes) : (uvec){0} + *q->weight_zero;
    return (q->weight_dtype == SAMPAN_INT8 ? given ^ 0x80 : given) - 128;
}
