#include "gemm.h"

enum { MOST_BLOCK_ROWS = 264, LEAST_OWN_ROWS = 48, LEAST_COUNTED_CYCLES = 1 << 14, SUMS_IN_FLIGHT = 8 };
/* Shallow strips are short work, so one call takes as many as leave their rows in the first-level cache. */
enum { MOST_STACKED_ROWS = 96, STACKED_FLOATS = 3072 };
/* Work is estimated by the depth in 32-bit words, since a tile takes about as long for one in any format. */
enum { PANEL_WORD_BYTES = PANEL * 4, PREFETCH_LEAD = 2048 };

INLINE result_lines lines_of(const gemm_block *block, int64_t row, int64_t column, int64_t columns) {
    const int64_t item = block->out_bytes, corner = (row * block->out_stride + column) * item;
    const void *addend = block->addend ? block->addend : item == FLOAT_BYTES ? block->residual : NULL;
    return (result_lines){(uintptr_t)block->out + (uintptr_t)corner, addend ? (uintptr_t)addend + (uintptr_t)corner : 0,
                          block->out_stride * item, columns * item};
}

/* Runs a tile on `rows` rows from `row` on, and the rest of the epilogue while they are in the cache. */
INLINE void multiply_rows(const gemm_block *block, strip *s, int64_t row, int64_t rows, void *buffer) {
    const gemm_tile *tile = block->tile;
    if (!tile->finish) {
        tile->multiply(s);
        if (s->epilogue && block->columns > PANEL)
            finish_stored(s->epilogue, s->out + s->column, s->out_stride, rows, s->end - s->column);
        return;
    }
    strip piece = *s;
    piece.out = buffer, piece.out_stride = SUM_COLUMNS, piece.column = 0, piece.has_remainder = block->remainder;
    for (int64_t column = s->column; column < s->end; column += SUM_COLUMNS) {
        piece.panels = s->panels + column / PANEL * s->panel_stride, piece.end = min64(SUM_COLUMNS, s->end - column);
        piece.results = lines_of(block, row, column, piece.end);
        tile->multiply(&piece);
        const raw_sums sums = {buffer, row, rows, column, piece.end};
        if (block->remainder) tile->form->add_remainder(block, &sums);
        tile->finish(block, &sums);
        piece.prefetch +=
            s->prefetch_step * (uintptr_t)(s->stacked * s->taps * s->depth * (SUM_COLUMNS / tile->columns));
    }
}

/* One slice of the depth. A strip's rows stay in the first-level cache, and a group of panels in the second while all
 * strips pass it. Meanwhile they fetch the next group. */
