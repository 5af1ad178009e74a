/* The tables of formats and tiles, and the one choice among them. */
#include "kernel_list.h"
#include "tile.h"

#define DECLARE_FORMAT(name) extern const weight_format FORMAT_NAMED(name);
#define DECLARE_TILE(name) extern const gemm_tile TILE_NAMED(name);
#define LIST_FORMAT(name) &FORMAT_NAMED(name),
#define LIST_TILE(name) &TILE_NAMED(name),
FOR_EACH_FORMAT(DECLARE_FORMAT)
FOR_EACH_TILE(DECLARE_TILE)

static const weight_format *const formats[] = {FOR_EACH_FORMAT(LIST_FORMAT)};
static const gemm_tile *const tiles[] = {FOR_EACH_TILE(LIST_TILE) NULL};

const weight_format *format_at(int64_t number) { return formats[number]; }

const gemm_tile *choose_tile(const sampan_context *context, const weight_format *format, gemm_sizes sizes) {
    const gemm_tile *best = NULL;
    int highest = 0;
    for (const gemm_tile *const *tile = tiles; *tile; tile++) {
        if ((*tile)->format != format) continue;
        const int priority = (*tile)->priority ? (*tile)->priority(context, sizes) : 1;
        if (priority > highest) best = *tile, highest = priority;
    }
    return best;
}
