/* Weights of 16 bits or fewer, which stand for exact floats.
 *
 * A panel is a series of blocks along the depth. A block has PANEL scales and PANEL zero points, if the coding has
 * any, and then its lines. A line has one 32-bit word for each column, with neighbours of the depth from the lowest
 * bits up. Only float16 differs: its line is two rows of PANEL values. */
#pragma once

#include "bf16.h"
#include "bytes.h"
#include "format.h"
#include "half.h"

enum sampan_coding {
    SAMPAN_CODING_FLOAT16,
    SAMPAN_CODING_BFLOAT16,
    SAMPAN_CODING_BYTES,    /* (code - zero) * scale, with unsigned codes */
    SAMPAN_CODING_NIBBLES,  /* the same in four bits */
    SAMPAN_CODING_CODEBOOK, /* codebook[nibble] * scale */
};

typedef struct {
    int64_t coding;
    int64_t block;       /* its depth, a multiple of 8 */
    int64_t scale_bytes; /* 0 for none, 2 for float16, or 4 */
    int64_t zero_bytes;  /* 0 for the middle of the codes' range, 1 for uint8, or 4 for floats */
    const float *codebook;
} sampan_narrow;

enum { LINE_BYTES = 4 * PANEL, HALVES_BLOCK = 32 };

INLINE bool has_scales(int64_t coding) { return coding >= SAMPAN_CODING_BYTES; }
INLINE int line_depth(int64_t coding) { return !has_scales(coding) ? 2 : coding == SAMPAN_CODING_BYTES ? 4 : 8; }
INLINE int middle_code(int64_t coding) { return coding == SAMPAN_CODING_BYTES ? 128 : 8; }
INLINE int64_t header_bytes(const sampan_narrow *layout) { return PANEL * (layout->scale_bytes + layout->zero_bytes); }

/* Only blocks with scales are padded to their full depth. */
INLINE int64_t narrow_panel_bytes(const sampan_narrow *layout, int64_t depth) {
    if (!has_scales(layout->coding)) return ceil_div(depth, 2) * LINE_BYTES;
    const int64_t lines = layout->block / line_depth(layout->coding);
    return ceil_div(depth, layout->block) * (header_bytes(layout) + lines * LINE_BYTES);
}

/* LANES neighbours of either 16-bit type. */
INLINE vec load_coded_halves(int64_t coding, const void *from) {
    return coding == SAMPAN_CODING_FLOAT16 ? load_halves(from) : (vec)(load_shorts(from) << 16);
}

INLINE vec block_scales(const sampan_narrow *layout, const char *header, int lane) {
    return layout->scale_bytes == 2 ? load_halves(header + 2 * lane) : load((const float *)header + lane);
}

INLINE vec block_zeros(const sampan_narrow *layout, const char *header, int lane) {
    if (!layout->zero_bytes) return splat((float)middle_code(layout->coding));
    const char *zeros = header + PANEL * layout->scale_bytes;
    return layout->zero_bytes == 1 ? as_floats(load_bytes((const uint8_t *)zeros + lane))
                                   : load((const float *)zeros + lane);
}

/* The entries of a table of 16 that the low four bits of each lane name. */
INLINE vec from_codebook(const float *table, uvec codes) {
#if defined(HAS_LOOKUP)
    return look_up(load(table), (ivec)codes);
#elif LANES == 8 && !defined(PORTABLE_LANES)
    return _mm256_blendv_ps(_mm256_permutevar8x32_ps(load(table), (__m256i)codes),
                            _mm256_permutevar8x32_ps(load(table + 8), (__m256i)codes), (vec)(codes << 28));
#else
    vec found = {0};
    UNROLLED_FOR (int lane = 0; lane < LANES; lane++) found[lane] = table[codes[lane] & 15];
    return found;
#endif
}

INLINE vec nibble_floats(uvec codes) {
#if defined(HAS_LOOKUP)
    return look_up((vec){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}, (ivec)codes);
#else
    return as_floats(codes & 15);
#endif
}

/* The weights at one depth within a line, from the column `lane` on. */
INLINE vec decode(const int coding, const float *codebook, const char *line, int lane, int depth, vec scale, vec zero) {
    if (coding == SAMPAN_CODING_FLOAT16) return load_halves(line + 2 * (depth * PANEL + lane));
    const uvec words = load_words(line + 4 * lane);
    if (coding == SAMPAN_CODING_BFLOAT16) return depth ? odd_bf16((vec)words) : even_bf16((vec)words);
    if (coding == SAMPAN_CODING_BYTES) return (as_floats(words >> 8 * depth & 255) - zero) * scale;
    if (coding == SAMPAN_CODING_NIBBLES) return (nibble_floats(words >> 4 * depth) - zero) * scale;
    return from_codebook(codebook, words >> 4 * depth) * scale;
}

#define widen_panel FOR_ISA(widen_panel)
/* To [depth, PANEL] floats. Meanwhile it fetches what follows. */
void widen_panel(const sampan_narrow *layout, const void *panel, int64_t depth, float *out);

/* Panels in `layout` if that has blocks, and else in `format`. */
typedef struct {
    const void *panels;
    int64_t format;
    sampan_narrow layout;
} sampan_any_panels;

/* As panel_floats. */
INLINE const float *any_panel_floats(const sampan_any_panels *from, int64_t taps, int64_t values, int64_t column,
                                     float *room) {
    if (!from->layout.block) return panel_floats(format_at(from->format), from->panels, taps, values, column, room);
    const int64_t depth = taps * values, bytes = narrow_panel_bytes(&from->layout, depth);
    widen_panel(&from->layout, (const char *)from->panels + column / PANEL * bytes, depth, room);
    return room;
}

/* A row of the left side, rounded to signed bytes for integer products, is its bytes and then these for each block.
 * For nibbles, each eight bytes have the even depths first, as they meet the low halves of a line's bytes. */
typedef struct {
    float scale, sum;
    int32_t start; /* the sum times the negated middle code */
} rounded_terms;

INLINE int64_t rounded_words(const sampan_narrow *layout) {
    return (layout->block + (int64_t)sizeof(rounded_terms)) / 4;
}
