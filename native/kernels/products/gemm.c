#include "gemm.h"

#include "pairs.h"

/* One or two rows need a wider tile to keep enough sums in flight. */
#define WIDE_VECTORS(rows) ((rows) == 1 ? 8 : (rows) == 2 && TILE_VECTORS < 4 ? 4 : TILE_VECTORS)
enum { MOST_VECTORS = 8, MOST_BLOCK_ROWS = 264, LEAST_COUNTED_CYCLES = 1 << 14 };
/* Shallow strips are short work, so one call takes as many as leave their rows in the first-level cache. */
enum { MOST_STACKED = 16, STACKED_FLOATS = 3072 };

/* A strip is a few rows across `tiles` tiles. One call takes `stacked` strips, each below the last. */
typedef struct {
    const float *const *left; /* left[tap * pitch + row] + skip */
    int64_t pitch, skip, taps, depth;
    const float *panels;
    int64_t panel_stride, column, tiles, stacked;
    int64_t last_lanes; /* of the last vector */
    const float *start; /* the sums' first values: the bias, the sums so far, or null */
    int64_t start_stride;
    const float *residual;
    const finisher *finish;
    float *out;
    int64_t out_stride;
    uintptr_t prefetch, prefetch_step;
} strip;

INLINE const float *panel_column(const strip *s, uint64_t column) {
    return s->panels + (int64_t)(column / PANEL) * s->panel_stride + column % PANEL;
}

#define FOR_TILE(r, v) \
    UNROLLED_FOR (int r = 0; r < rows; r++) \
        UNROLLED_FOR (int v = 0; v < vectors; v++)

INLINE vec multiply_add(const bool paired, const float *left, vec weights, vec sum) {
#ifdef WITH_PAIRS
    if (paired) return dot_pairs(repeat_pair(left), weights, sum);
#endif
    (void)paired;
    return fmadd(splat(*left), weights, sum);
}

INLINE void multiply_tile(const bool paired, const int rows, const int vectors, const strip *s, int64_t row,
                          int64_t column, uintptr_t *prefetch, vec *sums) {
    const float *right = panel_column(s, (uint64_t)column);
    uintptr_t ahead = *prefetch;
    for (int64_t tap = 0; tap < s->taps; tap++) {
        const float *left[TILE_ROWS];
        UNROLLED_FOR (int r = 0; r < rows; r++) left[r] = s->left[tap * s->pitch + row + r] + s->skip;
        PAIRED_FOR (int64_t k = 0; k < s->depth; k++, right += PANEL) {
            __builtin_prefetch((const void *)ahead, 0, 2);
            ahead += s->prefetch_step;
            vec weights[MOST_VECTORS];
            UNROLLED_FOR (int v = 0; v < vectors; v++)
                weights[v] = load(right + v * LANES / PANEL * s->panel_stride + v * LANES % PANEL);
            FOR_TILE (r, v)
                sums[r * vectors + v] = multiply_add(paired, left[r] + k, weights[v], sums[r * vectors + v]);
        }
    }
    *prefetch = ahead;
}

/* Walks `at` down a tile's rows. It is hidden from the compiler, which would else compute the address of every vector
 * ahead of the loops, and spill them. */
#define FOR_TILE_AT(r, v, at, corner, stride) \
    at = (float *)(corner); \
    UNROLLED_FOR (int r = 0; r < rows; r++, at = next_row(at, stride)) \
        UNROLLED_FOR (int v = 0; v < vectors; v++)

INLINE float *next_row(float *row, int64_t stride) {
    uintptr_t next = (uintptr_t)row + (uintptr_t)stride * sizeof(float);
    __asm__("" : "+r"(next));
    return (float *)next;
}

