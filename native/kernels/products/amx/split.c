/* Shares a product among threads that have a matrix unit. They wait for weights rather than for sums, and fetch ahead
 * only within a block. So blocks are few and large, unless all the weights stay in the cache. */
#include "amx.h"

#if LANES == 16
enum { CACHED_BLOCK_ROWS = 256, MOST_BLOCK_ROWS = 512, LEAST_BLOCK_ROWS = 64, MOST_BLOCK_COLUMNS = 2048 };

gemm_split split_for_amx(const sampan_context *context, const weight_format *format, int64_t copies, gemm_sizes sizes) {
    const int64_t rows = sizes.rows, columns = sizes.columns, threads = ceil_div(context->threads, copies);
    const int64_t column_bytes = max64(1, panel_bytes(format, sizes.depth) / PANEL);
    const bool cached = columns * column_bytes <= context->l2_bytes / 4;
    const int64_t fitting = clamp64(context->l2_bytes / 2 / column_bytes, CACHED_BLOCK_ROWS, MOST_BLOCK_ROWS);
    int64_t row_blocks = ceil_div(rows, cached ? CACHED_BLOCK_ROWS : fitting);
    /* Threads split the larger operand, so that each reads only its share of it. */
    if (rows > columns && threads > 1) {
        if (cached) row_blocks = max64(row_blocks, min64(4 * threads, rows / LEAST_BLOCK_ROWS));
        row_blocks = round_up(row_blocks, threads);
    }
    row_blocks = max64(row_blocks, threads / ceil_div(columns, SUM_COLUMNS));

    gemm_split split = {.rows = rows, .columns = columns, .block_rows = round_up(ceil_div(rows, row_blocks), AMX_ROWS)};
    row_blocks = ceil_div(rows, split.block_rows);
    /* Blocks of rows that nearly go round among the threads are left whole. */
    const bool even = 8 * round_up(row_blocks, threads) <= 9 * row_blocks || rows > columns;
    const int64_t shares = even ? ceil_div(threads, row_blocks) : threads;
    const int64_t column_blocks = shares == 1 ? 1 : round_up(ceil_div(columns, MOST_BLOCK_COLUMNS), shares);
    split.block_columns = round_up(ceil_div(columns, column_blocks), 2 * PANEL);
    split.column_blocks = ceil_div(columns, split.block_columns);
    split.blocks = row_blocks * split.column_blocks;
    /* With few rows, loading the weights takes longer than multiplying them. Each result is stored twice. */
    const double registers = (double)ceil_div(max64(AMX_STRIP, min64(rows, split.block_rows)), AMX_ROWS) *
                             (double)ceil_div(split.block_columns, PANEL);
    split.block_cycles = 500 + registers * (80 + (double)column_bytes / 2);
    return split;
}
#endif
