/* Floats times weights that were rounded to bytes, on the tiles of the int8 format.
 *
 * A panel is one of that format, followed by a scale for each column. The left side is rounded a row at a time, where
 * a convolution's row is the input under one window. The sums are exact, so no tile, thread or band changes a bit. */
#pragma once

#include "products/formats/int8.h"
#include "products/product.h"
#include "rows.h"

INLINE int64_t scaled_panel_bytes(int64_t depth) { return int8_panel_bytes(depth) + PANEL * FLOAT_BYTES; }

/* A block's `parameters`. The tiles' forms see the first part. */
typedef struct {
    sampan_quantization quantization;
    byte_rows rows;
} scaled_operands;

#define run_scaled_product FOR_ISA(run_scaled_product)
void run_scaled_product(sampan_context *context, const product *p);

#define finish_scaled FOR_ISA(finish_scaled)
void finish_scaled(const gemm_block *block, const raw_sums *raw);
