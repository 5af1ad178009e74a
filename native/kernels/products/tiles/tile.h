/* A tile is the inner function of a product, for one weight format, one operand form and some instructions. */
#pragma once

#include "products/epilogue.h"
#include "products/formats/format.h"

/* Tiles of vectors fill the registers: 6 x 64 on AVX-512, 6 x 16 on AVX2 and NEON. */
#define TILE_VECTORS (REGISTERS / 8)
enum { TILE_ROWS = 6, TILE_COLUMNS = TILE_VECTORS * LANES };

/* Unrolls over the `rows` and `vectors` of a tile. */
#define FOR_TILE(r, v) \
    UNROLLED_FOR (int r = 0; r < rows; r++) \
        UNROLLED_FOR (int v = 0; v < vectors; v++)

/* What `finish` will write and read for a strip's raw sums. Addresses are 0 where there is nothing. */
typedef struct {
    uintptr_t out, addend;
    int64_t stride, row_bytes;
} result_lines;

/* A tile calls this for a few rows before it multiplies them, so that `finish` does not wait for memory. */
INLINE void prefetch_results(const result_lines *lines, int64_t first_row, int64_t rows) {
    for (int64_t row = first_row; row < first_row + rows; row++) {
        for (int64_t at = row * lines->stride; at < row * lines->stride + lines->row_bytes; at += CACHE_LINE) {
            __builtin_prefetch((const void *)(lines->out + (uintptr_t)at), 1, 2);
            if (lines->addend) __builtin_prefetch((const void *)(lines->addend + (uintptr_t)at), 0, 2);
        }
    }
}

/* What one call of a tile computes: `stacked` strips of `height` rows, each below the last, over some columns. */
typedef struct {
    const void *const *left; /* `depth` items at left[tap * pitch + row], from the item `skip` on */
    int64_t pitch, skip, taps, depth;
    int64_t height, stacked, column, end;
    const char *panels;   /* from column 0 on */
    int64_t panel_stride; /* in bytes */
    const float *start;   /* the sums' first values: the bias, the sums so far, or null */
    int64_t start_stride;
    const float *residual;             /* may be null */
    const prepared_epilogue *epilogue; /* may be null. The tile applies the part that works in registers. */
    float *out;
    int64_t out_stride;
    uintptr_t prefetch, prefetch_step; /* what to fetch meanwhile, and how many bytes for each item of each tile */
    result_lines results;
    bool has_remainder; /* as its block */
} strip;

/* Raw sums of a block's rows and columns, in a buffer that stays in the first-level cache. */
enum { SUM_ROWS = 48, SUM_COLUMNS = 64, SUM_BYTES = SUM_ROWS * SUM_COLUMNS * 4 };
typedef struct {
    void *sums; /* [SUM_ROWS, SUM_COLUMNS] */
    int64_t row, rows, column, columns;
} raw_sums;

typedef struct gemm_block gemm_block;

/* An operand form prepares a block's left side for a tile, while it is in the cache. */
typedef struct {
    int64_t (*room_bytes)(const gemm_block *block);
    void (*prepare)(gemm_block *block, void *room);                       /* points the block at the result */
    void (*add_remainder)(const gemm_block *block, const raw_sums *sums); /* if the block has one */
} operand_form;

typedef struct {
    int64_t rows, depth, columns;
} gemm_sizes;

typedef struct {
    const weight_format *format;
    const operand_form *form; /* null if it reads the left side as it lies */
    int64_t rows, columns;    /* a strip is at most so high, and best a multiple of so wide */
    /* The highest wins, and 0 says that it cannot run. Null stands for 1. */
    int (*priority)(const sampan_context *context, gemm_sizes sizes);
    /* Null, or what takes the place of split_gemm. */
    struct gemm_split (*split)(const sampan_context *context, const weight_format *format, int64_t copies,
                               gemm_sizes sizes);
    void (*multiply)(const strip *s);
    /* If set, `multiply` only fills a buffer of raw sums, over the whole depth, and this makes the output of them. */
    void (*finish)(const gemm_block *block, const raw_sums *sums);
    /* If set, it computes whole blocks in its own way, in place of `multiply` and the driver's blocking. */
    void (*multiply_block)(sampan_context *context, int thread, const gemm_block *block);
} gemm_tile;

/* Defines a tile, which generate.py finds. Further fields of gemm_tile follow. */
#define TILE(name, format, ...) \
    extern const weight_format FORMAT_NAMED(format); \
    const gemm_tile TILE_NAMED(name) = {&FORMAT_NAMED(format), __VA_ARGS__}
/* Stands in for it in the kernel sets that lack its instructions. */
#define NO_TILE(name) const gemm_tile TILE_NAMED(name) = {0}
#define TILE_NAMED(name) FOR_ISA(tile_##name)

#define choose_tile FOR_ISA(choose_tile)
/* Python asks only for formats that the CPU has a tile for. Bands cut a step's rows, so the sizes must be those of
 * the whole step: two tiles may round differently. */
const gemm_tile *choose_tile(const sampan_context *context, const weight_format *format, gemm_sizes sizes);
