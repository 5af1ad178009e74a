/* Winograd's convolution along one axis, four outputs at a time. Three taps take six points. Five take eight: 0, +-1,
 * +-2, +-1/2 and infinity. A longer kernel is cut into chunks of four taps, the last of up to five; chunk j reads the
 * tile j places on, so every tile is transformed once.
 *
 * Under dilation d, the outputs at each remainder of d are a convolution of their own. Their tiles alternate. */
#include "winograd.h"

/* The same as sampan_winograd_args along the width alone, for any kernel from 3 taps up and any dilation, in tiles
 * of 4, and for a format whose left side is floats. */
typedef sampan_winograd_args sampan_winograd_line_args;

typedef struct {
    const float *in;
    float *out;
    int64_t taps, in_channels, out_channels;
} sampan_winograd_line_pack_args;

enum { OUTPUTS = 4, MOST_POINTS = 8 };

INLINE int64_t chunks_of(int64_t taps) { return ceil_div(taps - 1, OUTPUTS); }

INLINE void transform_five_weights(vec *x) {
    const vec g[5] = {x[0], x[1], x[2], x[3], x[4]};
    const float points[3] = {1, 2, 0.5f}, norms[3] = {-4.5f, 90, 45.0f / 32};
    x[0] = -g[0], x[7] = g[4];
    UNROLLED_FOR (int i = 0; i < 3; i++) {
        const float p = points[i], square = p * p;
        const vec even = g[0] + (g[2] + g[4] * square) * square, odd = (g[1] + g[3] * square) * p;
        x[2 * i + 1] = (even + odd) / norms[i], x[2 * i + 2] = (even - odd) / norms[i];
    }
}

INLINE void transform_eight_inputs(vec *x) {
    const vec d[8] = {x[0], x[1], x[2], x[3], x[4], x[5], x[6], x[7]};
    const float points[3] = {1, 2, 0.5f}, lows[3] = {1, 0.25f, 4}, middles[3] = {-4.25f, -1.25f, -5};
    x[0] = fmadd(d[2] - d[4], splat(5.25f), d[6] - d[0]);
    x[7] = fmadd(d[3] - d[5], splat(5.25f), d[7] - d[1]);
    UNROLLED_FOR (int i = 0; i < 3; i++) {
        const vec even = fmadd(d[2], splat(lows[i]), fmadd(d[4], splat(middles[i]), d[6]));
        const vec odd = fmadd(d[1], splat(lows[i]), fmadd(d[3], splat(middles[i]), d[5]));
        x[2 * i + 1] = fmadd(odd, splat(points[i]), even), x[2 * i + 2] = fmadd(odd, splat(-points[i]), even);
    }
}

INLINE void transform_eight_outputs(vec *x) {
    const vec sums[3] = {x[1] + x[2], x[3] + x[4], x[5] + x[6]};
    const vec differences[3] = {x[1] - x[2], x[3] - x[4], x[5] - x[6]};
    x[0] += sums[0] + sums[1] + sums[2];
    x[1] = fmadd(differences[1], splat(2), fmadd(differences[2], splat(0.5f), differences[0]));
    x[2] = fmadd(sums[1], splat(4), fmadd(sums[2], splat(0.25f), sums[0]));
    x[3] = fmadd(differences[1], splat(8), fmadd(differences[2], splat(0.125f), differences[0] + x[7]));
}

RANGE(pack_range, sampan_winograd_line_pack_args) {
    const int64_t chunks = chunks_of(job->taps), size = job->in_channels * PANEL;
    const int64_t point_stride = chunks * size * ceil_div(job->out_channels, PANEL);
    for (int64_t index = begin; index < end; index++) {
        const int64_t panel = index / chunks, first = index % chunks * OUTPUTS;
        const int64_t taps = index % chunks == chunks - 1 ? job->taps - first : OUTPUTS;
        for (int64_t at = 0; at < size; at += LANES) {
            vec x[MOST_POINTS] = {{0}};
            for (int64_t tap = 0; tap < taps; tap++)
                x[tap] = load(job->in + (panel * job->taps + first + tap) * size + at);
            job->taps == 3 ? transform_weights(OUTPUTS, x, 1) : transform_five_weights(x);
            for (int point = 0; point < (job->taps == 3 ? 6 : 8); point++)
                store(job->out + point * point_stride + index * size + at, x[point]);
        }
    }
}

