#include "narrow_tile.h"

enum { FINISHED_TOGETHER = 4096, LEAST_COUNTED_WORK = 1 << 18 };

/* A tile's panels stay in the first-level cache while all strips pass them. */
void cover_narrow(sampan_context *context, const gemm_block *block, const sampan_narrow *layout, int64_t depth,
                  const narrow_tiles *tiles) {
    const int64_t strips = ceil_div(block->rows, tiles->rows);
    const int64_t short_rows = block->rows / strips, long_strips = block->rows % strips;
    const int64_t group = round_up(ceil_div(FINISHED_TOGETHER, block->rows), 2 * PANEL);
    narrow_place place = {block, *layout, .panel_bytes = narrow_panel_bytes(layout, depth)};
    for (int64_t first = 0; first < block->columns; first += group) {
        const int64_t end = min64(first + group, block->columns), work = block->rows * depth * (end - first);
        if (work > LEAST_COUNTED_WORK && must_stop(context, (double)work / (2 * LANES))) return;
        for (int64_t column = first; column < end; column += 2 * PANEL) {
            for (int64_t panel = 0; panel < 2 && column + panel * PANEL < end; panel++) {
                place.column = column + panel * PANEL, place.row = 0;
                for (int64_t strip = 0; strip < strips; strip++) {
                    const int64_t rows = short_rows + (strip < long_strips);
                    if (panel % NARROW_PANELS(rows) == 0) tiles->shaped[rows - 1](&place);
                    place.row += rows;
                }
            }
        }
        if (block->epilogue)
            finish_stored(block->epilogue, (float *)block->out + first, block->out_stride, block->rows, end - first);
    }
}
