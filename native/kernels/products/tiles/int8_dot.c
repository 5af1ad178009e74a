/* Tiles that add four products of bytes to each lane: with the CPU's instruction for that, or with several others. */
#include "products/formats/int8.h"

#define MOST_ROWS (REGISTERS == 32 ? 6 : 4)
#if LANES == 16
#define MOST_PANELS 4
#else
#define MOST_PANELS 1
#endif
enum { PANEL_VECTORS = PANEL / LANES, MOST_VECTORS = MOST_PANELS * PANEL_VECTORS };

/* The operands of one tile. */
typedef struct {
    const void *const *left;
    int64_t blocks, panel_stride;
    const int8_panel *panel;
    uint32_t *sums;
} operands;

typedef void (*shaped_function)(const operands *);
typedef uvec (*dot_function)(uvec sum, uvec x, uvec w);

INLINE uvec left_quad(const operands *t, int64_t quad, const int row) {
    return repeat_word((const uint8_t *)t->left[row] + 4 * quad);
}

INLINE uvec weight_quads(const operands *t, int64_t quad, const int vector) {
    const char *blocks = (const char *)t->panel->blocks + vector / PANEL_VECTORS * t->panel_stride;
    return load_words(blocks + quad * QUAD_BYTES + vector % PANEL_VECTORS * sizeof(uvec));
}

INLINE void add_quad(const int rows, const int vectors, const dot_function add, const operands *t, int64_t quad,
                     uvec sums[][MOST_VECTORS]) {
    uvec weights[MOST_VECTORS];
    UNROLLED_FOR (int v = 0; v < vectors; v++) weights[v] = weight_quads(t, quad, v);
    FOR_TILE (r, v) {
        sums[r][v] = add(sums[r][v], left_quad(t, quad, r), weights[v]);
        KEEP_IN_REGISTER(sums[r][v]);
    }
}

INLINE void multiply_in_order(const int rows, const int vectors, const dot_function add, const operands t) {
    uvec sums[MOST_ROWS][MOST_VECTORS];
    FOR_TILE (r, v) sums[r][v] = (uvec){0};
    for (int64_t quad = 0; quad < 2 * t.blocks; quad++) add_quad(rows, vectors, add, &t, quad, sums);
    FOR_TILE (r, v) store_words(t.sums + r * SUM_COLUMNS + v * LANES, sums[r][v]);
}

/* `shaped` has a function for each number of rows and of panels, up to `most_panels`. */
INLINE void multiply_strips(const shaped_function shaped[][MOST_PANELS], const int most_panels, const strip *s) {
    const int64_t panels = ceil_div(s->end, PANEL);
    operands t = {.blocks = ceil_div(s->depth, 8), .panel_stride = s->panel_stride};
    /* A tile has no time for prefetches among its products. They come before it, and only if they are few. */
    const int64_t share = s->depth * (int64_t)s->prefetch_step * most_panels / MOST_PANELS;
    const int64_t lines = 2 * share < most_panels * PANEL * s->depth ? ceil_div(share, CACHE_LINE) : 0;
    uintptr_t ahead = s->prefetch;
    for (int64_t panel = 0; panel < panels; panel += most_panels) {
        const shaped_function multiply = shaped[s->height - 1][min64(most_panels, panels - panel) - 1];
        t.panel = (const int8_panel *)(s->panels + panel * s->panel_stride);
        for (int64_t row = 0; row < s->stacked * s->height; row += s->height) {
            for (int64_t line = 0; line < lines; line++, ahead += CACHE_LINE)
                __builtin_prefetch((const void *)ahead, 0, 2);
            t.left = s->left + row, t.sums = (uint32_t *)s->out + row * SUM_COLUMNS + panel * PANEL;
            multiply(&t);
        }
    }
}

#if MOST_ROWS == 6
#define FOR_ROWS(X, ...) \
    X(1, __VA_ARGS__) X(2, __VA_ARGS__) X(3, __VA_ARGS__) X(4, __VA_ARGS__) X(5, __VA_ARGS__) X(6, __VA_ARGS__)
#else
#define FOR_ROWS(X, ...) X(1, __VA_ARGS__) X(2, __VA_ARGS__) X(3, __VA_ARGS__) X(4, __VA_ARGS__)
#endif
#define FOR_1_PANELS(X, ...) X(1, __VA_ARGS__)
#define FOR_4_PANELS(X, ...) X(1, __VA_ARGS__) X(2, __VA_ARGS__) X(3, __VA_ARGS__) X(4, __VA_ARGS__)