static void multiply_slice(sampan_context *context, const gemm_block *block, strip *s, int64_t first_tap,
                           const void *following, void *buffer) {
    const gemm_tile *tile = block->tile;
    const bool first = first_tap == 0 && s->skip == 0;
    const bool last = first_tap + s->taps == block->taps && s->skip + s->depth == block->depth;
    const int64_t items = max64(1, s->taps * s->depth), bytes = panel_bytes(tile->format, items);
    const int64_t words = ceil_div(bytes, PANEL_WORD_BYTES), strip_count = ceil_div(block->rows, tile->rows);
    const int64_t short_rows = block->rows / strip_count, long_strips = block->rows % strip_count;
    const int64_t unit = tile->finish ? SUM_COLUMNS : column_unit(tile);
    const bool one_group = strip_count == 1 || block->columns * bytes <= context->l2_bytes / 4 * PANEL;
    const int64_t group =
        one_group ? block->columns : even_block(block->columns, context->l2_bytes / 4 * PANEL / bytes, unit);
    const int64_t group_panels = ceil_div(group, PANEL), group_tiles = ceil_div(group, tile->columns);

    /* Panels of a slice are not neighbours in memory, so then each strip fetches a piece of just one. */
    const int64_t runs = s->panel_stride == bytes ? 1 : min64(group_panels, strip_count);
    const int64_t piece_bytes = ceil_div((runs == 1 ? group_panels : 1) * bytes, strip_count / runs);
    s->prefetch_step = (uintptr_t)min64(CACHE_LINE, ceil_div(piece_bytes, items * group_tiles));
    s->start_stride = first ? 0 : block->out_stride;
    s->epilogue = last && !tile->finish ? block->epilogue : NULL;
    const int64_t most_rows = tile->finish ? SUM_ROWS : min64(STACKED_FLOATS / (words + group), MOST_STACKED_ROWS);
    const int64_t most_stacked = runs > 1 ? 1 : max64(1, most_rows / tile->rows);
    const void *const *pointers = block->pointers;
    const char *in = block->in;
    const int64_t in_bytes = block->in_stride * tile->format->item_bytes;

    for (s->column = 0; s->column < block->columns; s->column += group) {
        const int64_t cycles = block->rows * words * group / (2 * LANES);
        if (cycles > LEAST_COUNTED_CYCLES && must_stop(context, (double)cycles)) return;
        s->end = min64(s->column + group, block->columns);
        uintptr_t next =
            (uintptr_t)(s->end < block->columns ? s->panels + s->end / PANEL * s->panel_stride : following);
        if (strip_count == 1) {
            next = (uintptr_t)s->panels + (uintptr_t)tactic_or(context->tactics.prefetch_lead, PREFETCH_LEAD);
            s->prefetch_step = CACHE_LINE;
        }
        for (int64_t index = 0, row = 0, run = 0, piece = 0; index < strip_count; index += s->stacked) {
            s->stacked = min64(most_stacked, (index < long_strips ? long_strips : strip_count) - index);
            s->height = short_rows + (index < long_strips);
            const int64_t rows = s->stacked * s->height;
            const void *own_rows[MOST_STACKED_ROWS];
            for (int64_t r = 0; !pointers && r < rows; r++) own_rows[r] = in + (row + r) * in_bytes;
            s->left = pointers ? pointers + first_tap * block->rows + row : own_rows;
            if (!tile->finish) {
                s->out = (float *)block->out + row * block->out_stride;
                s->start = first ? block->bias : s->out;
                s->residual = last ? advance(block->residual, row * block->out_stride) : NULL;
            }
            s->prefetch = next + (uintptr_t)(run * s->panel_stride + piece * piece_bytes);
            multiply_rows(block, s, row, rows, buffer);
            row += rows;
            if (++run == runs) run = 0, piece += s->stacked;
        }
    }
    if (s->epilogue && block->columns <= PANEL) /* too little for a call after each strip */
        finish_stored(s->epilogue, block->out, block->out_stride, block->rows, block->columns);
}

/* The depth at which one tile's panels take up half of the second-level cache. One strip reads them only once. */
static int64_t slice_depth(const sampan_context *context, const gemm_block *block) {
    const gemm_tile *tile = block->tile;
    const int64_t item_bytes = column_unit(tile) / PANEL * tile->format->panel_item_bytes;
    const bool fits = block->taps * block->depth * item_bytes <= context->l2_bytes / 2;
    return fits || block->rows <= tile->rows || tile->finish ? INT64_MAX : context->l2_bytes / 2 / item_bytes;
}

void gemm(sampan_context *context, int thread, gemm_block *block) {
    const gemm_tile *tile = block->tile;
    if (tile->multiply_block) {
        tile->multiply_block(context, thread, block);
        return;
    }
    char *buffer = NULL;
    if (tile->form || tile->finish) {
        buffer = product_scratch(context, thread, SUM_BYTES + (tile->form ? tile->form->room_bytes(block) : 0));
        if (!buffer) return;
        if (tile->form) tile->form->prepare(block, buffer + SUM_BYTES);
    }
    const int64_t most = slice_depth(context, block), whole = block->taps * block->depth;
    const int64_t depth = block->depth <= most ? block->depth : even_block(block->depth, most, PANEL);
    const int64_t taps = whole <= most ? block->taps : even_block(block->taps, most / block->depth, 1);
    strip s = {.pitch = block->rows,
               .panel_stride = panel_bytes(tile->format, max64(whole, block->panel_depth)),
               .out_stride = block->out_stride};
    const char *panels = block->panels, *following = block->following;
    if (!following) following = panels + ceil_div(block->columns, PANEL) * s.panel_stride;
    for (int64_t tap = 0; tap < block->taps; tap += taps) {
        s.taps = min64(taps, block->taps - tap);
        s.skip = 0;
        do { /* a depth of 0 still writes the bias */
            s.depth = min64(depth, block->depth - s.skip);
            const int64_t position = tap * block->depth + s.skip, next = position + s.taps * s.depth;
            s.panels = panels + position * tile->format->panel_item_bytes;
            multiply_slice(context, block, &s, tap,
                           next < whole ? panels + next * tile->format->panel_item_bytes : following, buffer);
            s.skip += depth;
        } while (s.skip < block->depth);
    }
}

