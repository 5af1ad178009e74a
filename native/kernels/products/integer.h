/* What the integer products share. Kernels multiply the bytes as they are, and correct for zero points afterwards:
 *   sum (x - x0)(w - w0) = sum x w - w0 sum x - x0 sum (w - w0)
 * All sums are exact, and wrap at 32 bits. */
#ifndef SAMPAN_INTEGER_H
#define SAMPAN_INTEGER_H

#include "bytes.h"
#include "epilogue.h"
#include "window.h"

/* A convolution of int8 or uint8 tensors. A matrix product is one with a single tap, and a group for each matrix.
 * An int32 result is the sum of (in - in_zero) * (weight - weight_zero), plus the offset. For any other, that is
 * multiplied by both scales and passes the epilogue; an 8-bit result is then quantised. */
typedef struct {
    sampan_window window; /* its tensors have the dtypes below, and its output pixels are evenly spaced */
    const void *panels;
    int64_t groups, in_channels, out_channels, in_group_stride, out_group_stride;
    int64_t in_dtype, weight_dtype, out_dtype;
    const uint8_t *in_zero;     /* one, or one for each row of each group */
    const uint8_t *weight_zero; /* one, one for each column of each group, or null for the middle of the range */
    int64_t in_zero_stride, weight_zero_stride;
    const int32_t *offsets;               /* null, or one for each column */
    const float *in_scale, *weight_scale; /* null, or one and one for each column */
    sampan_epilogue epilogue;
    double out_scale, out_zero;
} sampan_integer_product_args;

/* The depth is padded to octets of two quads. A lane holds one column's quad. */
enum { QUAD_BYTES = 4 * PANEL, OCTET_BYTES = 2 * QUAD_BYTES };

/* x86 without VNNI adds products in 16 bits, which is exact only while the weights of one sign add up to 128 at
 * most. An octet's rank says how many products may share such a sum in all of its columns. */
enum { SHARE_FOUR, SHARE_TWO, SHARE_NONE, RANKS };

/* PANEL columns of signed weights, laid out alike for every instruction set. A `ranking` follows the octets. */
typedef struct {
    int32_t column_sums[PANEL];
    int8_t octets[][2][PANEL][4];
} integer_panel;

typedef struct {
    uint32_t ends[RANKS], octets[]; /* the octets' numbers by rank, and where each rank ends among them */
} ranking;

INLINE int64_t integer_panel_bytes(int64_t depth) {
    const int64_t octets = ceil_div(depth, 8);
    return (int64_t)sizeof(integer_panel) + octets * OCTET_BYTES + round_up(4 * (RANKS + octets), CACHE_LINE);
}

/* Sums are gathered in blocks that stay in the first-level cache. */
enum { BLOCK_ROWS = 48, BLOCK_COLUMNS = 64, BLOCK_BYTES = BLOCK_ROWS * BLOCK_COLUMNS * 4 };

typedef struct {
    int64_t group, row, rows, column, columns, depth;
    const char *panels;       /* from `column` on */
    uint32_t *sums;           /* [BLOCK_ROWS, BLOCK_COLUMNS] */
    const uint32_t *row_sums; /* null if the weights' zero points need no correction */
    bool signed_rows;         /* how the kernel took the input's bytes, whatever their dtype */
} integer_block;

#define multiplies_signed_rows FOR_ISA(multiplies_signed_rows)
bool multiplies_signed_rows(const sampan_context *context);

#define multiply_integers FOR_ISA(multiply_integers)
/* Fills the block's sums. Rows are read in whole octets. */
void multiply_integers(const sampan_context *context, const uint8_t *rows, int64_t stride, const integer_block *block);

#define finish_integers FOR_ISA(finish_integers)
/* Corrects, scales and stores the block's sums. */
void finish_integers(const sampan_integer_product_args *args, const integer_block *block);

#define locate_taps FOR_ISA(locate_taps)
/* Sets taps[tap * BLOCK_ROWS + i] to the input under each tap of `count` output pixels, or to `padding`. */
void locate_taps(const sampan_window *window, const uint8_t *in, int64_t first_pixel, int64_t count,
                 const uint8_t *padding, const uint8_t **taps);

INLINE int64_t tap_count(const sampan_window *window) {
    return window->depth.kernel * window->height.kernel * window->width.kernel;
}

/* The zero points of `lanes` packed columns. */
INLINE uvec weight_zeros(const sampan_integer_product_args *args, int64_t column, int64_t lanes) {
    if (!args->weight_zero) return (uvec){0};
    const uvec given =
        args->weight_zero_stride ? load_some_bytes(args->weight_zero + column, lanes) : (uvec){0} + *args->weight_zero;
    return (args->weight_dtype == SAMPAN_INT8 ? given ^ 0x80 : given) - 128;
}

#endif
