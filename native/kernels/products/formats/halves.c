/* Weights in 16 bits under a left side of floats. The depth is padded to an even number once, not for each tap. */
#include "products/tiles/narrow_tile.h"

static int64_t halves_panel_bytes(int64_t depth) { return ceil_div(depth, 2) * LINE_BYTES; }

/* It is given only values that float16 holds. */
static void pack_f16(const float *in, void *panel, int64_t runs, int64_t values) {
    const int64_t count = runs * values * PANEL;
    for (int64_t i = 0; i < count; i += LANES) store_shorts((uint16_t *)panel + i, cut_to_halves(load(in + i)));
    if (runs * values % 2) memset((uint16_t *)panel + count, 0, LINE_BYTES / 2);
}

extern const weight_format FORMAT_NAMED(bf16);

static void pack_bf16_weights(const float *in, void *panel, int64_t runs, int64_t values) {
    FORMAT_NAMED(bf16).pack(in, panel, 1, runs * values);
}

#define DEFINE_HALVES(name, CODING) \
    static const sampan_narrow name##_layout = {.coding = CODING, .block = HALVES_BLOCK}; \
    static void unpack_##name(const void *panel, float *out, int64_t runs, int64_t values) { \
        widen_panel(&name##_layout, panel, runs * values, out); \
    } \
    static void multiply_##name(sampan_context *context, int thread, const gemm_block *block) { \
        multiply_narrow(context, thread, block, &name##_layout); \
    }
DEFINE_HALVES(f16, SAMPAN_CODING_FLOAT16)
DEFINE_HALVES(bf16_weights, SAMPAN_CODING_BFLOAT16)

FORMAT(f16, .item_values = 1, .item_bytes = 4, .whole_panel_bytes = halves_panel_bytes, .pack = pack_f16,
       .unpack = unpack_f16);
FORMAT(bf16_weights, .item_values = 1, .item_bytes = 4, .whole_panel_bytes = halves_panel_bytes,
       .pack = pack_bf16_weights, .unpack = unpack_bf16_weights);

TILE(f16_fma, f16, .rows = TILE_ROWS, .columns = TILE_COLUMNS, .multiply_block = multiply_f16);
TILE(bf16_fma, bf16_weights, .rows = TILE_ROWS, .columns = TILE_COLUMNS, .multiply_block = multiply_bf16_weights);

/* The vector at `index` of `count` floats at any alignment, filled up with zeros. */
INLINE uvec floats_at(const void *in, int64_t index, int64_t count) {
    const char *from = (const char *)in + index * FLOAT_BYTES;
    if (count - index >= LANES) return load_words(from);
    float last[LANES] = {0};
    return load_words(memcpy(last, from, (size_t)(count - index) * sizeof(float)));
}

/* Finds the 16-bit types that would change one of some floats. */
typedef struct {
    const void *in;
    uint32_t *changed; /* for both codings: it is made nonzero, or left as it is */
    int64_t count;
} sampan_survey_halves_args;

KERNEL(survey_halves) {
    (void)context;
    uvec in_f16 = {0}, in_bf16 = {0};
    for (int64_t i = 0; i < args->count; i += LANES) {
        const uvec bits = floats_at(args->in, i, args->count);
        uint16_t halves[LANES];
        store_shorts(halves, cut_to_halves((vec)bits));
        const uvec is_nan = (uvec)((ivec)(bits & 0x7fffffff) > 0x7f800000); /* whose bits conversions may change */
        in_f16 |= (bits ^ (uvec)load_halves(halves)) | is_nan, in_bf16 |= bits << 16 | is_nan;
    }
    args->changed[SAMPAN_CODING_FLOAT16] |= any_lane((ivec)in_f16 != 0);
    args->changed[SAMPAN_CODING_BFLOAT16] |= any_lane((ivec)in_bf16 != 0);
}

/* Floats to 16 bits, as they lie. For float16 they must be exact. */
typedef struct {
    const void *in;
    void *out;
    int64_t count, coding;
} sampan_to_halves_args;

/* The largest floats stay finite, since a table of masks may hold them. */
INLINE uvec to_finite_bf16(vec x) { return (uvec)choose(vabs(x) > 0x1.fep127f, x, (vec)round_to_bf16(x)) >> 16; }

KERNEL(to_halves) {
    (void)context;
    for (int64_t i = 0; i < args->count; i += LANES) {
        const vec x = (vec)floats_at(args->in, i, args->count);
        uint16_t halves[LANES], *out = (uint16_t *)args->out + i;
        store_shorts(args->count - i < LANES ? halves : out,
                     args->coding == SAMPAN_CODING_FLOAT16 ? cut_to_halves(x) : to_finite_bf16(x));
        if (args->count - i < LANES) memcpy(out, halves, 2 * (size_t)(args->count - i));
    }
}