INLINE void compute_tile(const bool paired, const int rows, const int vectors, const bool partial, const strip *s,
                         int64_t row, int64_t column, uintptr_t *prefetch) {
    vec sums[TILE_ROWS * TILE_VECTORS];
    float *at;
    const int64_t stride = s->out_stride, corner = row * stride + column;
#define LANES_OF(v) (partial && (v) == vectors - 1 ? s->last_lanes : LANES)
    if (s->start && s->start_stride) {
        FOR_TILE_AT (r, v, at, s->start + corner, stride)
            sums[r * vectors + v] = load_some(at + v * LANES, LANES_OF(v));
    } else if (s->start) {
        FOR_TILE (r, v) sums[r * vectors + v] = load_some(s->start + column + v * LANES, LANES_OF(v));
    } else {
        FOR_TILE (r, v) sums[r * vectors + v] = splat(0);
    }
    FOR_TILE_AT (r, v, at, s->out + corner, stride)
        if (v * LANES % PANEL == 0) __builtin_prefetch(at + v * LANES, 1);
    if (s->residual) {
        FOR_TILE_AT (r, v, at, s->residual + corner, stride)
            if (v * LANES % PANEL == 0) __builtin_prefetch(at + v * LANES);
    }
    multiply_tile(paired, rows, vectors, s, row, column, prefetch, sums);
    if (s->residual) {
        FOR_TILE_AT (r, v, at, s->residual + corner, stride)
            sums[r * vectors + v] = plus_residual(sums[r * vectors + v], load_some(at + v * LANES, LANES_OF(v)));
    }
    if (s->finish) finish_in_registers(s->finish, sums, rows * vectors);
    FOR_TILE_AT (r, v, at, s->out + corner, stride) store_some(at + v * LANES, sums[r * vectors + v], LANES_OF(v));
}

INLINE void multiply_strip(const bool paired, const int rows, const int vectors, const bool partial, const strip *s) {
    uintptr_t prefetch = s->prefetch;
    for (int64_t row = 0; row < s->stacked * rows; row += rows)
        for (int64_t tile = 0; tile < s->tiles; tile++)
            compute_tile(paired, rows, vectors, partial, s, row, s->column + tile * vectors * LANES, &prefetch);
}

typedef void (*strip_function)(const strip *);

#if TILE_VECTORS == 2
#define FOR_WIDTHS(X, rows) X(rows, 1) X(rows, 2)
#else
#define FOR_WIDTHS(X, rows) X(rows, 1) X(rows, 2) X(rows, 3) X(rows, 4)
#endif
#define FOR_SHAPES(X) \
    FOR_WIDTHS(X, 1) FOR_WIDTHS(X, 2) FOR_WIDTHS(X, 3) FOR_WIDTHS(X, 4) FOR_WIDTHS(X, 5) FOR_WIDTHS(X, 6)

typedef struct {
    strip_function shaped[TILE_ROWS][TILE_VECTORS][2]; /* whole and partial */
    strip_function wide[2];
} strip_set;

#define DEFINE_STRIP(name, ...) \
    STRIP_TARGET static void STRIP_NAME(name)(const strip *s) { multiply_strip(STRIP_PAIRED, __VA_ARGS__, s); }
