/* Rounded rows times integer codes. A block's sum is exact, and then joins a sum of floats with both scales. */
#include "narrow_tile.h"

#if LANES == 16
#define DOT_ROWS 6
#elif LANES == 8
#define DOT_ROWS 4
#elif REGISTERS == 32
#define DOT_ROWS 3
#else
#define DOT_ROWS 2
#endif

enum { MOST_SUMS = MOST_NARROW_ROWS * MOST_NARROW_VECTORS };

typedef uvec (*dot_function)(uvec sum, uvec codes, uvec left);

/* Adds the products of eight depths: one line of nibbles, or two of bytes. */
INLINE void add_eight(const int rows, const int vectors, const int coding, const dot_function add, panel_walk *walk,
                      const char *left, int64_t stride, uvec *totals) {
    UNROLLED_FOR (int half = 0; half < 2; half++) {
        uvec codes[MOST_NARROW_VECTORS];
        UNROLLED_FOR (int v = 0; v < vectors; v++) {
            codes[v] = load_words(panel_of(walk, v) + 4 * lane_of(v));
            if (coding == SAMPAN_CODING_NIBBLES) codes[v] = codes[v] >> 4 * half & 0x0f0f0f0f;
        }
        UNROLLED_FOR (int r = 0; r < rows; r++) {
            uvec four = repeat_word(left + r * stride + 4 * half);
            KEEP_IN_REGISTER(four);
            UNROLLED_FOR (int v = 0; v < vectors; v++) {
                totals[r * vectors + v] = add(totals[r * vectors + v], codes[v], four);
                KEEP_IN_REGISTER(totals[r * vectors + v]);
            }
        }
        if (half || coding == SAMPAN_CODING_BYTES) walk_on(vectors, walk, LINE_BYTES);
    }
}

/* With `in_shorts`, `add` keeps two 16-bit sums in each lane. Those hold the products of 32 depths of nibbles.
 * With `centred`, it takes the middle code off by itself. */
INLINE void multiply_codes(const int rows, const int vectors, const narrow_place place, const int coding,
                           const dot_function add, const bool in_shorts, const bool centred) {
    const sampan_narrow *layout = &place.layout;
    const int64_t blocks = place.block->depth / rounded_words(layout), stride = 4 * place.block->in_stride;
    const char *left = (const char *)place.block->in + place.row * stride, *terms = left + blocks * layout->block;
#define TERMS(r) ((const rounded_terms *)(terms + (r) * stride))
    vec sums[MOST_SUMS];
    panel_walk walk = start_walk(vectors, &place);
    start_sums(rows, vectors, &place, sums);
    for (int64_t block = 0; block < blocks; block++, terms += sizeof(rounded_terms)) {
        const panel_walk header = walk;
        begin_block(&walk);
        walk_on(vectors, &walk, header_bytes(layout));
        uvec totals[MOST_SUMS];
        FOR_TILE (r, v) totals[r * vectors + v] = centred ? (uvec){0} : repeat_word(&TERMS(r)->start);
        const char *end = left + layout->block;
        do {
            if (in_shorts) {
                uvec pairs[MOST_SUMS];
                FOR_TILE (r, v) pairs[r * vectors + v] = (uvec){0};
                const char *full = left + min64(32, end - left);
                do add_eight(rows, vectors, coding, add, &walk, left, stride, pairs);
                while ((left += 8) < full);
                FOR_TILE (r, v) totals[r * vectors + v] += pair_sums((shorts)pairs[r * vectors + v]);
            } else {
                add_eight(rows, vectors, coding, add, &walk, left, stride, totals), left += 8;
            }
        } while (left < end);
        UNROLLED_FOR (int v = 0; v < vectors; v++) {
            const vec scale = block_scales(layout, panel_of(&header, v), lane_of(v));
            vec exact[MOST_NARROW_ROWS];
            UNROLLED_FOR (int r = 0; r < rows; r++) exact[r] = as_floats(totals[r * vectors + v]);
            if (layout->zero_bytes) {
                const vec shift = (float)middle_code(coding) - block_zeros(layout, panel_of(&header, v), lane_of(v));
                UNROLLED_FOR (int r = 0; r < rows; r++) exact[r] = fmadd(shift, splat(TERMS(r)->sum), exact[r]);
            }
            UNROLLED_FOR (int r = 0; r < rows; r++)
                sums[r * vectors + v] = fmadd(exact[r], scale * TERMS(r)->scale, sums[r * vectors + v]);
        }
    }
    store_sums(rows, vectors, &place, sums);
}

INLINE uvec add_in_shorts(uvec sum, uvec nibbles, uvec left) {
#if defined(PAIR_PRODUCTS)
    return (uvec)((shorts)sum + pair_products(nibbles, left));
#else
    return (uvec)((shorts)sum + even_unsigned(nibbles) * even_signed(left) + odd_unsigned(nibbles) * odd_signed(left));
#endif
}

NARROW_TILES(nibble_tiles, DOT_ROWS, , multiply_codes, SAMPAN_CODING_NIBBLES, add_in_shorts, true, false);
NARROW_TILES(byte_tiles, DOT_ROWS, , multiply_codes, SAMPAN_CODING_BYTES, dot, false, false);

#if defined(NATIVE_DOT)
NATIVE_DOT static inline uvec add_bytes(uvec sum, uvec codes, uvec left) {
    return native_dot(sum, NATIVE_DOT_IS_SIGNED ? codes ^ 0x80808080 : codes, left);
}

NARROW_TILES(native_nibble_tiles, DOT_ROWS, NATIVE_DOT, multiply_codes, SAMPAN_CODING_NIBBLES, native_dot, false,
             false);
NARROW_TILES(native_byte_tiles, DOT_ROWS, NATIVE_DOT, multiply_codes, SAMPAN_CODING_BYTES, add_bytes, false,
             NATIVE_DOT_IS_SIGNED);
#endif

void multiply_rounded(sampan_context *context, const gemm_block *block, const sampan_narrow *layout) {
    const bool nibbles = layout->coding == SAMPAN_CODING_NIBBLES;
    const narrow_tiles *tiles = nibbles ? &nibble_tiles : &byte_tiles;
#if defined(NATIVE_DOT)
    if (context->has_byte_dot) tiles = nibbles ? &native_nibble_tiles : &native_byte_tiles;
#endif
    cover_narrow(context, block, layout, block->depth / rounded_words(layout) * layout->block, tiles);
}