#define DEFINE_SHAPE(panels, rows, name, target, body) \
    target static void name##_##rows##x##panels(const operands *t) { body(rows, panels * PANEL_VECTORS, *t); }
#define LIST_SHAPE(panels, rows, name) name##_##rows##x##panels,
#define DEFINE_ROW(rows, most_panels, ...) FOR_##most_panels##_PANELS(DEFINE_SHAPE, rows, __VA_ARGS__)
#define LIST_ROW(rows, most_panels, name) {FOR_##most_panels##_PANELS(LIST_SHAPE, rows, name)},
/* Defines the `multiply` of a tile from body(rows, vectors, operands). */
#define DEFINE_MULTIPLY(name, most_panels, target, body) \
    FOR_ROWS(DEFINE_ROW, most_panels, name, target, body) \
    static void name(const strip *s) { \
        static const shaped_function shaped[][MOST_PANELS] = {FOR_ROWS(LIST_ROW, most_panels, name)}; \
        multiply_strips(shaped, most_panels, s); \
    }

#if defined(PAIR_PRODUCTS)
INLINE uvec dot_in_pairs(uvec sum, uvec x, uvec w) { return sum + pair_sums(pair_products(x, w)); }

/* Takes each block the quickest way that cannot saturate. The order of integer sums does not matter. */
INLINE void multiply_by_class(const int rows, const int vectors, const operands t) {
    const saturation_classes *classes = (const saturation_classes *)t.panel->blocks[t.blocks];
    const uint32_t *block = classes->blocks;
    uvec sums[MOST_ROWS][MOST_VECTORS];
    FOR_TILE (r, v) sums[r][v] = (uvec){0};
    for (; block < classes->blocks + classes->ends[SHARE_FOUR]; block++) {
        const int64_t quad = 2 * (int64_t)*block;
        FOR_TILE (r, v) {
            sums[r][v] += pair_sums(pair_products(left_quad(&t, quad, r), weight_quads(&t, quad, v)) +
                                    pair_products(left_quad(&t, quad + 1, r), weight_quads(&t, quad + 1, v)));
            KEEP_IN_REGISTER(sums[r][v]);
        }
    }
    for (; block < classes->blocks + classes->ends[SHARE_TWO]; block++)
        UNROLLED_FOR (int half = 0; half < 2; half++)
            add_quad(rows, vectors, dot_in_pairs, &t, 2 * (int64_t)*block + half, sums);
    for (; block < classes->blocks + classes->ends[SHARE_NONE]; block++)
        UNROLLED_FOR (int half = 0; half < 2; half++)
            add_quad(rows, vectors, dot, &t, 2 * (int64_t)*block + half, sums);
    FOR_TILE (r, v) store_words(t.sums + r * SUM_COLUMNS + v * LANES, sums[r][v]);
}
DEFINE_MULTIPLY(multiply_widened, 1, , multiply_by_class)
#else
#define WITH_DOT(rows, vectors, t) multiply_in_order(rows, vectors, dot, t)
DEFINE_MULTIPLY(multiply_widened, MOST_PANELS, , WITH_DOT)
#endif

TILE(int8_widened, int8, .form = &unsigned_rows, .rows = MOST_ROWS, .columns = MOST_PANELS * PANEL,
     .multiply = multiply_widened, .finish = finish_int8);

#if defined(NATIVE_DOT)
#define WITH_NATIVE_DOT(rows, vectors, t) multiply_in_order(rows, vectors, native_dot, t)
DEFINE_MULTIPLY(multiply_natively, MOST_PANELS, NATIVE_DOT, WITH_NATIVE_DOT)

static int native_priority(const sampan_context *context, __attribute__((unused)) gemm_sizes sizes) {
    return context->has_byte_dot ? 2 : 0;
}

TILE(int8_dot, int8, .form = NATIVE_DOT_IS_SIGNED ? &signed_rows : &unsigned_rows, .rows = MOST_ROWS,
     .columns = MOST_PANELS * PANEL, .priority = native_priority, .multiply = multiply_natively, .finish = finish_int8);
#else
NO_TILE(int8_dot);
#endif
