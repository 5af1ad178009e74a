/* What Winograd's convolutions in one and two dimensions share.
 *
 * Four outputs of three taps evaluate their polynomials at 0, +-A, +-B and infinity. With A B = 1 they round several
 * times better than at the usual 1 and 2. Two outputs use 0, +-1 and infinity. Each transform works in place on
 * vectors that are `step` apart. */
#pragma once

#include "guard.h"

enum { MOST_BLOCK_TILES = 11 * TILE_ROWS };

#define A 0.70710678118654752f
#define B 1.41421356237309505f

INLINE void transform_weights(const int m, vec *x, const int step) {
    vec g0 = x[0], g1 = x[step], g2 = x[2 * step];
    if (m == 2) {
        x[step] = (g0 + g2 + g1) * 0.5f, x[2 * step] = (g0 + g2 - g1) * 0.5f, x[3 * step] = g2;
        return;
    }
    vec even_a = g0 + g2 * 0.5f, even_b = g0 + g2 * 2;
    x[step] = (even_a + g1 * A) / -1.5f, x[2 * step] = (even_a - g1 * A) / -1.5f;
    x[3 * step] = (even_b + g1 * B) / 6, x[4 * step] = (even_b - g1 * B) / 6;
    x[5 * step] = g2;
}

INLINE void transform_input(const int m, vec *x, const int step) {
    vec d0 = x[0], d1 = x[step], d2 = x[2 * step], d3 = x[3 * step];
    if (m == 2) {
        x[0] = d0 - d2, x[step] = d1 + d2, x[2 * step] = d2 - d1, x[3 * step] = d3 - d1;
        return;
    }
    vec d4 = x[4 * step], d5 = x[5 * step];
    vec even_a = fmadd(d2, splat(-2), d4), odd_a = fmadd(d1, splat(-2), d3);
    vec even_b = fmadd(d2, splat(-0.5f), d4), odd_b = fmadd(d1, splat(-0.5f), d3);
    x[0] = fmadd(d2, splat(-2.5f), d0 + d4);
    x[step] = fmadd(odd_a, splat(A), even_a), x[2 * step] = fmadd(-odd_a, splat(A), even_a);
    x[3 * step] = fmadd(odd_b, splat(B), even_b), x[4 * step] = fmadd(-odd_b, splat(B), even_b);
    x[5 * step] = fmadd(d3, splat(-2.5f), d1 + d5);
}

INLINE void transform_output(const int m, vec *x, const int step) {
    vec sum_a = x[step] + x[2 * step], difference_a = x[step] - x[2 * step];
    if (m == 2) {
        x[0] += sum_a, x[step] = difference_a + x[3 * step];
        return;
    }
    vec sum_b = x[3 * step] + x[4 * step], difference_b = x[3 * step] - x[4 * step];
    x[0] += sum_a + sum_b;
    x[step] = fmadd(difference_a, splat(A), difference_b * B);
    x[2 * step] = fmadd(sum_a, splat(0.5f), sum_b + sum_b);
    x[3 * step] = fmadd(difference_a, splat(A / 2), fmadd(difference_b, splat(2 * B), x[5 * step]));
}

/* To the sums of `width` pixels that are `step` apart, of which `count` exist. */
INLINE void add_bias_and_residual(const sampan_epilogue *epilogue, vec *sums, const int width, int64_t count,
                                  int64_t channel, int64_t offset, int64_t step, int64_t lanes) {
    if (epilogue->bias) {
        const vec bias = load_some(epilogue->bias + channel, lanes);
        UNROLLED_FOR (int i = 0; i < width; i++) sums[i] += bias;
    }
    if (epilogue->residual) {
        UNROLLED_FOR (int i = 0; i < width; i++)
            if (i < count) sums[i] = plus_residual(sums[i], load_some(epilogue->residual + offset + i * step, lanes));
    }
}

/* An odd number of cache lines, so that the points of a tile fall into different sets of the cache. */
INLINE int64_t spread(int64_t floats) { return (ceil_div(floats, PANEL) | 1) * PANEL; }

/* Blocks are as many tiles as stay in the cache, or more where that would fetch large weights too often. */
INLINE gemm_split split_tiles(const sampan_context *context, const sampan_winograd_args *args, int64_t points,
                              int64_t copies, int64_t tiles) {
    const int64_t threads = ceil_div(context->threads, copies);
    const int64_t tile_bytes = points * (args->in_channels + args->out_channels) * (int64_t)sizeof(float);
    const int64_t weight_bytes = points * args->in_channels * args->out_channels * (int64_t)sizeof(float);
    const int64_t least = weight_bytes > 4 * context->l2_bytes ? MOST_BLOCK_TILES : 4 * TILE_ROWS;
    const int64_t most = clamp64(context->l2_bytes / 2 / tile_bytes, least, MOST_BLOCK_TILES);
    int64_t row_blocks = ceil_div(tiles, most);
    if (row_blocks > 1) row_blocks = round_up(row_blocks, threads);

    gemm_split split = {.rows = tiles, .columns = args->out_channels, .block_rows = ceil_div(tiles, row_blocks)};
    if (row_blocks > 2 * threads) split.block_rows = round_up(split.block_rows, TILE_ROWS);
    row_blocks = ceil_div(tiles, split.block_rows);
    split.block_columns = round_up(ceil_div(split.columns, ceil_div(threads, row_blocks)), LEAST_COLUMN_UNIT);
    split.column_blocks = ceil_div(split.columns, split.block_columns);
    split.blocks = row_blocks * split.column_blocks;
    split.block_cycles =
        (double)(points * split.block_rows * args->in_channels) * (double)split.block_columns / (2 * LANES);
    return split;
}

/* An output's rounding depends on its place in a tile and on all that the tile reads, so the caller sets the tile. */
static inline void cut_winograd(banding *cut, const sampan_winograd_args *args, int64_t points) {
    const weight_format *format = format_at(args->format);
    cut_window(cut, &args->window, args->in_channels, args->out_channels);
    cut_alike(cut, &args->epilogue.residual, &args->window.out);
    cut->weight_bytes = points * args->out_channels * panel_bytes(format, items_of(format, args->in_channels)) / PANEL;
}
