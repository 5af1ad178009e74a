#include "winograd.h"

enum { MOST_OUTPUTS = 4, BLOCK_PIXELS = 16 * TILE_ROWS };

/* The input under tap (y, x) of a tile's first output; null in the padding. */
INLINE const float *tile_input(const sampan_window *window, const tile_outputs *tile, int64_t y, int64_t x) {
    const int64_t row = window_start(&window->height, tile->at.y) + y;
    const int64_t column = window_start(&window->width, tile->x) + x * tile->step;
    if ((uint64_t)row >= (uint64_t)window->height.in || (uint64_t)column >= (uint64_t)window->width.in) return NULL;
    return line_input(window, tile->at, 0, y) + column * window->width.in_stride;
}

bool is_doubtful(const sampan_winograd_args *args, const tile_outputs *tile, int64_t height, int64_t width,
                 vec energy) {
    const sampan_window *window = &args->window;
    if (!(sum_lanes(energy) < INFINITY)) return true;
    const float lift = sum_lanes(energy) < LEAST_ENERGY ? 0x1p72f : 1;
    float total = 0, windows[MOST_OUTPUTS][MOST_OUTPUTS] = {{0}};
    for (int64_t y = 0; y < height; y++) {
        float of_row[MOST_OUTPUTS] = {0};
        for (int64_t x = 0; x < width; x++) {
            const float *pixel = tile_input(window, tile, y, x);
            const float own = pixel ? sum_lanes(energy_of(args, &pixel, 1, lift)) : 0;
            total += own;
            for (int i = 0; i < MOST_OUTPUTS; i++)
                of_row[i] += (uint64_t)(x - i) < (uint64_t)window->width.kernel ? own : 0;
        }
        for (int64_t row = max64(0, y - window->height.kernel + 1); row <= y && row < tile->rows; row++)
            for (int i = 0; i < MOST_OUTPUTS; i++) windows[row][i] += of_row[i];
    }
    for (int64_t row = 0; row < tile->rows; row++)
        for (int64_t i = 0; i < tile->columns; i++)
            if (!(total <= windows[row][i] * MOST_ENERGY_RATIO)) return true;
    return false;
}

/* Fills pointers[tap * pitch + output] for a tile's outputs. Converted pixels go to `room`; it returns their end. */
static float *point_at_tile(const sampan_winograd_args *args, const tile_outputs *tile, const float *zeros, float *room,
                            const void **pointers, int64_t pitch) {
    const weight_format *format = format_at(args->format);
    const int64_t down = args->window.height.kernel, across = args->window.width.kernel;
    for (int64_t y = 0; y < tile->rows + down - 1; y++) {
        for (int64_t x = 0; x < tile->columns + across - 1; x++) {
            const float *pixel = tile_input(&args->window, tile, y, x);
            if (pixel && format->convert_row) {
                format->convert_row(pixel, room, args->in_channels);
                pixel = room, room += items_of(format, args->in_channels);
            }
            for (int64_t row = max64(0, y - down + 1); row <= y && row < tile->rows; row++)
                for (int64_t i = max64(0, x - across + 1); i <= x && i < tile->columns; i++)
                    pointers[((y - row) * across + x - i) * pitch + row * tile->columns + i] = pixel ? pixel : zeros;
        }
    }
    return room;
}

/* Returns the sums of the next tile. */
static const float *finish_tile(const sampan_winograd_args *args, const prepared_epilogue *epilogue,
                                const tile_outputs *tile, const float *sums, int64_t column, int64_t columns) {
    const sampan_window *window = &args->window;
    const int64_t step = tile->step * window->width.out_stride;
    int64_t corner = line_out_offset(window, tile->at) + tile->x * window->width.out_stride + column;
    for (int64_t row = 0; row < tile->rows; row++, corner += window->height.out_stride) {
        for (int64_t i = 0, at = corner; i < tile->columns; i++, at += step, sums += columns) {
            for (int64_t c = 0; c < columns; c += LANES) {
                vec x = load_some(sums + c, columns - c);
                add_bias_and_residual(&args->epilogue, &x, 1, 1, column + c, at + c, 0, columns - c);
                finish_in_registers(epilogue, &x, 1);
                store_some(window->out + at + c, x, columns - c);
            }
        }
        finish_stored(epilogue, window->out + corner, step, tile->columns, columns);
    }
    return sums;
}

void convolve_directly(sampan_context *context, int thread, const sampan_winograd_args *args,
                       const prepared_epilogue *epilogue, const tile_outputs *tiles, int64_t count, int64_t column,
                       int64_t columns) {
    const int64_t taps = args->window.height.kernel * args->window.width.kernel;
    const weight_format *format = format_at(args->direct_format);
    const gemm_tile *product_tile =
        choose_tile(context, format, (gemm_sizes){BLOCK_PIXELS, args->in_channels, args->out_channels});
    const int64_t depth = items_of(format, args->in_channels);
    const int64_t floats = BLOCK_PIXELS * columns + depth * (1 + (format->convert_row ? BLOCK_PIXELS * taps : 0));
    const void **pointers = thread_scratch(
        context, thread, BLOCK_PIXELS * taps * (int64_t)sizeof(float *) + floats * (int64_t)sizeof(float));
    if (!pointers) return;
    float *sums = (float *)(pointers + BLOCK_PIXELS * taps);
    float *zeros = memset(sums + BLOCK_PIXELS * columns, 0, (size_t)depth * sizeof(float));
    for (int64_t first = 0, end = 0; first < count; first = end) {
        int64_t pixels = 0;
        for (; end < count && pixels + tiles[end].rows * tiles[end].columns <= BLOCK_PIXELS; end++)
            pixels += tiles[end].rows * tiles[end].columns;
        float *room = zeros + depth;
        for (int64_t i = first, done = 0; i < end; done += tiles[i].rows * tiles[i].columns, i++)
            room = point_at_tile(args, tiles + i, zeros, room, pointers + done, pixels);
        gemm(context, thread,
             &(gemm_block){
                 .tile = product_tile,
                 .pointers = pointers,
                 .rows = pixels,
                 .taps = taps,
                 .depth = depth,
                 .columns = columns,
                 .panels = panels_from(format, args->direct, taps * depth, column),
                 .out = sums,
                 .out_stride = columns,
             });
        const float *next = sums;
        for (int64_t i = first; i < end; i++) next = finish_tile(args, epilogue, tiles + i, next, column, columns);
    }
}