#define DEFINE_STRIPS(rows, vectors) \
    DEFINE_STRIP(whole_##rows##x##vectors, rows, vectors, false) \
    DEFINE_STRIP(partial_##rows##x##vectors, rows, vectors, true)
#define LIST_STRIPS(rows, vectors) \
    [rows - 1][vectors - 1] = {STRIP_NAME(whole_##rows##x##vectors), STRIP_NAME(partial_##rows##x##vectors)},
#define DEFINE_STRIP_SET(name) \
    FOR_SHAPES(DEFINE_STRIPS) \
    DEFINE_STRIP(wide_1, 1, WIDE_VECTORS(1), false) \
    DEFINE_STRIP(wide_2, 2, WIDE_VECTORS(2), false) \
    static const strip_set name = {{FOR_SHAPES(LIST_STRIPS)}, {STRIP_NAME(wide_1), STRIP_NAME(wide_2)}};
#define STRIP_NAME(name) JOIN(name, STRIP_PAIRED)

#define STRIP_TARGET
#define STRIP_PAIRED 0
DEFINE_STRIP_SET(float_strips)

#ifdef WITH_PAIRS
#undef STRIP_TARGET
#undef STRIP_PAIRED
#define STRIP_TARGET WITH_PAIRS
#define STRIP_PAIRED 1
DEFINE_STRIP_SET(paired_strips)
#define STRIPS_FOR(block) ((block)->paired ? &paired_strips : &float_strips)
#else
#define STRIPS_FOR(block) (&float_strips)
#endif

/* Covers the columns from `column` up to `end`, widest tiles first. */
INLINE void run_strips(const strip_set *strips, strip *s, int64_t rows, int64_t column, int64_t end) {
    if (rows <= 2) {
        int64_t width = WIDE_VECTORS(rows) * LANES;
        s->column = column, s->tiles = (end - column) / width;
        if (s->tiles) strips->wide[rows - 1](s);
        column += s->tiles * width;
    }
    s->column = column, s->tiles = (end - column) / TILE_COLUMNS;
    if (s->tiles) strips->shaped[rows - 1][TILE_VECTORS - 1][0](s);
    s->column += s->tiles * TILE_COLUMNS;
    if (s->column == end) return;
    int64_t vectors = ceil_div(end - s->column, LANES);
    s->tiles = 1, s->last_lanes = end - s->column - (vectors - 1) * LANES;
    strips->shaped[rows - 1][vectors - 1][s->last_lanes < LANES](s);
}

/* One slice of the depth. A strip's rows stay in the first-level cache, and a group of panels in the second while all
 * strips pass it. Meanwhile they fetch the next group. */
static void multiply_slice(sampan_context *context, const gemm_block *block, strip *s, int64_t first_tap,
                           const float *following) {
    const bool first = first_tap == 0 && s->skip == 0;
    const bool last = first_tap + s->taps == block->taps && s->skip + s->depth == block->depth;
    const int64_t depth = max64(1, s->taps * s->depth), strip_count = ceil_div(block->rows, TILE_ROWS);
    const int64_t short_rows = block->rows / strip_count, long_strips = block->rows % strip_count;
    const int64_t fitting = context->l2_bytes / 4 / (depth * (int64_t)sizeof(float));
    const int64_t group = strip_count == 1 ? block->columns : even_block(block->columns, fitting, COLUMN_UNIT);
    const int64_t group_panels = ceil_div(group, PANEL), group_tiles = ceil_div(group, TILE_COLUMNS);

    /* Panels of a slice are not neighbours in memory, so then each strip fetches a piece of just one. */
    const int64_t runs = s->panel_stride == depth * PANEL ? 1 : min64(group_panels, strip_count);
    const int64_t run_bytes = (runs == 1 ? group_panels : 1) * depth * PANEL * (int64_t)sizeof(float);
    const int64_t piece_bytes = ceil_div(run_bytes, strip_count / runs);
    s->prefetch_step = (uintptr_t)min64(CACHE_LINE, ceil_div(piece_bytes, depth * group_tiles));
    s->start_stride = first ? 0 : block->out_stride;
    s->finish = last ? block->finish : NULL;
    const bool narrow = block->columns <= PANEL;
    const int64_t most_stacked =
        runs > 1 ? 1 : clamp64(STACKED_FLOATS / (TILE_ROWS * (depth + group)), 1, MOST_STACKED);

    for (int64_t column = 0; column < block->columns; column += group) {
        const int64_t cycles = block->rows * depth * group / (2 * LANES);
        if (cycles > LEAST_COUNTED_CYCLES && must_stop(context, (double)cycles)) return;
        const int64_t end = min64(column + group, block->columns);
        uintptr_t next = end < block->columns ? (uintptr_t)panel_column(s, (uint64_t)end) : (uintptr_t)following;
        if (strip_count == 1) next = (uintptr_t)s->panels + 2048, s->prefetch_step = CACHE_LINE;
        for (int64_t index = 0, row = 0, run = 0, piece = 0; index < strip_count; index += s->stacked) {
            s->stacked = min64(most_stacked, (index < long_strips ? long_strips : strip_count) - index);
            const int64_t height = short_rows + (index < long_strips), rows = s->stacked * height;
            const float *own_rows[MOST_STACKED * TILE_ROWS];
            if (block->pointers) {
                s->left = block->pointers + first_tap * block->rows + row;
            } else {
                for (int64_t r = 0; r < rows; r++) own_rows[r] = block->in + (row + r) * block->in_stride;
                s->left = own_rows;
            }
            s->out = block->out + row * block->out_stride;
            s->start = first ? block->bias : s->out;
            s->residual = last ? advance(block->residual, row * block->out_stride) : NULL;
            s->prefetch = next + (uintptr_t)(run * s->panel_stride * (int64_t)sizeof(float) + piece * piece_bytes);
            run_strips(STRIPS_FOR(block), s, height, column, end);
            if (s->finish && !narrow) finish_stored(s->finish, s->out + column, block->out_stride, rows, end - column);
            row += rows;
            if (++run == runs) run = 0, piece += s->stacked;
        }
    }
    if (s->finish && narrow) finish_stored(s->finish, block->out, block->out_stride, block->rows, block->columns);
}

/* The depth at which one tile's panels take up half of the second-level cache. One strip reads them only once. */
static int64_t slice_depth(const sampan_context *context, int64_t rows) {
    return rows <= TILE_ROWS ? INT32_MAX : context->l2_bytes / 2 / (COLUMN_UNIT * (int64_t)sizeof(float));
}

void gemm(sampan_context *context, const gemm_block *block) {
    const int64_t most = slice_depth(context, block->rows), whole = block->taps * block->depth;
    const int64_t depth = block->depth <= most ? block->depth : even_block(block->depth, most, PANEL);
    const int64_t taps = whole <= most ? block->taps : even_block(block->taps, most / block->depth, 1);
    strip s = {.pitch = block->rows, .panel_stride = whole * PANEL, .out_stride = block->out_stride};
    const float *following = block->following;
    if (!following) following = block->panels + ceil_div(block->columns, PANEL) * s.panel_stride;
    for (int64_t tap = 0; tap < block->taps; tap += taps) {
        s.taps = min64(taps, block->taps - tap);
        s.skip = 0;
        do { /* a depth of 0 still writes the bias */
            s.depth = min64(depth, block->depth - s.skip);
            int64_t position = tap * block->depth + s.skip, next = position + s.taps * s.depth;
            s.panels = block->panels + position * PANEL;
            multiply_slice(context, block, &s, tap, next < whole ? block->panels + next * PANEL : following);
            s.skip += depth;
        } while (s.skip < block->depth);
    }
}

/* Where there are too few whole tiles to keep the threads equally busy, narrower ones finish sooner. */
static int64_t column_unit(int64_t threads, int64_t row_blocks, int64_t columns) {
    if (row_blocks % threads == 0) return COLUMN_UNIT;
    int64_t best = 0, soonest = INT64_MAX;
    for (int64_t unit = COLUMN_UNIT; unit >= LEAST_COLUMN_UNIT; unit -= PANEL) {
        const int64_t finish = ceil_div(row_blocks * ceil_div(columns, unit), threads) * unit;
        if (finish < soonest - soonest / 8) best = unit, soonest = finish;
    }
    return best;
}

gemm_split split_gemm(const sampan_context *context, int64_t copies, int64_t rows, int64_t depth, int64_t columns) {
    const int64_t threads = context->threads, wanted = threads == 1 ? 1 : ceil_div(4 * threads, copies);
    /* Threads split the larger operand, so that each reads only its share of it. */
    int64_t row_blocks = ceil_div(rows, MOST_BLOCK_ROWS);
    if (rows > columns || row_blocks > 1) {
        int64_t fitting = context->l2_bytes / 2 / (clamp64(depth, 1, 512) * (int64_t)sizeof(float));
        row_blocks = max64(row_blocks, ceil_div(rows, fitting));
    }
    if (rows > columns) {
        /* Weights that leave the cache between blocks need more rows to pay for their fetch. */
        bool cached = depth * columns * (int64_t)sizeof(float) <= context->l2_bytes / 2;
        row_blocks = max64(row_blocks, min64(wanted, rows / (cached ? 2 * TILE_ROWS : 8 * TILE_ROWS)));
    }
    if (row_blocks > 1 && copies == 1) row_blocks = round_up(row_blocks, threads);

    gemm_split split = {
        .rows = rows, .columns = columns, .block_rows = round_up(ceil_div(rows, row_blocks), TILE_ROWS)};
    row_blocks = ceil_div(rows, split.block_rows);
    const int64_t column_blocks = ceil_div(row_blocks % threads ? 2 * wanted : wanted, row_blocks);
    const int64_t unit =
        rows <= 2 ? max64(COLUMN_UNIT, WIDE_VECTORS(rows) * LANES) : column_unit(threads, copies * row_blocks, columns);
    split.block_columns = max64(unit, columns / column_blocks / unit * unit);
    if (column_blocks == 1) split.block_columns = columns;
    split.column_blocks = ceil_div(columns, split.block_columns);
    split.blocks = row_blocks * split.column_blocks;
    /* With few rows, loading the weights takes longer than multiplying them. */
    split.block_cycles = (double)max64(3, min64(rows, split.block_rows)) * (double)(depth + 8) *
                         (double)ceil_div(min64(columns, split.block_columns), LANES) / 2;
    return split;
}
