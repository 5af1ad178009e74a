/* Winograd's 3 x 3 convolution. A tile of m x m outputs takes (m + 2)^2 multiplications for each pair of
 * channels, against 9 m^2. A block of tiles goes through the input transform, one product for each point of the
 * transformed tile, and the output transform, all within the cache. */
#include "winograd.h"

typedef struct {
    const void *in; /* the panels of a 3 x 3 convolution */
    void *out;
    int64_t tile, in_channels, out_channels, format;
} sampan_winograd_pack_args;

enum { MOST_SIDE = 6 };

INLINE void transform_kernel(const int m, vec *x) {
    UNROLLED_FOR (int column = 0; column < 3; column++) transform_weights(m, x + column, m + 2);
    UNROLLED_FOR (int row = 0; row < m + 2; row++) transform_weights(m, x + row * (m + 2), 1);
}

/* From [9, size] floats to one run of `size` for each point. */
INLINE void transform_panel(const int m, const float *in, int64_t size, float *out, int64_t point_stride) {
    const int side = m + 2;
    for (int64_t at = 0; at < size; at += LANES) {
        vec x[MOST_SIDE * MOST_SIDE];
        UNROLLED_FOR (int tap = 0; tap < 9; tap++) x[tap / 3 * side + tap % 3] = load(in + tap * size + at);
        transform_kernel(m, x);
        for (int point = 0; point < side * side; point++) store(out + point * point_stride + at, x[point]);
    }
}

RANGE(pack_range, sampan_winograd_pack_args) {
    const weight_format *format = format_at(job->format);
    const int64_t points = (job->tile + 2) * (job->tile + 2), size = job->in_channels * PANEL;
    const int64_t panels = ceil_div(job->out_channels, PANEL),
                  bytes = panel_bytes(format, items_of(format, job->in_channels));
    float *room = format->pack ? thread_scratch(context, thread, (points + 9) * size * FLOAT_BYTES) : NULL;
    if (format->pack && !room) return;
    for (int64_t panel = begin; panel < end; panel++) {
        const float *in = panel_floats(format, job->in, 9, job->in_channels, panel * PANEL, room);
        float *out = room ? room + 9 * size : (float *)job->out + panel * size;
        const int64_t stride = room ? size : panels * size;
        job->tile == 4 ? transform_panel(4, in, size, out, stride) : transform_panel(2, in, size, out, stride);
        for (int64_t point = 0; room && point < points; point++)
            format->pack(out + point * size, (char *)job->out + (point * panels + panel) * bytes, 1, job->in_channels);
    }
}

KERNEL(winograd_pack) {
    parallel_for(context, ceil_div(args->out_channels, PANEL), 200 * (double)args->in_channels, pack_range, args);
}

typedef struct {
    const sampan_winograd_args *args;
    prepared_epilogue epilogue;
    int64_t tiles_across, tiles_down;
    gemm_split split; /* its rows are tiles */
    const gemm_tile *product_tile;
} winograd_job;

INLINE tile_outputs find_tile(const winograd_job *job, int64_t tile) {
    const sampan_window *window = &job->args->window;
    const int64_t row = tile / job->tiles_across, m = job->args->tile;
    const int64_t y = row % job->tiles_down * m, x = tile % job->tiles_across * m;
    return (tile_outputs){
        {row / job->tiles_down, 0, y}, x, 1, min64(m, window->height.out - y), min64(m, window->width.out - x)};
}

/* A tile of 2 x 2 never mixes an input into an output whose window lacks it, so it only has to stay finite. */
INLINE bool may_transform(const int m, const sampan_winograd_args *args, const tile_outputs *tile,
                          const float *const *pixels) {
    const int side = m + 2;
    const vec energy = energy_of(args, pixels, side * side, 1);
    if (m == 2) return sum_lanes(energy) < INFINITY;
    /* Each window holds one of the four pixels in the middle. */
    bool vouched = true;
    for (int row = 2; row < 4; row++)
        for (int column = 2; column < 4; column++) vouched &= vouches(args, pixels[row * side + column], energy);
    return vouched || !is_doubtful(args, tile, side, side, energy);
}

