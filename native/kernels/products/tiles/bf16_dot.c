#include "bf16.h"
#include "bytes.h"
#include "tile.h"

#ifdef WITH_BF16
#define TILE_TARGET WITH_BF16
TILE_TARGET INLINE vec multiply_add(const float *item, vec weights, vec sum) {
    return dot_bf16((vec)repeat_word(item), weights, sum);
}

#include "float_sums.h"

TILE(bf16_dot, bf16, .rows = TILE_ROWS, .columns = TILE_COLUMNS, .multiply = multiply_strips);
#else
NO_TILE(bf16_dot);
#endif