KERNEL(winograd_line_pack) {
    const int64_t count = ceil_div(args->out_channels, PANEL) * chunks_of(args->taps);
    parallel_for(context, count, 50 * (double)args->in_channels, pack_range, args);
}

typedef struct {
    const sampan_winograd_args *args;
    prepared_epilogue epilogue;
    gemm_split split; /* its rows are the tiles of one line */
    const gemm_tile *product_tile;
} line_job;

/* The position of a tile's first output. */
INLINE int64_t tile_start(const sampan_axis *width, int64_t tile) {
    return tile + tile / width->dilation * (OUTPUTS - 1) * width->dilation;
}

typedef struct {
    vec energy;
    const float *middle[2]; /* each window of the tile holds one of these pixels, and from four taps on the second */
} gathered_tile;

INLINE gathered_tile gather_tile(const int points, const sampan_winograd_args *args, const float *row, int64_t tile,
                                 const float *zeros, float *out, int64_t point_stride) {
    const sampan_axis *width = &args->window.width;
    const int64_t start = tile_start(width, tile) - width->pad, channels = args->in_channels;
    const float *pixels[MOST_POINTS];
    UNROLLED_FOR (int i = 0; i < points; i++) {
        const int64_t x = start + i * width->dilation;
        pixels[i] = (uint64_t)x < (uint64_t)width->in ? row + x * width->in_stride : zeros;
    }
    for (int64_t c = 0; c < channels; c += LANES) {
        vec x[MOST_POINTS];
        UNROLLED_FOR (int i = 0; i < points; i++) x[i] = load_some(pixels[i] + c, channels - c);
        points == 6 ? transform_input(OUTPUTS, x, 1) : transform_eight_inputs(x);
        UNROLLED_FOR (int i = 0; i < points; i++) store(out + i * point_stride + c, x[i]);
    }
    return (gathered_tile){energy_of(args, pixels, points, 1), {pixels[2], pixels[3]}};
}

INLINE bool may_transform(const int points, const sampan_winograd_args *args, const tile_outputs *tile,
                          const gathered_tile *own) {
    const int64_t chunks = chunks_of(args->window.width.kernel);
    vec energy = own->energy;
    for (int64_t chunk = 1; chunk < chunks; chunk++) energy += own[chunk * tile->step].energy;
    if (vouches(args, own->middle[1], energy) && (points == 8 || vouches(args, own->middle[0], energy))) return true;
    return !is_doubtful(args, tile, 1, (chunks - 1) * OUTPUTS + points, energy);
}

INLINE void scatter_tile(const int points, const line_job *job, const tile_outputs *tile, const float *in,
                         int64_t point_stride, int64_t channel, int64_t channels) {
    const sampan_axis *width = &job->args->window.width;
    const sampan_epilogue *epilogue = &job->args->epilogue;
    const int64_t count = tile->columns, step = width->dilation * width->out_stride;
    const int64_t corner = line_out_offset(&job->args->window, tile->at) + tile->x * width->out_stride + channel;
    float *out = job->args->window.out + corner;
    for (int64_t c = 0; c < channels; c += LANES) {
        const int64_t lanes = channels - c;
        vec x[MOST_POINTS];
        UNROLLED_FOR (int i = 0; i < points; i++) x[i] = load(in + i * point_stride + c);
        points == 6 ? transform_output(OUTPUTS, x, 1) : transform_eight_outputs(x);
        add_bias_and_residual(epilogue, x, OUTPUTS, count, channel + c, corner + c, step, lanes);
        finish_in_registers(&job->epilogue, x, OUTPUTS);
        UNROLLED_FOR (int i = 0; i < OUTPUTS; i++)
            if (i < count) store_some(out + i * step + c, x[i], lanes);
    }
    finish_stored(&job->epilogue, out, step, count, channels);
}

