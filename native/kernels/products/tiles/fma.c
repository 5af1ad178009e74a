#include "tile.h"

#define TILE_TARGET
INLINE vec multiply_add(const float *item, vec weights, vec sum) { return fmadd(splat(*item), weights, sum); }

#include "float_sums.h"

TILE(fma, f32, .rows = TILE_ROWS, .columns = TILE_COLUMNS, .multiply = multiply_strips);
