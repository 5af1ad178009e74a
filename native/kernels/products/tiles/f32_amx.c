/* Floats on the matrix unit, each as the exact sum of three bfloat16.
 *
 * That holds only in the middle of their range: an infinity would leave a NaN as its rest, and the unit takes a
 * denormal part or product as zero. So a row or a panel with any number outside it is computed again with FMA. That
 * depends on the row and the panel alone, and not on the block that holds them. */
#include "bytes.h"
#include "products/amx/amx.h"

#if LANES == 16
enum { STEP_FLOATS = 2 * LANES };
/* Splitting the weights takes as long as multiplying one strip by them, and so for the rows and 32 columns. */
enum { LEAST_ROWS = 96, LEAST_DEPTH = 128, LEAST_COLUMNS = 64 };
/* Exponents. Products are then at least 2^-102, so that their last bits are normal, and sums cannot overflow. */
enum { LOWEST_IN_ROWS = -66, LOWEST_IN_PANELS = -36, HIGHEST = 48 };

typedef struct {
    bool *rows, *panels;
} out_of_range;

INLINE ivec lies_outside(vec x, const int lowest) {
    const uvec size = (uvec)x & 0x7fffffff;
    return (size - ((uint32_t)(127 + lowest) << 23) >= (uint32_t)(HIGHEST - lowest) << 23) & (size != 0);
}

/* Takes the nearest bfloat16 off `*x`. What is left is exact. */
INLINE uvec take_part_of(vec *x) {
    const uvec part = ((uvec)*x + 0x8000) & ~0xffffu;
    *x -= (vec)part;
    return part;
}

/* A word pairs a value with the one 16 further along the depth, on both sides, so nothing moves between lanes. */
INLINE ivec split_pair(vec first, vec second, const int lowest, char *parts, const int64_t part_stride) {
    const ivec outside = lies_outside(first, lowest) | lies_outside(second, lowest);
    store_words(parts + HIGH_PART * part_stride, take_part_of(&first) >> 16 | take_part_of(&second));
    store_words(parts + MIDDLE_PART * part_stride, take_part_of(&first) >> 16 | take_part_of(&second));
    store_words(parts + LOW_PART * part_stride, (uvec)first >> 16 | (uvec)second);
    return outside;
}

static void split_row(const amx_product *p, int64_t row, const float *in, int64_t steps, char *parts) {
    ivec outside = {0};
    for (int64_t step = 0; step < steps; step++, in += STEP_FLOATS, parts += FLOAT_PARTS * AMX_ROW_BYTES)
        outside |= split_pair(load(in), load(in + LANES), LOWEST_IN_ROWS, parts, AMX_ROW_BYTES);
    ((out_of_range *)p->findings)->rows[row] |= any_lane(outside);
}

static void split_panel(const amx_product *p, int64_t panel, int64_t first_step, int64_t steps, char *parts) {
    const float *in = (const float *)(p->weights + panel * p->panel_stride);
    const int64_t depth = p->block->taps * p->block->depth;
    ivec outside = {0};
    for (int64_t step = first_step; step < first_step + steps; step++, parts += FLOAT_PARTS * AMX_BYTES) {
        for (int64_t word = 0, k = step * STEP_FLOATS; word < AMX_ROWS; word++, k++) {
            const vec first = k < depth ? load(in + k * PANEL) : splat(0);
            const vec second = k + LANES < depth ? load(in + (k + LANES) * PANEL) : splat(0);
            outside |= split_pair(first, second, LOWEST_IN_PANELS, parts + word * AMX_ROW_BYTES, AMX_BYTES);
        }
    }
    ((out_of_range *)p->findings)->panels[panel] |= any_lane(outside);
}

/* Finds the next run of marks, from `*end` on. */
static bool next_run(const bool *marks, int64_t count, int64_t *begin, int64_t *end) {
    for (*begin = *end; *begin < count && !marks[*begin];) ++*begin;
    for (*end = *begin; *end < count && marks[*end];) ++*end;
    return *begin < count;
}

extern const gemm_tile TILE_NAMED(fma);

/* FMA needs no scratch of its own, so `pointers` and the marks outlast it. */
static void multiply_again(sampan_context *context, int thread, const gemm_block *block, int64_t row, int64_t rows,
                           int64_t column, int64_t columns, const void **pointers) {
    const int64_t corner = row * block->out_stride + column;
    gemm_block piece = *block;
    piece.tile = &TILE_NAMED(fma), piece.rows = rows, piece.columns = columns;
    piece.panels = (const char *)block->panels + column / PANEL * float_product(block).panel_stride;
    piece.out = (float *)block->out + corner;
    piece.bias = advance(block->bias, column), piece.residual = advance(block->residual, corner);
    piece.in = advance(block->in, row * block->in_stride);
    for (int64_t tap = 0; block->pointers && tap < block->taps; tap++)
        memcpy(pointers + tap * rows, block->pointers + tap * block->rows + row, (size_t)rows * sizeof *pointers);
    if (block->pointers) piece.pointers = pointers;
    gemm(context, thread, &piece);
}

static void multiply_block(sampan_context *context, int thread, const gemm_block *block) {
    static const amx_splitter splitter = {split_row, split_panel};
    out_of_range marks;
    amx_product p = float_product(block);
    p.splitter = &splitter, p.findings = &marks;
    const int64_t rows = block->rows, panels = ceil_div(block->columns, PANEL);
    const int64_t bytes = max64(amx_room_bytes(context, &p), block->taps * rows * (int64_t)sizeof(void *));
    char *room = product_scratch(context, thread, bytes + rows + panels);
    if (!room) return;
    marks.rows = memset(room + bytes, 0, (size_t)(rows + panels)), marks.panels = marks.rows + rows;
    multiply_on_amx(context, &p, room);
    for (int64_t begin, end = 0; next_run(marks.rows, rows, &begin, &end);)
        multiply_again(context, thread, block, begin, end - begin, 0, block->columns, (const void **)room);
    for (int64_t begin, end = 0; next_run(marks.panels, panels, &begin, &end);)
        multiply_again(context, thread, block, 0, rows, begin * PANEL,
                       min64(end * PANEL, block->columns) - begin * PANEL, (const void **)room);
}

static int priority(const sampan_context *context, gemm_sizes sizes) {
    const bool pays = sizes.rows >= LEAST_ROWS && sizes.depth >= LEAST_DEPTH && sizes.columns >= LEAST_COLUMNS;
    return context->extensions & AMX_F32 && pays ? AMX_PRIORITY : 0;
}

TILE(f32_amx, f32, .priority = priority, AMX_TILE_FIELDS(multiply_block));
#else
NO_TILE(f32_amx);
#endif
