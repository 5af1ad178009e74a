#include "products/amx/amx.h"

#if LANES == 16
enum { LEAST_ROWS = 3, LEAST_WORDS = 4 };

static void multiply_block(sampan_context *context, int thread, const gemm_block *block) {
    const amx_product p = float_product(block);
    char *room = product_scratch(context, thread, amx_room_bytes(context, &p));
    if (room) multiply_on_amx(context, &p, room);
}

static int priority(const sampan_context *context, gemm_sizes sizes) {
    return context->extensions & AMX && sizes.rows >= LEAST_ROWS && sizes.depth >= LEAST_WORDS ? AMX_PRIORITY : 0;
}

TILE(bf16_amx, bf16, .priority = priority, AMX_TILE_FIELDS(multiply_block));
#else
NO_TILE(bf16_amx);
#endif
