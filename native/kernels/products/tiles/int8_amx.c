/* The unit multiplies bytes of either sign and gathers its own rows, so a form is needed only for their sums. */
#include "products/amx/amx.h"
#include "products/formats/int8.h"

#if LANES == 16
enum { LEAST_ROWS = 5, LEAST_DEPTH = 16 };

static void multiply_block(sampan_context *context, int thread, const gemm_block *block) {
    const sampan_quantization *q = block->parameters;
    const bool is_signed = q->in_dtype == SAMPAN_INT8;
    gemm_tile tile = *block->tile;
    tile.form = is_signed ? &signed_rows : &unsigned_rows;
    gemm_block own = *block, flat;
    own.tile = &tile;
    const amx_product p = {.block = &own,
                           .items = is_signed ? AMX_INT8 : AMX_UINT8,
                           .weights = (const char *)((const int8_panel *)own.panels)->blocks,
                           .panel_stride = panel_bytes(tile.format, own.taps * own.depth),
                           .finish = tile.finish,
                           .finished = &flat};
    const int64_t bytes = amx_room_bytes(context, &p);
    char *room = product_scratch(context, thread, bytes + (q->weight_zero ? tile.form->room_bytes(&own) : 0));
    if (!room) return;
    if (q->weight_zero) tile.form->prepare(&own, room + bytes);
    flat = own, flat.taps = 1, flat.depth = own.taps * own.depth;
    multiply_on_amx(context, &p, room);
}

static int priority(const sampan_context *context, gemm_sizes sizes) {
    return context->extensions & AMX && sizes.rows >= LEAST_ROWS && sizes.depth >= LEAST_DEPTH ? AMX_PRIORITY : 0;
}

TILE(int8_amx, int8, .form = &unsigned_rows, .priority = priority, .finish = finish_int8,
     AMX_TILE_FIELDS(multiply_block));
#else
NO_TILE(int8_amx);
#endif
