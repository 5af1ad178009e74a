/* Products on the matrix unit. It is sixteen times as fast as the vector tiles, and so is blocked in another way.
 *
 * A step multiplies 32 rows by 32 columns over 16 words of the depth: 2 x 2 registers of sums, from two of each side.
 * A slice is as many steps as keep a strip of 32 rows in the first-level cache, while the weights stream past it from
 * the second. Steps always begin at multiples of 16 words and add up in order, so no blocking changes a bit. */
#pragma once

#include "instructions.h"
#include "products/gemm.h"

enum { AMX_STRIP = 2 * AMX_ROWS, AMX_PRIORITY = 16 };
/* A float is the sum of three bfloat16. Each step then holds these parts, one after another. */
enum { HIGH_PART, MIDDLE_PART, LOW_PART, FLOAT_PARTS };

typedef struct amx_product amx_product;

/* Turns both sides into parts, a slice at a time. */
typedef struct {
    void (*row)(const amx_product *p, int64_t row, const float *in, int64_t steps, char *parts);
    void (*panel)(const amx_product *p, int64_t panel, int64_t first_step, int64_t steps, char *parts);
} amx_splitter;

struct amx_product {
    const gemm_block *block;
    amx_items items;
    const amx_splitter *splitter; /* null if the unit reads both sides as they are */
    void *findings;               /* the splitter's own */
    const char *weights;          /* [word, PANEL] words of the first panel */
    int64_t panel_stride;
    void (*finish)(const gemm_block *block, const raw_sums *sums);
    const gemm_block *finished; /* what `finish` is given */
    bool sums_are_results;      /* `finish` would only copy them */
};

#define amx_room_bytes FOR_ISA(amx_room_bytes)
#define multiply_on_amx FOR_ISA(multiply_on_amx)
int64_t amx_room_bytes(const sampan_context *context, const amx_product *p); /* whole cache lines */
/* Configures the unit, and releases it again. No state is left on the thread, and none that others left matters. */
void multiply_on_amx(sampan_context *context, const amx_product *p, char *room);

#define split_for_amx FOR_ISA(split_for_amx)
gemm_split split_for_amx(const sampan_context *context, const weight_format *format, int64_t copies, gemm_sizes sizes);

#define float_product FOR_ISA(float_product)
/* For panels of words, and sums that are floats. */
amx_product float_product(const gemm_block *block);

/* The fields of a TILE whose blocks `multiply` computes. */
#define AMX_TILE_FIELDS(multiply) \
    .rows = AMX_STRIP, .columns = SUM_COLUMNS, .multiply_block = multiply, .split = split_for_amx
