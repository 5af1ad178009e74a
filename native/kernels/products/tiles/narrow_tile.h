/* What the tiles for narrow weights share. Each takes a few rows and whole panels through all of the depth, and decodes
 * the weights in its registers. */
#pragma once

#include "products/formats/narrow.h"
#include "products/gemm.h"

enum { PANEL_VECTORS = PANEL / LANES, MOST_NARROW_ROWS = 6, MOST_NARROW_VECTORS = 2 * PANEL_VECTORS };

/* One row needs a second panel to keep enough sums in flight. */
#define NARROW_PANELS(rows) ((rows) == 1 || LANES == PANEL ? 2 : 1)

typedef struct {
    const gemm_block *block;
    sampan_narrow layout;
    int64_t panel_bytes, row, column;
} narrow_place;

typedef void (*narrow_function)(const narrow_place *place);

/* A function for each number of rows, up to `rows`. */
typedef struct {
    int64_t rows;
    narrow_function shaped[MOST_NARROW_ROWS];
} narrow_tiles;

#define FOR_2_ROWS(X, ...) X(1, __VA_ARGS__) X(2, __VA_ARGS__)
#define FOR_3_ROWS(X, ...) FOR_2_ROWS(X, __VA_ARGS__) X(3, __VA_ARGS__)
#define FOR_4_ROWS(X, ...) FOR_3_ROWS(X, __VA_ARGS__) X(4, __VA_ARGS__)
#define FOR_5_ROWS(X, ...) FOR_4_ROWS(X, __VA_ARGS__) X(5, __VA_ARGS__)
#define FOR_6_ROWS(X, ...) FOR_5_ROWS(X, __VA_ARGS__) X(6, __VA_ARGS__)
#define DEFINE_NARROW_SHAPE(rows, name, target, body, ...) \
    target static void name##_##rows(const narrow_place *place) { \
        body(rows, NARROW_PANELS(rows) * PANEL_VECTORS, *place, __VA_ARGS__); \
    }
#define LIST_NARROW_SHAPE(rows, name) name##_##rows,
#define NARROW_TILES_OF(name, most_rows, ...) \
    FOR_##most_rows##_ROWS(DEFINE_NARROW_SHAPE, name, __VA_ARGS__) static const narrow_tiles name = { \
        most_rows, {FOR_##most_rows##_ROWS(LIST_NARROW_SHAPE, name)}}
/* Defines the `narrow_tiles` called `name`, from a target and body(rows, vectors, place, further arguments). */
#define NARROW_TILES(name, most_rows, ...) NARROW_TILES_OF(name, most_rows, __VA_ARGS__)

/* Walks a tile's panels side by side, and fetches each one ahead: near its end, that of the next tile. */
typedef struct {
    const char *at, *turn;
    int64_t second; /* the way to the second panel. The first stands in if there is none. */
    uintptr_t lead, far_lead;
} panel_walk;

INLINE panel_walk start_walk(const int vectors, const narrow_place *place) {
    enum { LEAD = 2048 };
    const int64_t bytes = place->panel_bytes, lead = min64(LEAD, bytes);
    const char *first = (const char *)place->block->panels + place->column / PANEL * bytes;
    return (panel_walk){first, first + bytes - lead, place->column + PANEL < place->block->columns ? bytes : 0,
                        (uintptr_t)lead, (uintptr_t)(lead + (vectors / PANEL_VECTORS - 1) * bytes)};
}

INLINE const char *panel_of(const panel_walk *walk, const int v) { return walk->at + v / PANEL_VECTORS * walk->second; }
INLINE int lane_of(const int v) { return v % PANEL_VECTORS * LANES; }

INLINE void walk_on(const int vectors, panel_walk *walk, int64_t bytes) {
    UNROLLED_FOR (int v = 0; v < vectors; v += PANEL_VECTORS)
        __builtin_prefetch((const void *)((uintptr_t)panel_of(walk, v) + walk->lead));
    walk->at += bytes;
}

INLINE void begin_block(panel_walk *walk) { walk->lead = walk->at < walk->turn ? walk->lead : walk->far_lead; }

INLINE void start_sums(const int rows, const int vectors, const narrow_place *place, vec *sums) {
    const float *bias = place->block->bias;
    UNROLLED_FOR (int v = 0; v < vectors; v++) {
        const int64_t column = place->column + v * LANES, lanes = place->block->columns - column;
        const vec start = bias && lanes > 0 ? load_some(bias + column, lanes) : splat(0);
        UNROLLED_FOR (int r = 0; r < rows; r++) sums[r * vectors + v] = start;
    }
}

INLINE void store_sums(const int rows, const int vectors, const narrow_place *place, vec *sums) {
    const gemm_block *block = place->block;
    const int64_t stride = block->out_stride, corner = place->row * stride + place->column;
    const int64_t columns = block->columns - place->column;
    const float *residual = advance(block->residual, corner);
    float *out = (float *)block->out + corner;
    UNROLLED_FOR (int v = 0; v < vectors; v++) {
        const int64_t lanes = columns - v * LANES;
        if (lanes <= 0) break;
        vec column[MOST_NARROW_ROWS];
        UNROLLED_FOR (int r = 0; r < rows; r++) column[r] = sums[r * vectors + v];
        if (residual) {
            UNROLLED_FOR (int r = 0; r < rows; r++)
                column[r] = plus_residual(column[r], load_some(residual + r * stride + v * LANES, lanes));
        }
        if (block->epilogue) finish_in_registers(block->epilogue, column, rows);
        UNROLLED_FOR (int r = 0; r < rows; r++) store_some(out + r * stride + v * LANES, column[r], lanes);
    }
}

#define cover_narrow FOR_ISA(cover_narrow)
/* Computes a block of plain rows with these tiles. `depth` is that of the weights. */
void cover_narrow(sampan_context *context, const gemm_block *block, const sampan_narrow *layout, int64_t depth,
                  const narrow_tiles *tiles);

#define multiply_narrow FOR_ISA(multiply_narrow)
/* Computes a block from floats, with the same bits as if the weights were stored as floats. */
void multiply_narrow(sampan_context *context, int thread, const gemm_block *block, const sampan_narrow *layout);

#define multiply_rounded FOR_ISA(multiply_rounded)
/* Computes a block from rounded rows, whose depth and stride count 32-bit words. */
void multiply_rounded(sampan_context *context, const gemm_block *block, const sampan_narrow *layout);