/* Where there are too few whole tiles to keep the threads equally busy, narrower ones finish sooner. */
static int64_t even_unit(int64_t widest, int64_t threads, int64_t row_blocks, int64_t columns) {
    if (row_blocks % threads == 0) return widest;
    int64_t best = widest, soonest = INT64_MAX;
    for (int64_t unit = widest; unit >= LEAST_COLUMN_UNIT; unit -= PANEL) {
        const int64_t finish = ceil_div(row_blocks * ceil_div(columns, unit), threads) * unit;
        if (finish < soonest - soonest / 8) best = unit, soonest = finish;
    }
    return best;
}

gemm_split split_gemm(const sampan_context *context, const gemm_tile *tile, int64_t copies, gemm_sizes sizes) {
    if (tile->split) return tile->split(context, tile->format, copies, sizes);
    const int64_t rows = sizes.rows, columns = sizes.columns;
    const int64_t depth = panel_bytes(tile->format, sizes.depth) / PANEL_WORD_BYTES;
    const sampan_tactics *tactics = &context->tactics;
    const int64_t threads = context->threads;
    const int64_t wanted = threads == 1 ? 1 : ceil_div(tactic_or(tactics->blocks_a_thread, 4) * threads, copies);
    /* Threads split the larger operand, so that each reads only its share of it. */
    int64_t row_blocks = ceil_div(rows, tactic_or(tactics->most_block_rows, MOST_BLOCK_ROWS));
    if (rows > columns || row_blocks > 1) {
        int64_t fitting = context->l2_bytes / 2 / (clamp64(depth, 1, 512) * (int64_t)sizeof(float));
        row_blocks = max64(row_blocks, ceil_div(rows, fitting));
    }
    if (rows > columns) {
        /* Weights that leave the cache between blocks need more rows to pay for their fetch. */
        bool cached = depth * columns * (int64_t)sizeof(float) <= context->l2_bytes / 2;
        row_blocks = max64(row_blocks, min64(wanted, rows / (cached ? 2 * tile->rows : 8 * tile->rows)));
    }
    /* With enough rows to pay for fetching all the weights, each thread keeps to its own from layer to layer. */
    const bool own_rows =
        copies == 1 && threads > 1 && rows / threads >= tactic_or(tactics->least_own_rows, LEAST_OWN_ROWS);
    if ((own_rows || row_blocks > 1) && copies == 1) row_blocks = round_up(row_blocks, threads);

    gemm_split split = {
        .rows = rows, .columns = columns, .block_rows = round_up(ceil_div(rows, row_blocks), tile->rows)};
    if (own_rows && row_blocks <= 2 * threads) split.block_rows = ceil_div(rows, row_blocks);
    row_blocks = ceil_div(rows, split.block_rows);
    /* A form would prepare the rows again for each block of columns. */
    const int64_t column_blocks = own_rows ? ceil_div(tile->form ? 1 : min64(wanted, 2 * threads), row_blocks)
                                           : ceil_div(row_blocks % threads ? 2 * wanted : wanted, row_blocks);
    const int64_t unit = rows <= 2 ? max64(column_unit(tile), SUMS_IN_FLIGHT / rows * LANES)
                                   : even_unit(column_unit(tile), threads, copies * row_blocks, columns);
    split.block_columns = max64(unit, columns / column_blocks / unit * unit);
    if (column_blocks == 1) split.block_columns = columns;
    split.column_blocks = ceil_div(columns, split.block_columns);
    split.blocks = row_blocks * split.column_blocks;
    /* With few rows, loading the weights takes longer than multiplying them. */
    split.block_cycles = (double)max64(3, min64(rows, split.block_rows)) * (double)(depth + 8) *
                         (double)ceil_div(min64(columns, split.block_columns), LANES) / 2;
    return split;
}
