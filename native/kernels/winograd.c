/* Winograd's 3 x 3 convolution. A tile of m x m outputs takes (m + 2)^2 multiplications for each pair of
 * channels, against 9 m^2. A block of tiles goes through the input transform, one product for each point of the
 * transformed tile, and the output transform, all within the cache.
 *
 * For m = 4 the polynomials are evaluated at 0, +-A, +-B and infinity. With A B = 1 they round several times
 * better than at the usual 1 and 2. For m = 2 the points are 0, +-1 and infinity. */
#include "gemm.h"
#include "window.h"

#define A 0.70710678118654752f
#define B 1.41421356237309505f
enum { MOST_SIDE = 6 };

/* Each transform works in place on vectors that are `step` apart. */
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

INLINE void pack_panel(const int m, const sampan_winograd_pack_args *args, int64_t panel) {
    const int side = m + 2;
    const int64_t size = args->in_channels * PANEL, point_stride = size * ceil_div(args->out_channels, PANEL);
    for (int64_t at = 0; at < size; at += LANES) {
        vec x[MOST_SIDE * MOST_SIDE];
        UNROLLED_FOR (int tap = 0; tap < 9; tap++)
            x[tap / 3 * side + tap % 3] = load(args->in + (panel * 9 + tap) * size + at);
        UNROLLED_FOR (int column = 0; column < 3; column++) transform_weights(m, x + column, side);
        UNROLLED_FOR (int row = 0; row < side; row++) transform_weights(m, x + row * side, 1);
        for (int point = 0; point < side * side; point++)
            store(args->out + point * point_stride + panel * size + at, x[point]);
    }
}

RANGE(pack_range, sampan_winograd_pack_args) {
    for (int64_t panel = begin; panel < end; panel++)
        job->tile == 2 ? pack_panel(2, job, panel) : pack_panel(4, job, panel);
}

KERNEL(winograd_pack) {
    parallel_for(context, ceil_div(args->out_channels, PANEL), 200 * (double)args->in_channels, pack_range, args);
}

typedef struct {
    const sampan_winograd_args *args;
    finisher finish;
    int64_t tiles_across, tiles_down;
    gemm_split split; /* its rows are tiles */
} winograd_job;

typedef struct {
    int64_t image, y, x;
} corner;

INLINE corner find_tile(const winograd_job *job, int64_t tile) {
    int64_t row = tile / job->tiles_across, m = job->args->tile;
    return (corner){row / job->tiles_down, row % job->tiles_down * m, tile % job->tiles_across * m};
}

INLINE void gather_vector(const int m, const float *const *pixels, int64_t channel, int64_t lanes, float *out,
                          int64_t point_stride) {
    const int side = m + 2;
    vec x[MOST_SIDE * MOST_SIDE];
    UNROLLED_FOR (int column = 0; column < side; column++) {
        UNROLLED_FOR (int row = 0; row < side; row++)
            x[row * side + column] = load_some(pixels[row * side + column] + channel, lanes);
        transform_input(m, x + column, side);
    }
    UNROLLED_FOR (int row = 0; row < side; row++) {
        transform_input(m, x + row * side, 1);
        UNROLLED_FOR (int column = 0; column < side; column++, out += point_stride) store(out, x[row * side + column]);
    }
}

INLINE void gather_tile(const int m, const winograd_job *job, corner at, const float *zeros, float *out,
                        int64_t point_stride) {
    const sampan_window *window = &job->args->window;
    const int side = m + 2;
    const float *pixels[MOST_SIDE * MOST_SIDE], *image = window->in + at.image * window->in_batch_stride;
    for (int row = 0; row < side; row++) {
        for (int column = 0; column < side; column++) {
            int64_t y = at.y - window->height.pad + row, x = at.x - window->width.pad + column;
            bool inside = (uint64_t)y < (uint64_t)window->height.in && (uint64_t)x < (uint64_t)window->width.in;
            pixels[row * side + column] =
                inside ? image + y * window->height.in_stride + x * window->width.in_stride : zeros;
        }
    }
    const int64_t channels = job->args->in_channels, whole = channels / LANES * LANES;
    for (int64_t c = 0; c < whole; c += LANES) gather_vector(m, pixels, c, LANES, out + c, point_stride);
    if (whole < channels) gather_vector(m, pixels, whole, channels % LANES, out + whole, point_stride);
}

INLINE void scatter_vector(const int m, const winograd_job *job, const float *in, int64_t point_stride, int64_t channel,
                           int64_t lanes, int64_t offset, int64_t rows, int64_t columns) {
    const sampan_window *window = &job->args->window;
    const sampan_epilogue *epilogue = &job->args->epilogue;
    const int side = m + 2;
    const int64_t pixel = window->width.out_stride;
    vec x[MOST_SIDE * MOST_SIDE], bias = epilogue->bias ? load_some(epilogue->bias + channel, lanes) : splat(0);
    UNROLLED_FOR (int column = 0; column < side; column++) {
        UNROLLED_FOR (int row = 0; row < side; row++)
            x[row * side + column] = load(in + (row * side + column) * point_stride);
        transform_output(m, x + column, side);
    }
    UNROLLED_FOR (int row = 0; row < m; row++, offset += window->height.out_stride) {
        if (row >= rows) break;
        vec *sums = x + row * side;
        transform_output(m, sums, 1);
        UNROLLED_FOR (int i = 0; i < m; i++) sums[i] += bias;
        if (epilogue->residual) {
            UNROLLED_FOR (int i = 0; i < m; i++)
                if (i < columns) sums[i] += load_some(epilogue->residual + offset + i * pixel, lanes);
        }
        finish_in_registers(&job->finish, sums, m);
        UNROLLED_FOR (int i = 0; i < m; i++)
            if (i < columns) store_some(window->out + offset + i * pixel, sums[i], lanes);
    }
}

