/* The tiles of vectors whose items are 32-bit words and whose sums are floats. The file that includes this defines
 * TILE_TARGET and multiply_add(item, weights, sum), and gets `multiply_strips`.
 *
 * Every sum is taken in the order of depth, so no blocking or thread count changes a result. */
#include "tile.h"

/* One or two rows need a wider tile to keep enough sums in flight. */
#define WIDE_VECTORS(rows) ((rows) == 1 ? 8 : (rows) == 2 && TILE_VECTORS < 4 ? 4 : TILE_VECTORS)
enum { MOST_VECTORS = 8 };

TILE_TARGET INLINE void multiply_tile(const int rows, const int vectors, const strip *s, int64_t row, int64_t column,
                                      uintptr_t *prefetch, vec *sums) {
    const char *right =
        s->panels + (int64_t)((uint64_t)column / PANEL) * s->panel_stride + (uint64_t)column % PANEL * sizeof(float);
    uintptr_t ahead = *prefetch;
    for (int64_t tap = 0; tap < s->taps; tap++) {
        const float *left[TILE_ROWS];
        UNROLLED_FOR (int r = 0; r < rows; r++) left[r] = (const float *)s->left[tap * s->pitch + row + r] + s->skip;
        TWICE_UNROLLED_FOR (int64_t k = 0; k < s->depth; k++, right += PANEL * sizeof(float)) {
            __builtin_prefetch((const void *)ahead, 0, 2);
            ahead += s->prefetch_step;
            vec weights[MOST_VECTORS];
            UNROLLED_FOR (int v = 0; v < vectors; v++)
                weights[v] = load((const float *)(right + v * LANES / PANEL * s->panel_stride) + v * LANES % PANEL);
            FOR_TILE (r, v) sums[r * vectors + v] = multiply_add(left[r] + k, weights[v], sums[r * vectors + v]);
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

TILE_TARGET INLINE void compute_tile(const int rows, const int vectors, const int64_t last_lanes, const strip *s,
                                     int64_t row, int64_t column, uintptr_t *prefetch) {
    vec sums[TILE_ROWS * TILE_VECTORS];
    float *at;
    const int64_t stride = s->out_stride, corner = row * stride + column;
#define LANES_OF(v) ((v) == vectors - 1 ? last_lanes : LANES)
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
    multiply_tile(rows, vectors, s, row, column, prefetch, sums);
    if (s->residual) {
        FOR_TILE_AT (r, v, at, s->residual + corner, stride)
            sums[r * vectors + v] = plus_residual(sums[r * vectors + v], load_some(at + v * LANES, LANES_OF(v)));
    }
    if (s->epilogue) finish_in_registers(s->epilogue, sums, rows * vectors);
    FOR_TILE_AT (r, v, at, s->out + corner, stride) store_some(at + v * LANES, sums[r * vectors + v], LANES_OF(v));
}

/* Computes `tiles` tiles of one shape in each strip, from `column` on. A partial one is the last. */
typedef void (*shaped_function)(const strip *s, int64_t column, int64_t tiles);

#define DEFINE_SHAPED(name, rows, vectors, partial) \
    TILE_TARGET static void name(const strip *s, int64_t column, int64_t tiles) { \
        const int64_t last_lanes = partial ? (s->end - column) & (LANES - 1) : LANES; \
        uintptr_t prefetch = s->prefetch; \
        for (int64_t row = 0; row < s->stacked * rows; row += rows) \
            for (int64_t tile = 0; tile < (partial ? 1 : tiles); tile++) \
                compute_tile(rows, vectors, last_lanes, s, row, column + tile * vectors * LANES, &prefetch); \
    }
#define DEFINE_BOTH(rows, vectors) \
    DEFINE_SHAPED(whole_##rows##x##vectors, rows, vectors, false) \
    DEFINE_SHAPED(partial_##rows##x##vectors, rows, vectors, true)
#define LIST_BOTH(rows, vectors) [rows - 1][vectors - 1] = {whole_##rows##x##vectors, partial_##rows##x##vectors},

#if TILE_VECTORS == 2
#define FOR_WIDTHS(X, rows) X(rows, 1) X(rows, 2)
#else
#define FOR_WIDTHS(X, rows) X(rows, 1) X(rows, 2) X(rows, 3) X(rows, 4)
#endif
#define FOR_SHAPES(X) \
    FOR_WIDTHS(X, 1) FOR_WIDTHS(X, 2) FOR_WIDTHS(X, 3) FOR_WIDTHS(X, 4) FOR_WIDTHS(X, 5) FOR_WIDTHS(X, 6)

FOR_SHAPES(DEFINE_BOTH)
DEFINE_SHAPED(wide_1, 1, WIDE_VECTORS(1), false)
DEFINE_SHAPED(wide_2, 2, WIDE_VECTORS(2), false)

#if LANES == 8
/* One vector of columns has too few sums in flight, so an odd one joins the tile before it, in half the height. */
#define DEFINE_TRIPLE(rows) \
    TILE_TARGET static void triple_##rows(const strip *s, int64_t row, int64_t column, uintptr_t *prefetch) { \
        if (s->end - column == 3 * LANES) \
            compute_tile(rows, 3, LANES, s, row, column, prefetch); \
        else \
            compute_tile(rows, 3, (s->end - column) & (LANES - 1), s, row, column, prefetch); \
    }
DEFINE_TRIPLE(2)
DEFINE_TRIPLE(3)
DEFINE_TRIPLE(4)

static void multiply_triples(const strip *s, int64_t column) {
    uintptr_t prefetch = s->prefetch;
    for (int64_t row = 0, rest = s->stacked * s->height, rows; rest > 0; row += rows, rest -= rows) {
        rows = rest % 4 == 0 || rest > 9 ? 4 : min64(rest, 3);
        (rows == 4 ? triple_4 : rows == 3 ? triple_3 : triple_2)(s, row, column, &prefetch);
    }
}
#endif

/* Covers the columns with the widest tiles first. */
static void multiply_strips(const strip *s) {
    static const shaped_function shaped[TILE_ROWS][TILE_VECTORS][2] = {FOR_SHAPES(LIST_BOTH)};
    int64_t column = s->column;
    if (s->height <= 2) {
        const int64_t width = WIDE_VECTORS(s->height) * LANES, tiles = (s->end - column) / width;
        if (tiles) (s->height == 1 ? wide_1 : wide_2)(s, column, tiles);
        column += tiles * width;
    }
    const int64_t tiles = (s->end - column) / TILE_COLUMNS, rest = (s->end - column) % TILE_COLUMNS;
#if LANES == 8
    if (s->height > 2 && tiles && rest && rest <= LANES) {
        if (tiles > 1) shaped[s->height - 1][TILE_VECTORS - 1][0](s, column, tiles - 1);
        multiply_triples(s, s->end - rest - TILE_COLUMNS);
        return;
    }
#endif
    if (tiles) shaped[s->height - 1][TILE_VECTORS - 1][0](s, column, tiles);
    if (rest) shaped[s->height - 1][ceil_div(rest, LANES) - 1][rest % LANES != 0](s, s->end - rest, 1);
}
