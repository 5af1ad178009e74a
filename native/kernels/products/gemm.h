/* The one matrix product behind linear layers, convolutions, recurrent cells and attention, in every format. */
#pragma once

#include "tiles/tile.h"

/* A tile of one vector has too few sums in flight. */
enum { LEAST_COLUMN_UNIT = 2 * LANES > PANEL ? 2 * LANES : PANEL };

INLINE int64_t column_unit(const gemm_tile *tile) { return max64(tile->columns, PANEL); }

/* out[rows, columns] = left[rows, taps * depth] * panels */
struct gemm_block {
    const gemm_tile *tile;
    /* The left side is either `in` with its stride, or pointers[tap * rows + row] to each run of `depth` items. */
    const void *in;
    int64_t in_stride;
    const void *const *pointers;
    int64_t rows, taps, depth, columns;
    const void *panels;
    int64_t panel_depth;   /* of whole panels, if the product takes only a part of it; else 0 */
    const void *following; /* the panels to fetch for the next call; null for those right after these */
    void *out;
    int64_t out_stride;
    const float *bias, *residual;      /* may be null */
    const prepared_epilogue *epilogue; /* may be null */
    /* For a tile's form and its `finish`: what else the format needs, the block's place among the rows and columns
     * of all groups, and what the form has found out about each row. */
    const void *parameters;
    int64_t first_row, first_column;
    const void *row_terms;
    const void *remainder; /* null, or what the form has taken out of the left side */
    const void *addend;    /* null, or a tensor for `finish` that has the output's type and layout */
    int64_t out_bytes;     /* of one result, if its lines are to be fetched ahead of `finish` */
};

#define gemm FOR_ISA(gemm)
/* Computes a block on the calling thread. The tile's form may change its left side. */
void gemm(sampan_context *context, int thread, gemm_block *block);

/* A product cut into blocks for the threads. Blocks are numbered along the columns first. */
typedef struct gemm_split {
    int64_t rows, columns, block_rows, block_columns, column_blocks, blocks;
    double block_cycles;
} gemm_split;

#define split_gemm FOR_ISA(split_gemm)
/* `copies` is the number of such products in the step. */
gemm_split split_gemm(const sampan_context *context, const gemm_tile *tile, int64_t copies, gemm_sizes sizes);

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