INLINE void scatter_tile(const int m, const winograd_job *job, corner at, const float *in, int64_t point_stride,
                         int64_t channel, int64_t channels) {
    const sampan_window *window = &job->args->window;
    const int64_t rows = min64(m, window->height.out - at.y), columns = min64(m, window->width.out - at.x);
    const int64_t offset =
        line_out_offset(window, (line){at.image, 0, at.y}) + at.x * window->width.out_stride + channel;
    const int64_t whole = channels / LANES * LANES;
    for (int64_t c = 0; c < whole; c += LANES)
        scatter_vector(m, job, in + c, point_stride, channel + c, LANES, offset + c, rows, columns);
    if (whole < channels)
        scatter_vector(m, job, in + whole, point_stride, channel + whole, channels % LANES, offset + whole, rows,
                       columns);
    for (int64_t row = 0; row < rows; row++)
        finish_stored(&job->finish, window->out + offset + row * window->height.out_stride, window->width.out_stride,
                      columns, channels);
}

/* An odd number of cache lines, so that the points of a tile fall into different sets of the cache. */
INLINE int64_t spread(int64_t floats) { return (ceil_div(floats, PANEL) | 1) * PANEL; }

INLINE void convolve_tiles(const int m, sampan_context *context, int thread, const winograd_job *job, int64_t begin,
                           int64_t end) {
    const sampan_winograd_args *args = job->args;
    const int points = (m + 2) * (m + 2);
    const int64_t depth = args->in_channels, in_stride = round_up(depth, LANES),
                  all_columns = round_up(args->out_channels, PANEL);
    const int64_t in_points = spread(job->split.block_rows * in_stride),
                  most_out = spread(job->split.block_rows * all_columns);
    float *inputs = thread_scratch(context, thread, (points * (in_points + most_out) + depth) * (int64_t)sizeof(float));
    if (!inputs) return;
    float *products = inputs + points * in_points;
    const float *zeros = memset(products + points * most_out, 0, (size_t)depth * sizeof(float));
    while (begin < end) {
        const gemm_part part = take_part(&job->split, &begin, end);
        const int64_t columns = round_up(part.columns, LANES), out_points = spread(part.rows * columns);
        for (int64_t i = 0; i < part.rows; i++)
            gather_tile(m, job, find_tile(job, part.row + i), zeros, inputs + i * in_stride, in_points);
        for (int point = 0; point < points; point++) {
            const float *panels = args->panels + (point * all_columns + part.column) * depth;
            gemm(context, &(gemm_block){
                              .in = inputs + point * in_points,
                              .in_stride = in_stride,
                              .rows = part.rows,
                              .taps = 1,
                              .depth = depth,
                              .columns = columns,
                              .panels = panels,
                              .following = panels + all_columns * depth,
                              .out = products + point * out_points,
                              .out_stride = columns,
                          });
        }
        for (int64_t i = 0; i < part.rows; i++)
            scatter_tile(m, job, find_tile(job, part.row + i), products + i * columns, out_points, part.column,
                         part.columns);
    }
}

RANGE(convolve_2x2, winograd_job) { convolve_tiles(2, context, thread, job, begin, end); }
RANGE(convolve_4x4, winograd_job) { convolve_tiles(4, context, thread, job, begin, end); }

/* Blocks are as many tiles as stay in the cache, or more where that would fetch large weights too often. */
static gemm_split split_tiles(const sampan_context *context, const sampan_winograd_args *args, int64_t tiles) {
    const int64_t threads = context->threads, points = (args->tile + 2) * (args->tile + 2);
    const int64_t tile_bytes = points * (args->in_channels + args->out_channels) * (int64_t)sizeof(float);
    const int64_t weight_bytes = points * args->in_channels * args->out_channels * (int64_t)sizeof(float);
    const int64_t least = weight_bytes > 4 * context->l2_bytes ? 10 * TILE_ROWS : 4 * TILE_ROWS;
    const int64_t most = clamp64(context->l2_bytes / 2 / tile_bytes, least, 10 * TILE_ROWS);
    int64_t row_blocks = ceil_div(tiles, most);
    if (row_blocks > 1) row_blocks = round_up(row_blocks, threads);

    gemm_split split = {.rows = tiles, .columns = args->out_channels, .block_rows = ceil_div(tiles, row_blocks)};
    row_blocks = ceil_div(tiles, split.block_rows);
    split.block_columns = round_up(ceil_div(split.columns, ceil_div(threads, row_blocks)), COLUMN_UNIT);
    split.column_blocks = ceil_div(split.columns, split.block_columns);
    split.blocks = row_blocks * split.column_blocks;
    split.block_cycles =
        (double)(points * split.block_rows * args->in_channels) * (double)split.block_columns / (2 * LANES);
    return split;
}

KERNEL(winograd) {
    const sampan_window *window = &args->window;
    winograd_job job = {.args = args,
                        .finish = make_finisher(&args->epilogue),
                        .tiles_across = ceil_div(window->width.out, args->tile),
                        .tiles_down = ceil_div(window->height.out, args->tile)};
    job.split = split_tiles(context, args, window->batch * job.tiles_down * job.tiles_across);
    parallel_for(context, job.split.blocks, job.split.block_cycles, args->tile == 2 ? convolve_2x2 : convolve_4x4,
                 &job);
}
