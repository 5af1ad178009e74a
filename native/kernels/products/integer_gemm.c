/* The tiles of integer products: a few rows of bytes times one or more panels. */
#include "integer.h"

enum { PANEL_VECTORS = PANEL / LANES, TILE_ROWS = REGISTERS == 32 ? 6 : 4, TILE_PANELS = LANES == 16 ? 4 : 1 };
enum { MOST_VECTORS = TILE_PANELS * PANEL_VECTORS };

typedef struct {
    const uint8_t *left;
    int64_t stride, octets, panel_bytes;
    const integer_panel *panel;
    uint32_t *sums;
} tile;

typedef void (*tile_function)(const tile *);

#define FOR_TILE(r, v) \
    UNROLLED_FOR (int r = 0; r < rows; r++) \
        UNROLLED_FOR (int v = 0; v < vectors; v++)

INLINE uvec quads_of(const tile *t, int64_t quad, const int vector) {
    const char *octets = (const char *)t->panel->octets + vector / PANEL_VECTORS * t->panel_bytes;
    return load_words(octets + quad * QUAD_BYTES + vector % PANEL_VECTORS * sizeof(uvec));
}

typedef uvec (*dot_function)(uvec sum, uvec x, uvec w);

INLINE void add_quad(const int rows, const int vectors, const dot_function add, const tile *t, int64_t quad,
                     uvec sums[][MOST_VECTORS]) {
    uvec weights[MOST_VECTORS];
    UNROLLED_FOR (int v = 0; v < vectors; v++) weights[v] = quads_of(t, quad, v);
    FOR_TILE (r, v) {
        sums[r][v] = add(sums[r][v], repeat_word(t->left + r * t->stride + 4 * quad), weights[v]);
        KEEP_IN_REGISTER(sums[r][v]);
    }
}

INLINE void multiply_in_order(const int rows, const int vectors, const dot_function add, const tile t) {
    uvec sums[TILE_ROWS][MOST_VECTORS];
    FOR_TILE (r, v) sums[r][v] = (uvec){0};
    for (int64_t quad = 0; quad < 2 * t.octets; quad++) add_quad(rows, vectors, add, &t, quad, sums);
    FOR_TILE (r, v) store_words(t.sums + r * BLOCK_COLUMNS + v * LANES, sums[r][v]);
}

#if defined(PAIR_PRODUCTS)
INLINE uvec dot_in_pairs(uvec sum, uvec x, uvec w) { return sum + pair_sums(pair_products(x, w)); }

/* Takes each octet the quickest way that cannot saturate. The order of integer sums does not matter. */
INLINE void multiply_by_rank(const int rows, const int vectors, const tile t) {
    const ranking *order = (const ranking *)t.panel->octets[t.octets];
    const uint32_t *octet = order->octets;
    uvec sums[TILE_ROWS][MOST_VECTORS];
    FOR_TILE (r, v) sums[r][v] = (uvec){0};
    for (; octet < order->octets + order->ends[SHARE_FOUR]; octet++) {
        const int64_t quad = 2 * (int64_t)*octet;
        FOR_TILE (r, v) {
            const uint8_t *left = t.left + r * t.stride + 4 * quad;
            sums[r][v] += pair_sums(pair_products(repeat_word(left), quads_of(&t, quad, v)) +
                                    pair_products(repeat_word(left + 4), quads_of(&t, quad + 1, v)));
            KEEP_IN_REGISTER(sums[r][v]);
        }
    }
    for (; octet < order->octets + order->ends[SHARE_TWO]; octet++)
        UNROLLED_FOR (int half = 0; half < 2; half++)
            add_quad(rows, vectors, dot_in_pairs, &t, 2 * (int64_t)*octet + half, sums);
    for (; octet < order->octets + order->ends[SHARE_NONE]; octet++)
        UNROLLED_FOR (int half = 0; half < 2; half++)
            add_quad(rows, vectors, dot, &t, 2 * (int64_t)*octet + half, sums);
    FOR_TILE (r, v) store_words(t.sums + r * BLOCK_COLUMNS + v * LANES, sums[r][v]);
}
#endif

