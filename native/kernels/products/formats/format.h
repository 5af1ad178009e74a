/* A weight format says how a panel of PANEL columns is stored. Its layout is the same on every instruction set.
 *
 * A product counts its depth, and the strides of its left side, in items: a float, two bfloat16, or a byte. Each tap
 * is padded to whole items. */
#pragma once

#include "kernel.h"

typedef struct product product;

typedef struct {
    int64_t item_values, item_bytes;
    /* Either each item takes this much of a panel, or the panel has a structure and is only read as a whole. */
    int64_t panel_item_bytes;
    int64_t (*whole_panel_bytes)(int64_t items);
    /* Makes a row of the left side from floats. `out` may be `in`. Null if it is read as it lies. */
    void (*convert_row)(const float *in, void *out, int64_t values);
    /* From and to `runs` times [values, PANEL] floats. For `pack`, `out` may be `in`. Null for floats themselves, and
     * for a format that only a kernel of its own packs. */
    void (*pack)(const float *in, void *out, int64_t runs, int64_t values);
    void (*unpack)(const void *in, float *out, int64_t runs, int64_t values);
    /* If set, it runs whole products in the place of run_product, on another format's tiles. */
    void (*run)(sampan_context *context, const product *p);
} weight_format;

/* Defines a format. generate.py finds it, and gives Python and CUDA its number as SAMPAN_FORMAT_<NAME>. */
#define FORMAT(name, ...) const weight_format FORMAT_NAMED(name) = {__VA_ARGS__}
#define FORMAT_NAMED(name) FOR_ISA(format_##name)
extern const weight_format FORMAT_NAMED(f32);

#define format_at FOR_ISA(format_at)
const weight_format *format_at(int64_t number);

INLINE int64_t items_of(const weight_format *format, int64_t values) { return ceil_div(values, format->item_values); }

INLINE int64_t panel_bytes(const weight_format *format, int64_t items) {
    return format->whole_panel_bytes ? format->whole_panel_bytes(items) : items * format->panel_item_bytes;
}

/* The panels from `column` on, which begins one. */
INLINE const void *panels_from(const weight_format *format, const void *panels, int64_t items, int64_t column) {
    return (const char *)panels + column / PANEL * panel_bytes(format, items);
}

/* One panel as [taps, values, PANEL] floats: itself, or a copy in `room`. */
INLINE const float *panel_floats(const weight_format *format, const void *panels, int64_t taps, int64_t values,
                                 int64_t column, float *room) {
    const void *panel = panels_from(format, panels, taps * items_of(format, values), column);
    if (!format->unpack) return panel;
    format->unpack(panel, room, taps, values);
    return room;
}

#define pack_panels FOR_ISA(pack_panels)
/* Lays in[depth, columns] out as panels of floats that are `panel_stride` apart. Missing columns become zeros. */
void pack_panels(const float *in, int64_t depth, int64_t depth_stride, int64_t columns, int64_t column_stride,
                 float *out, int64_t panel_stride);
