/* Floats times narrow weights. Few rows wait for memory, so their tiles decode the weights as they go. For many rows,
 * a group of panels is widened once, into the cache. Both take the sums in the order of depth, as fma.c does. */
#include "narrow_tile.h"

extern const gemm_tile TILE_NAMED(fma);

#if LANES == 4 && REGISTERS == 16
#define HALVES_ROWS 2
#define CODES_ROWS 2
#elif LANES == 4
#define HALVES_ROWS 6
#define CODES_ROWS 3
#else
#define HALVES_ROWS 6
#define CODES_ROWS 4
#endif
#if LANES == 8
#define BFLOAT16_ROWS 5 /* its mask takes a register */
#else
#define BFLOAT16_ROWS HALVES_ROWS
#endif

INLINE void add_depth(const int rows, const int vectors, const int coding, const narrow_place *place,
                      const panel_walk *walk, int depth, const float *left, int64_t stride, const vec *scales,
                      const vec *zeros, vec *sums) {
    vec weights[MOST_NARROW_VECTORS];
    UNROLLED_FOR (int v = 0; v < vectors; v++)
        weights[v] = decode(coding, place->layout.codebook, panel_of(walk, v), lane_of(v), depth, scales[v], zeros[v]);
    FOR_TILE (r, v) sums[r * vectors + v] = fmadd(splat(left[r * stride + depth]), weights[v], sums[r * vectors + v]);
}

INLINE void multiply_decoding(const int rows, const int vectors, const narrow_place place, const int coding) {
    const int step = line_depth(coding);
    const int64_t depth = place.block->depth, stride = place.block->in_stride;
    const float *left = (const float *)place.block->in + place.row * stride;
    vec sums[MOST_NARROW_ROWS * MOST_NARROW_VECTORS];
    vec scales[MOST_NARROW_VECTORS] = {0}, zeros[MOST_NARROW_VECTORS] = {0};
    panel_walk walk = start_walk(vectors, &place);
    start_sums(rows, vectors, &place, sums);
    int64_t k = 0;
    for (int64_t first = 0; first < depth; first += place.layout.block) {
        begin_block(&walk);
        if (has_scales(coding)) {
            UNROLLED_FOR (int v = 0; v < vectors; v++) {
                scales[v] = block_scales(&place.layout, panel_of(&walk, v), lane_of(v));
                zeros[v] = block_zeros(&place.layout, panel_of(&walk, v), lane_of(v));
            }
            walk_on(vectors, &walk, header_bytes(&place.layout));
        }
        for (const int64_t end = min64(first + place.layout.block, depth); k + step <= end; k += step) {
            UNROLLED_FOR (int i = 0; i < step; i++)
                add_depth(rows, vectors, coding, &place, &walk, i, left + k, stride, scales, zeros, sums);
            walk_on(vectors, &walk, LINE_BYTES);
        }
    }
    _Pragma("GCC unroll 1") for (int i = 0; k + i < depth; i++)
        add_depth(rows, vectors, coding, &place, &walk, i, left + k, stride, scales, zeros, sums);
    store_sums(rows, vectors, &place, sums);
}

NARROW_TILES(float16_tiles, HALVES_ROWS, , multiply_decoding, SAMPAN_CODING_FLOAT16);
NARROW_TILES(bfloat16_tiles, BFLOAT16_ROWS, , multiply_decoding, SAMPAN_CODING_BFLOAT16);
NARROW_TILES(byte_tiles, CODES_ROWS, , multiply_decoding, SAMPAN_CODING_BYTES);
NARROW_TILES(nibble_tiles, CODES_ROWS, , multiply_decoding, SAMPAN_CODING_NIBBLES);
NARROW_TILES(codebook_tiles, CODES_ROWS, , multiply_decoding, SAMPAN_CODING_CODEBOOK);

/* Without a layout, the block's format unpacks the panels. */
static void multiply_widened(sampan_context *context, int thread, const gemm_block *block,
                             const sampan_narrow *layout) {
    const weight_format *format = layout ? NULL : block->tile->format;
    const gemm_tile *tile = &TILE_NAMED(fma); /* which needs no scratch of its own */
    const int64_t depth = block->taps * block->depth;
    const int64_t bytes = layout ? narrow_panel_bytes(layout, depth) : panel_bytes(format, depth);
    const int64_t column_bytes = max64(1, depth) * FLOAT_BYTES;
    const int64_t group = even_block(block->columns, context->l2_bytes / 8 / column_bytes, column_unit(tile));
    float *wide = product_scratch(context, thread, group * column_bytes);
    for (int64_t column = 0; wide && column < block->columns; column += group) {
        gemm_block part = *block;
        part.tile = tile, part.panels = wide, part.columns = min64(group, block->columns - column);
        const char *panel = (const char *)block->panels + column / PANEL * bytes;
        for (int64_t done = 0; done < part.columns; done += PANEL, panel += bytes)
            if (layout)
                widen_panel(layout, panel, depth, wide + done * depth);
            else
                format->unpack(panel, wide + done * depth, 1, depth);
        part.following = panel, part.out = (float *)block->out + column;
        part.bias = advance(block->bias, column), part.residual = advance(block->residual, column);
        gemm(context, thread, &part);
        if (must_stop(context, 100)) return;
    }
}

static void multiply_unpacked(sampan_context *context, int thread, const gemm_block *block) {
    multiply_widened(context, thread, block, NULL);
}

TILE(int8_fma, int8_weights, .rows = TILE_ROWS, .columns = TILE_COLUMNS, .multiply_block = multiply_unpacked);

void multiply_narrow(sampan_context *context, int thread, const gemm_block *block, const sampan_narrow *layout) {
    static const narrow_tiles *const by_coding[] = {&float16_tiles, &bfloat16_tiles, &byte_tiles, &nibble_tiles,
                                                    &codebook_tiles};
    const narrow_tiles *tiles = by_coding[layout->coding];
    const int64_t most_strips = has_scales(layout->coding) ? 2 : LANES == 4 ? 1 : 4;
    if (block->pointers || block->rows > most_strips * tiles->rows)
        multiply_widened(context, thread, block, layout);
    else
        cover_narrow(context, block, layout, block->depth, tiles);
}