INLINE void gather_vector(const int m, const float *const *pixels, int64_t channel, int64_t lanes, float *out,
                          int64_t point_stride) {
    const int side = m + 2;
    vec x[MOST_SIDE * MOST_SIDE];
    out += channel;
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

/* False, with nothing written, if the tile is doubtful. */
INLINE bool gather_tile(const int m, const winograd_job *job, const tile_outputs *tile, const float *zeros, float *out,
                        int64_t point_stride) {
    const sampan_window *window = &job->args->window;
    const int side = m + 2;
    const float *pixels[MOST_SIDE * MOST_SIDE], *image = window->in + tile->at.image * window->in_batch_stride;
    for (int row = 0; row < side; row++) {
        for (int column = 0; column < side; column++) {
            int64_t y = tile->at.y - window->height.pad + row, x = tile->x - window->width.pad + column;
            bool inside = (uint64_t)y < (uint64_t)window->height.in && (uint64_t)x < (uint64_t)window->width.in;
            pixels[row * side + column] =
                inside ? image + y * window->height.in_stride + x * window->width.in_stride : zeros;
        }
    }
    if (!may_transform(m, job->args, tile, pixels)) return false;
    const int64_t channels = job->args->in_channels, whole = channels / LANES * LANES;
    for (int64_t c = 0; c < whole; c += LANES) gather_vector(m, pixels, c, LANES, out, point_stride);
    if (whole < channels) gather_vector(m, pixels, whole, channels % LANES, out, point_stride);
    return true;
}

INLINE void scatter_vector(const int m, const winograd_job *job, const float *in, int64_t point_stride, int64_t channel,
                           int64_t lanes, int64_t offset, int64_t rows, int64_t columns) {
    const sampan_window *window = &job->args->window;
    const int side = m + 2;
    const int64_t pixel = window->width.out_stride;
    vec x[MOST_SIDE * MOST_SIDE];
    UNROLLED_FOR (int column = 0; column < side; column++) {
        UNROLLED_FOR (int row = 0; row < side; row++)
            x[row * side + column] = load(in + (row * side + column) * point_stride);
        transform_output(m, x + column, side);
    }
    UNROLLED_FOR (int row = 0; row < m; row++, offset += window->height.out_stride) {
        if (row >= rows) break;
        vec *sums = x + row * side;
        transform_output(m, sums, 1);
        add_bias_and_residual(&job->args->epilogue, sums, m, columns, channel, offset, pixel, lanes);
        finish_in_registers(&job->epilogue, sums, m);
        UNROLLED_FOR (int i = 0; i < m; i++)
            if (i < columns) store_some(window->out + offset + i * pixel, sums[i], lanes);
    }
}

INLINE void scatter_tile(const int m, const winograd_job *job, const tile_outputs *tile, const float *in,
                         int64_t point_stride, int64_t channel, int64_t channels) {
    const sampan_window *window = &job->args->window;
    const int64_t rows = tile->rows, columns = tile->columns;
    const int64_t offset = line_out_offset(window, tile->at) + tile->x * window->width.out_stride + channel;
    const int64_t whole = channels / LANES * LANES;
    for (int64_t c = 0; c < whole; c += LANES)
        scatter_vector(m, job, in + c, point_stride, channel + c, LANES, offset + c, rows, columns);
    if (whole < channels)
        scatter_vector(m, job, in + whole, point_stride, channel + whole, channels % LANES, offset + whole, rows,
                       columns);
    for (int64_t row = 0; row < rows; row++)
        finish_stored(&job->epilogue, window->out + offset + row * window->height.out_stride, window->width.out_stride,
                      columns, channels);
}

INLINE void convolve_tiles(const int m, sampan_context *context, int thread, const winograd_job *job, int64_t begin,
                           int64_t end) {
    const sampan_winograd_args *args = job->args;
    const int points = (m + 2) * (m + 2);
    const int64_t channels = args->in_channels, all_columns = round_up(args->out_channels, PANEL);
    const weight_format *format = job->product_tile->format;
    const int64_t depth = items_of(format, channels), pitch = round_up(channels, LANES),
                  in_stride = items_of(format, pitch);
    const int64_t in_points = spread(job->split.block_rows * in_stride),
                  most_out = spread(job->split.block_rows * all_columns);
    const int64_t unconverted_points = format->convert_row ? spread(pitch) : 0;
    while (begin < end) {
        float *inputs =
            thread_scratch(context, thread,
                           (points * (in_points + most_out + unconverted_points) + channels) * (int64_t)sizeof(float));
        if (!inputs) return;
        float *products = inputs + points * in_points;
        float *unconverted = products + points * most_out;
        const float *zeros = memset(unconverted + points * unconverted_points, 0, (size_t)channels * sizeof(float));
        const gemm_part part = take_part(&job->split, &begin, end);
        const int64_t columns = round_up(part.columns, LANES), out_points = spread(part.rows * columns);
        tile_outputs tiles[MOST_BLOCK_TILES]; /* the doubtful ones fill it from the back */
        int64_t trusted = 0;
        for (int64_t i = 0, doubtful = part.rows; i < part.rows; i++) {
            const tile_outputs tile = find_tile(job, part.row + i);
            float *row = inputs + trusted * in_stride;
            const bool gathered = gather_tile(m, job, &tile, zeros, format->convert_row ? unconverted : row,
                                              format->convert_row ? unconverted_points : in_points);
            for (int point = 0; gathered && format->convert_row && point < points; point++)
                format->convert_row(unconverted + point * unconverted_points, row + point * in_points, channels);
            tiles[gathered ? trusted++ : --doubtful] = tile;
        }
        for (int point = 0; trusted && point < points; point++) {
            const void *panels = panels_from(format, args->panels, depth, point * all_columns + part.column);
            gemm(context, thread,
                 &(gemm_block){
                     .tile = job->product_tile,
                     .in = inputs + point * in_points,
                     .in_stride = in_stride,
                     .rows = trusted,
                     .taps = 1,
                     .depth = depth,
                     .columns = columns,
                     .panels = panels,
                     .following = panels_from(format, panels, depth, all_columns),
                     .out = products + point * out_points,
                     .out_stride = columns,
                 });
        }
        for (int64_t i = 0; i < trusted; i++)
            scatter_tile(m, job, tiles + i, products + i * columns, out_points, part.column, part.columns);
        if (trusted < part.rows)
            convolve_directly(context, thread, args, &job->epilogue, tiles + trusted, part.rows - trusted, part.column,
                              part.columns);
    }
}

PRODUCT_RANGE(convolve_2x2, winograd_job) { convolve_tiles(2, context, thread, job, begin, end); }
PRODUCT_RANGE(convolve_4x4, winograd_job) { convolve_tiles(4, context, thread, job, begin, end); }

BANDS(winograd) {
    cut_winograd(cut, args, (args->tile + 2) * (args->tile + 2));
    cut->tile = args->tile;
}

KERNEL(winograd, .bands = winograd_bands) {
    const sampan_window *window = &args->window;
    winograd_job job = {.args = args,
                        .epilogue = prepare_epilogue(&args->epilogue),
                        .tiles_across = ceil_div(window->width.out, args->tile),
                        .tiles_down = ceil_div(window->height.out, args->tile)};
    job.split = split_tiles(context, args, (args->tile + 2) * (args->tile + 2), 1,
                            window->batch * job.tiles_down * job.tiles_across);
    job.product_tile = choose_product_tile(context, args);
    parallel_for(context, job.split.blocks, job.split.block_cycles, args->tile == 4 ? convolve_4x4 : convolve_2x2,
                 &job);
}
