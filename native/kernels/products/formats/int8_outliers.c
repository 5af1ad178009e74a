/* Rows of 7 bits, for x86 without VNNI: twice as many of their products can share a 16-bit sum.
 *
 * Nearly all of a quantised tensor lies close to its zero point. So each byte is written as base + narrow + excess,
 * where narrow is below 128 and the excess is 0 but for a few outliers. The tile multiplies the narrow parts, and the
 * two other terms are added to its sums, which stay exact. */
#include "int8.h"

#if defined(PAIR_PRODUCTS)
enum { RUN = sizeof(uvec), LEAST_COLUMNS = 32, MOST_DEPTH = 1 << 22 };

typedef struct {
    uint32_t position : 23;
    int32_t excess : 9;
} outlier;

typedef struct {
    uint32_t base;
    const outlier *outliers;
    int64_t starts[]; /* of each row's outliers, and their end */
} remainder_list;

/* More would cost more than the tile saves. Finding one takes as long as adding it to 64 columns. */
static int64_t most_outliers(const gemm_block *block) {
    return block->rows * block->taps * block->depth / (16 + 16 * 64 / max64(1, block->columns));
}

static int64_t narrow_stride(const gemm_block *block) { return round_up(block->taps * block->depth, RUN); }

/* The list may overrun by one row before that is noticed. */
static int64_t room_bytes(const gemm_block *block) {
    return round_up(unsigned_rows.room_bytes(block), CACHE_LINE) + block->rows * narrow_stride(block) +
           (int64_t)sizeof(remainder_list) + (block->rows + 1) * (int64_t)sizeof(int64_t) +
           (most_outliers(block) + narrow_stride(block)) * (int64_t)sizeof(outlier);
}

/* Splits RUN bytes from `at` on, of a run that starts at `position` in its row. The first `done` of them have been
 * listed already. */
INLINE outlier *split_run(const uint8_t *in, uint8_t *out, int64_t at, int64_t done, int64_t position, uint32_t base,
                          outlier *next) {
    const uvec bytes = load_words(in + at), bases = (uvec){0} + base * 0x01010101u;
    const uvec narrow = (uvec)WHOLE(min_epu8, WHOLE(subs_epu8, bytes, bases), (uvec){0} + 0x7f7f7f7f);
    store_words(out + at, narrow);
    for (uint64_t outside = byte_signs((uvec)((byte_vec)bytes - (byte_vec)bases)) >> done; outside;
         outside &= outside - 1) {
        const int64_t k = at + done + __builtin_ctzll(outside);
        const int excess = in[k] - (int)base;
        *next++ = (outlier){(uint32_t)(position + k), excess < 0 ? excess : excess - 127};
    }
    return next;
}

/* False if there are too many outliers. A run is at least RUN bytes long. */
static bool split_rows(const gemm_block block, uint8_t *out, int64_t stride, remainder_list *list, outlier *outliers) {
    const int64_t most = most_outliers(&block), whole = block.depth / RUN * RUN;
    const uint32_t base = list->base;
    outlier *next = outliers;
    for (int64_t row = 0; row < block.rows; row++) {
        list->starts[row] = next - outliers;
        for (int64_t tap = 0; tap < block.taps; tap++) {
            const uint8_t *in = left_run(&block, tap, row);
            const int64_t position = tap * block.depth;
            uint8_t *to = out + row * stride + position;
            for (int64_t at = 0; at < whole; at += RUN) next = split_run(in, to, at, 0, position, base, next);
            if (whole < block.depth)
                next = split_run(in, to, block.depth - RUN, whole + RUN - block.depth, position, base, next);
        }
        if (next - outliers > most) return false;
    }
    list->starts[block.rows] = next - outliers;
    return true;
}

static void prepare(gemm_block *block, void *room) {
    const sampan_quantization *q = block->parameters;
    const int64_t depth = block->taps * block->depth, stride = narrow_stride(block);
    uint8_t *narrow = (uint8_t *)room + round_up(unsigned_rows.room_bytes(block), CACHE_LINE);
    const bool in_place = q->in_dtype == SAMPAN_UINT8 && !q->weight_zero && block->depth >= RUN;
    if (!in_place) unsigned_rows.prepare(block, room);
    if (block->columns >= LEAST_COLUMNS && depth >= RUN && depth <= MOST_DEPTH) {
        remainder_list *list = (remainder_list *)(narrow + block->rows * stride);
        outlier *outliers = (outlier *)(list->starts + block->rows + 1);
        const int64_t zero =
            !q->in_zero || q->in_zero_stride ? 128 : *q->in_zero ^ (q->in_dtype == SAMPAN_INT8 ? 0x80 : 0);
        list->base = (uint32_t)clamp64(zero - 64, 0, 128), list->outliers = outliers;
        if (split_rows(*block, narrow, stride, list, outliers)) {
            block->in = narrow, block->in_stride = stride, block->pointers = NULL, block->taps = 1;
            block->depth = depth, block->remainder = list;
            return;
        }
    }
    if (in_place) unsigned_rows.prepare(block, room);
}

/* Adds excess * weights to a row of sums. `panel` holds the first of their columns. */
INLINE void add_outlier(outlier one, const int8_panel *panel, int64_t panel_stride, int64_t panels, uint32_t *sums) {
    const uvec picker = (uvec){0} + (1u << one.position % 4 * 8), excess = (uvec)((shorts){0} + (int16_t)one.excess);
    const char *quads = (const char *)panel->blocks + one.position / 4 * QUAD_BYTES;
    for (; panels > 0; panels--, quads += panel_stride, sums += PANEL) {
        UNROLLED_FOR (int lane = 0; lane < PANEL; lane += LANES) {
            const shorts weights = pair_products(picker, load_words(quads + 4 * lane));
            store_words(sums + lane, load_words(sums + lane) + (uvec)WHOLE(madd_epi16, weights, excess));
        }
    }
}

static void add_remainder(const gemm_block *block, const raw_sums *raw) {
    const remainder_list *list = block->remainder;
    const int64_t bytes = panel_bytes(block->tile->format, block->depth), panels = ceil_div(raw->columns, PANEL);
    const int8_panel *first = (const int8_panel *)((const char *)block->panels + raw->column / PANEL * bytes);
    const int64_t *starts = list->starts + raw->row;
    for (int64_t row = 0; row < raw->rows; row++)
        for (int64_t i = starts[row]; i < starts[row + 1]; i++)
            add_outlier(list->outliers[i], first, bytes, panels, (uint32_t *)raw->sums + row * SUM_COLUMNS);
    for (int64_t column = 0; list->base && column < raw->columns; column += LANES) {
        const int8_panel *panel = (const int8_panel *)((const char *)first + column / PANEL * bytes);
        const uvec term = list->base * load_words(panel->column_sums + column % PANEL);
        uint32_t *sums = (uint32_t *)raw->sums + column;
        for (int64_t rows = raw->rows; rows > 0; rows--, sums += SUM_COLUMNS)
            store_words(sums, load_words(sums) + term);
    }
}

const operand_form narrowed_rows = {room_bytes, prepare, add_remainder};
#endif