#if REGISTERS == 32
#define FOR_ROWS(X) X(1) X(2) X(3) X(4) X(5) X(6)
#else
#define FOR_ROWS(X) X(1) X(2) X(3) X(4)
#endif

#if LANES == 16
#define FOR_PANELS(X, ...) X(1, __VA_ARGS__) X(2, __VA_ARGS__) X(3, __VA_ARGS__) X(4, __VA_ARGS__)
#else
#define FOR_PANELS(X, ...) X(1, __VA_ARGS__)
#endif

/* By rows and panels. A set has tiles of one panel, or of every width. */
typedef tile_function tile_set[TILE_ROWS][TILE_PANELS];

#define DEFINE_TILE(panels, attribute, add, rows) \
    attribute static void add##_##rows##x##panels(const tile *t) { \
        multiply_in_order(rows, panels * PANEL_VECTORS, add, *t); \
    }
#define LIST_TILE(panels, add, rows) add##_##rows##x##panels,
#define DEFINE_IN_ORDER(attribute, add, rows) FOR_PANELS(DEFINE_TILE, attribute, add, rows)
#define LIST_IN_ORDER(add, rows) {FOR_PANELS(LIST_TILE, add, rows)},

#if defined(PAIR_PRODUCTS)
#define DEFINE_USUAL(rows) \
    static void ranked_##rows(const tile *t) { multiply_by_rank(rows, PANEL_VECTORS, *t); }
#define LIST_USUAL(rows) {ranked_##rows},
#else
#define DEFINE_USUAL(rows) DEFINE_IN_ORDER(, dot, rows)
#define LIST_USUAL(rows) LIST_IN_ORDER(dot, rows)
#endif
FOR_ROWS(DEFINE_USUAL)
static const tile_set usual_tiles = {FOR_ROWS(LIST_USUAL)};

#if defined(NATIVE_DOT)
#define DEFINE_NATIVE(rows) DEFINE_IN_ORDER(NATIVE_DOT, native_dot, rows)
#define LIST_NATIVE(rows) LIST_IN_ORDER(native_dot, rows)
FOR_ROWS(DEFINE_NATIVE)
static const tile_set native_tiles = {FOR_ROWS(LIST_NATIVE)};
#else
#define native_tiles usual_tiles
#define NATIVE_DOT_IS_SIGNED 0
#endif

bool multiplies_signed_rows(const sampan_context *context) { return NATIVE_DOT_IS_SIGNED && context->has_byte_dot; }

void multiply_integers(const sampan_context *context, const uint8_t *rows, int64_t stride, const integer_block *block) {
    const tile_function(*tiles)[TILE_PANELS] = context->has_byte_dot ? native_tiles : usual_tiles;
    const int64_t panels = ceil_div(block->columns, PANEL), strips = ceil_div(block->rows, TILE_ROWS);
    tile t = {.stride = stride, .octets = ceil_div(block->depth, 8), .panel_bytes = integer_panel_bytes(block->depth)};
    for (int64_t panel = 0, count; panel < panels; panel += count) {
        count = tiles[0][TILE_PANELS - 1] ? min64(TILE_PANELS, panels - panel) : 1;
        t.panel = (const integer_panel *)(block->panels + panel * t.panel_bytes);
        /* Each strip fetches a share of the next panels, unless there are too few to hide that behind. */
        uintptr_t ahead = (uintptr_t)t.panel + (uintptr_t)(count * t.panel_bytes);
        const int64_t lines = strips > 2 ? ceil_div(count * t.panel_bytes / CACHE_LINE, strips) : 0;
        for (int64_t row = 0; row < block->rows; row += TILE_ROWS) {
            for (int64_t line = 0; line < lines; line++, ahead += CACHE_LINE)
                __builtin_prefetch((const void *)ahead, 0, 2);
            t.left = rows + row * stride, t.sums = block->sums + row * BLOCK_COLUMNS + panel * PANEL;
            tiles[min64(TILE_ROWS, block->rows - row) - 1][count - 1](&t);
        }
    }
}
