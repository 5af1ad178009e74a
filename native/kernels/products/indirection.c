#include "indirection.h"

/* For `count` outputs from `x` on, under one row of the kernel. `row` is the input's, or null in the padding. */
static void point_at_pixels(const indirection *table, const char *row, int64_t x, int64_t count, const void **pointers,
                            int64_t pitch) {
    const sampan_axis *width = &table->window->width;
    const int64_t pixel = width->in_stride * table->item_bytes, step = width->stride * pixel;
    const void *padding = table->padding;
    for (int64_t tap = 0; tap < width->kernel; tap++, pointers += pitch) {
        const int64_t start = window_start(width, x) + tap * width->dilation;
        const span inside = row ? steps_inside(start, width->stride, count, width->in) : (span){0, 0};
        for (int64_t i = 0; i < inside.begin; i++) pointers[i] = padding;
        for (int64_t i = inside.begin; i < inside.end; i++) pointers[i] = row + (start * pixel + i * step);
        for (int64_t i = inside.end; i < count; i++) pointers[i] = padding;
    }
}

static void point_at_rows(indirection *table, const char *row, int64_t x, int64_t count, const void **pointers) {
    const sampan_axis *width = &table->window->width;
    const int64_t pixel = width->in_stride * table->item_bytes, step = width->stride * pixel;
    const int64_t start = window_start(width, x);
    const span inside = row ? steps_inside(start, width->stride, count, width->in - width->kernel + 1) : (span){0, 0};
    for (int64_t i = inside.begin; i < inside.end; i++) pointers[i] = row + (start * pixel + i * step);
    for (int64_t i = 0; i < count; i++) {
        if (i == inside.begin && (i = inside.end) == count) break;
        const span taps = row ? taps_inside(width, x + i) : (span){0, 0};
        pointers[i] = taps.begin == taps.end ? table->padding : table->patches;
        if (taps.begin == taps.end) continue;
        memcpy(table->patches, table->padding, (size_t)(width->kernel * pixel));
        memcpy(table->patches + taps.begin * pixel, row + (window_start(width, x + i) + taps.begin) * pixel,
               (size_t)((taps.end - taps.begin) * pixel));
        table->patches += width->kernel * pixel;
    }
}

void point_at_windows(indirection table, const void *in, int64_t first_pixel, int64_t pixels, int64_t pitch) {
    const sampan_window *window = table.window;
    const sampan_axis *width = &window->width;
    for (int64_t done = 0, count; done < pixels; done += count) {
        const line at = find_line(window, (first_pixel + done) / width->out);
        const int64_t x = (first_pixel + done) % width->out;
        const span deep = taps_inside(&window->depth, at.z), high = taps_inside(&window->height, at.y);
        const void **pointers = table.pointers + done;
        count = min64(pixels - done, width->out - x);
        for (int64_t z = 0; z < window->depth.kernel; z++) {
            for (int64_t y = 0; y < window->height.kernel; y++) {
                const bool inside = deep.begin <= z && z < deep.end && high.begin <= y && y < high.end;
                const char *row =
                    inside ? (const char *)in + line_in_offset(window, at, z, y) * table.item_bytes : NULL;
                if (table.whole_rows)
                    point_at_rows(&table, row, x, count, pointers);
                else
                    point_at_pixels(&table, row, x, count, pointers, pitch);
                pointers += table.whole_rows ? pitch : pitch * width->kernel;
            }
        }
    }
}