INLINE void convolve_tiles(const int points, sampan_context *context, int thread, const line_job *job, int64_t begin,
                           int64_t end) {
    const sampan_winograd_args *args = job->args;
    const sampan_window *window = &args->window;
    const weight_format *format = job->product_tile->format;
    const int64_t chunks = chunks_of(window->width.kernel), dilation = window->width.dilation;
    const int64_t depth = args->in_channels, in_stride = round_up(depth, LANES), most_rows = job->split.block_rows;
    const int64_t all_columns = round_up(args->out_channels, PANEL), overlap = (chunks - 1) * dilation;
    const int64_t in_points = spread((most_rows + overlap) * in_stride), most_out = spread(most_rows * all_columns);
    const int64_t floats = points * (in_points + most_out) + in_stride;
    const int64_t bytes = floats * (int64_t)sizeof(float) + (most_rows + overlap) * (int64_t)sizeof(gathered_tile) +
                          chunks * most_rows * (int64_t)sizeof(float *);
    while (begin < end) {
        float *inputs = thread_scratch(context, thread, bytes);
        if (!inputs) return;
        float *products = inputs + points * in_points;
        float *zeros = memset(products + points * most_out, 0, (size_t)in_stride * sizeof(float));
        gathered_tile *gathered = (void *)(zeros + in_stride);
        const void **pointers = (void *)(gathered + most_rows + overlap);
        const gemm_part part = take_part(&job->split, &begin, end);
        const line at = find_line(window, part.copy);
        const int64_t columns = round_up(part.columns, LANES), out_points = spread(part.rows * columns);
        for (int64_t i = 0; i < part.rows + overlap; i++)
            gathered[i] = gather_tile(points, args, line_input(window, at, 0, 0), part.row + i, zeros,
                                      inputs + i * in_stride, in_points);
        tile_outputs tiles[MOST_BLOCK_TILES]; /* the doubtful ones fill it from the back */
        int64_t sources[MOST_BLOCK_TILES], trusted = 0, doubtful = part.rows;
        for (int64_t i = 0; i < part.rows; i++) {
            const int64_t x = tile_start(&window->width, part.row + i);
            const tile_outputs tile = {at, x, dilation, 1, steps_inside(x, dilation, OUTPUTS, window->width.out).end};
            if (tile.columns == 0) continue;
            sources[trusted] = i;
            tiles[may_transform(points, args, &tile, gathered + i) ? trusted++ : --doubtful] = tile;
        }
        for (int point = 0; trusted && point < points; point++) {
            const void *panels = panels_from(format, args->panels, chunks * depth, point * all_columns + part.column);
            for (int64_t chunk = 0; chunk < chunks; chunk++)
                for (int64_t i = 0; i < trusted; i++)
                    pointers[chunk * trusted + i] =
                        inputs + point * in_points + (chunk * dilation + sources[i]) * in_stride;
            gemm(context, thread,
                 &(gemm_block){
                     .tile = job->product_tile,
                     .pointers = pointers,
                     .rows = trusted,
                     .taps = chunks,
                     .depth = depth,
                     .columns = columns,
                     .panels = panels,
                     .following = panels_from(format, panels, chunks * depth, all_columns),
                     .out = products + point * out_points,
                     .out_stride = columns,
                 });
        }
        for (int64_t i = 0; i < trusted; i++)
            scatter_tile(points, job, tiles + i, products + i * columns, out_points, part.column, part.columns);
        if (doubtful < part.rows)
            convolve_directly(context, thread, args, &job->epilogue, tiles + doubtful, part.rows - doubtful,
                              part.column, part.columns);
    }
}

PRODUCT_RANGE(convolve_three_taps, line_job) { convolve_tiles(6, context, thread, job, begin, end); }
PRODUCT_RANGE(convolve_chunks, line_job) { convolve_tiles(8, context, thread, job, begin, end); }

BANDS(winograd_line) {
    const sampan_axis *width = &args->window.width;
    cut_winograd(cut, args, 2 * width->kernel);
    if (cut->row_count != &width->out) return;
    cut->tile = OUTPUTS * width->dilation;
    cut->window.span = round_up(width->kernel - 1, OUTPUTS) * width->dilation + 1;
}

KERNEL(winograd_line, .bands = winograd_line_bands) {
    const sampan_axis *width = &args->window.width;
    const int64_t lines = line_count(&args->window);
    const int64_t tiles = ceil_div(width->out, OUTPUTS * width->dilation) * width->dilation;
    line_job job = {args, prepare_epilogue(&args->epilogue), split_tiles(context, args, MOST_POINTS, lines, tiles),
                    choose_product_tile(context, args)};
    parallel_for(context, lines * job.split.blocks, job.split.block_cycles,
                 width->kernel == 3 ? convolve_three_taps : convolve_chunks, &job);
}
