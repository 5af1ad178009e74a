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
    const outlier *outliers;
    struct {
        uint32_t start, base;
    } rows[]; /* one more, for the end of the outliers */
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

static uint32_t base_of_row(const gemm_block *block, int64_t row) {
    const sampan_quantization *q = block->parameters;
    const uint8_t *own = q->in_zero ? q->in_zero + (block->first_row + row) * q->in_zero_stride : NULL;
    return (uint32_t)clamp64((own ? *own ^ (q->in_dtype == SAMPAN_INT8 ? 0x80 : 0) : 128) - 64, 0, 128);
}

/* False if there are too many outliers. A run is at least RUN bytes long. */
static bool split_rows(const gemm_block block, uint8_t *out, int64_t stride, remainder_list *list, outlier *outliers) {
    const int64_t most = most_outliers(&block), whole = block.depth / RUN * RUN;
    outlier *next = outliers;
    for (int64_t row = 0; row < block.rows; row++) {
        const uint32_t base = list->rows[row].base = base_of_row(&block, row);
        list->rows[row].start = (uint32_t)(next - outliers);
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
    list->rows[block.rows].start = (uint32_t)(next - outliers);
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
        outlier *outliers = (outlier *)(list->rows + block->rows + 1);
        list->outliers = outliers;
        if (split_rows(*block, narrow, stride, list, outliers)) {
            block->in = narrow, block->in_stride = stride, block->pointers = NULL, block->taps = 1;
            block->depth = depth, block->remainder = list;
            return;
        }
    }
    if (in_place) unsigned_rows.prepare(block, room);
}

/* A row's sums stay in registers while all its outliers are added. */
INLINE void add_to_panels(const int64_t panels, const gemm_block *block, const raw_sums *raw, int64_t column) {
    enum { PANEL_VECTORS = PANEL / LANES };
    const remainder_list *list = block->remainder;
    const int64_t bytes = panel_bytes(block->tile->format, block->depth);
    const char *first = (const char *)block->panels + (raw->column + column) / PANEL * bytes;
#define FOR_VECTORS(v) UNROLLED_FOR (int v = 0; v < panels * PANEL_VECTORS; v++)
#define WORDS(at, v) load_words((at) + v / PANEL_VECTORS * bytes + v % PANEL_VECTORS * sizeof(uvec))
    uint32_t *out = (uint32_t *)raw->sums + column;
    for (int64_t row = raw->row; row < raw->row + raw->rows; row++, out += SUM_COLUMNS) {
        const uint32_t base = list->rows[row].base, start = list->rows[row].start, end = list->rows[row + 1].start;
        if (!base && start == end) continue;
        uvec sums[SUM_COLUMNS / LANES];
        FOR_VECTORS(v) sums[v] = load_words(out + v * LANES);
        if (base) FOR_VECTORS(v) sums[v] += base * WORDS(first + offsetof(int8_panel, column_sums), v);
        for (const outlier *one = list->outliers + start; one < list->outliers + end; one++) {
            const uvec picker = (uvec){0} + (1u << one->position % 4 * 8);
            const shorts excess = (shorts){0} + (int16_t)one->excess;
            const char *quads = first + sizeof(int8_panel) + one->position / 4 * QUAD_BYTES;
            FOR_VECTORS(v) sums[v] += (uvec)WHOLE(madd_epi16, pair_products(picker, WORDS(quads, v)), excess);
        }
        FOR_VECTORS(v) store_words(out + v * LANES, sums[v]);
    }
}

static void add_remainder(const gemm_block *block, const raw_sums *raw) {
    if (raw->columns > SUM_COLUMNS - PANEL)
        add_to_panels(SUM_COLUMNS / PANEL, block, raw, 0);
    else
        for (int64_t column = 0; column < raw->columns; column += PANEL) add_to_panels(1, block, raw, column);
}

const operand_form narrowed_rows = {room_bytes, prepare, add_remainder};
#endif
