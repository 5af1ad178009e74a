/* The one matrix product behind linear layers, convolutions and attention. */
#ifndef SAMPAN_GEMM_H
#define SAMPAN_GEMM_H

#include "epilogue.h"

/* The tile fills the registers: 6 x 64 on AVX-512, 6 x 16 on AVX2 and NEON. */
#define TILE_VECTORS (REGISTERS / 8)
enum { TILE_ROWS = 6, TILE_COLUMNS = TILE_VECTORS * LANES, COLUMN_UNIT = TILE_COLUMNS > PANEL ? TILE_COLUMNS : PANEL };
/* A tile of one vector has too few sums in flight. */
enum { LEAST_COLUMN_UNIT = 2 * LANES > PANEL ? 2 * LANES : PANEL };

/* out[rows, columns] = left[rows, taps * depth] * panels, on the calling thread. */
typedef struct {
    /* The left side is either `in` with its stride, or pointers[tap * rows + row] to each run of `depth` values. */
    const float *in;
    int64_t in_stride;
    const float *const *pointers;
    int64_t rows, taps, depth, columns;
    bool paired; /* both sides hold pairs of bfloat16, which `depth` then counts */
    const float *panels;
    const float *following; /* the panels to fetch for the next call; null for those right after these */
    float *out;
    int64_t out_stride;
    const float *bias, *residual; /* may be null */
    const finisher *finish;       /* may be null */
} gemm_block;

#define gemm FOR_ISA(gemm)
/* Every sum is taken in the order of depth, so no blocking or thread count changes a result. */
void gemm(sampan_context *context, const gemm_block *block);

/* A product cut into blocks for the threads. Blocks are numbered along the columns first. */
typedef struct {
    int64_t rows, columns, block_rows, block_columns, column_blocks, blocks;
    double block_cycles;
} gemm_split;

#define split_gemm FOR_ISA(split_gemm)
/* `copies` is the number of such products in the step. */
gemm_split split_gemm(const sampan_context *context, int64_t copies, int64_t rows, int64_t depth, int64_t columns);

typedef struct {
    int64_t copy, row, rows, column, columns;
} gemm_part;

/* Takes the blocks from `*next` up to `end` that share their rows. */
INLINE gemm_part take_part(const gemm_split *split, int64_t *next, int64_t end) {
    int64_t block = *next % split->blocks, first = block % split->column_blocks;
    int64_t count = min64(end - *next, split->column_blocks - first);
    gemm_part part = {.copy = *next / split->blocks,
                      .row = block / split->column_blocks * split->block_rows,
                      .column = first * split->block_columns};
    part.rows = min64(split->block_rows, split->rows - part.row);
    part.columns = min64(count * split->block_columns, split->columns - part.column);
    *next += count;
    return part;
}

#define pack_panels FOR_ISA(pack_panels)
/* Lays in[depth, columns] out as panels that are `panel_stride` apart. Missing columns become zeros. */
void pack_panels(const float *in, int64_t depth, int64_t depth_stride, int64_t columns, int64_t column_stride,
                 float *out, int64_t panel_stride);

#endif
