/* Keeps each output of a Winograd convolution to its own window.
 *
 * The transforms mix a whole tile, and what lies outside a window cancels only up to rounding. So every output of a
 * tile has an error in proportion to the tile's size, where the direct sum has one in proportion to the window's.
 * Size is measured as energy: the sum of squares, with each channel weighted by its gain. A tile is doubtful if it has
 * far more energy than one of its windows, or no finite energy, and is then summed directly. That depends on the
 * tile's own inputs alone, so neither threads nor bands nor the rest of the batch change a bit. */
#pragma once

#include "products/gemm.h"
#include "window.h"

/* A 3 x 3 convolution in output tiles of 2 x 2 or 4 x 4. */
typedef struct {
    sampan_window window;
    const void *panels; /* from winograd_pack */
    const void *direct; /* those of the direct sum, for the tiles that the transforms would spoil */
    const float *gains; /* from winograd_survey */
    int64_t tile, in_channels, out_channels;
    /* The input is floats, and is converted after its transform. Both formats have the same left side. */
    int64_t format, direct_format;
    sampan_epilogue epilogue;
} sampan_winograd_args;

/* Even data have a ratio of 2 to 4. The rounding error grows with its square root. */
#define MOST_ENERGY_RATIO 128.0f
/* Below this, squares may have been flushed. */
#define LEAST_ENERGY 0x1p-80f

/* The outputs of one tile that exist. Those of a row are `step` apart. */
typedef struct {
    line at;
    int64_t x, step, rows, columns;
} tile_outputs;

/* The energy of some pixels, spread over the lanes. Squares overflow long before any transform does. */
INLINE vec energy_of(const sampan_winograd_args *args, const float *const *pixels, const int count, const float lift) {
    enum { CHAINS = 4 };
    vec energy = splat(0);
#define ADD_CHANNELS(lanes) \
    do { \
        vec squares[CHAINS] = {{0}}; \
        UNROLLED_FOR (int i = 0; i < count; i++) { \
            const vec x = load_some(pixels[i] + c, lanes) * lift; \
            squares[i % CHAINS] = i < CHAINS ? x * x : fmadd(x, x, squares[i % CHAINS]); \
        } \
        UNROLLED_FOR (int i = 1; i < CHAINS && i < count; i++) squares[0] += squares[i]; \
        energy = fmadd(squares[0], load_some(args->gains + c, lanes), energy); \
    } while (0)
    int64_t c = 0;
    for (; c + LANES <= args->in_channels; c += LANES) ADD_CHANNELS(LANES);
    if (c < args->in_channels) ADD_CHANNELS(args->in_channels - c);
    return energy;
}

/* The usual case: a single pixel has enough energy to vouch for all the windows that hold it. */
INLINE bool vouches(const sampan_winograd_args *args, const float *pixel, vec tile_energy) {
    return sum_lanes(energy_of(args, &pixel, 1, 1) * MOST_ENERGY_RATIO - tile_energy) > LEAST_ENERGY;
}

/* By the rows of a usual block, since its own depend on threads and bands. */
INLINE const gemm_tile *choose_product_tile(const sampan_context *context, const sampan_winograd_args *args) {
    const gemm_sizes sizes = {8 * TILE_ROWS, args->in_channels, args->out_channels};
    return choose_tile(context, format_at(args->format), sizes);
}

#define is_doubtful FOR_ISA(is_doubtful)
/* Weighs every window of a tile of up to 4 x 4 outputs, whose transforms read `height` x `width` pixels. */
bool is_doubtful(const sampan_winograd_args *args, const tile_outputs *tile, int64_t height, int64_t width, vec energy);

#define convolve_directly FOR_ISA(convolve_directly)
/* Computes and finishes `columns` output channels of these tiles, from `column` on. It takes the
 * thread's scratch. */
void convolve_directly(sampan_context *context, int thread, const sampan_winograd_args *args,
                       const prepared_epilogue *epilogue, const tile_outputs *tiles, int64_t count, int64_t column,
                       int64_t columns);
