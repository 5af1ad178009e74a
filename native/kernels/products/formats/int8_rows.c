/* The operand forms of bytes. These are cheap to move, so rows that cannot be read in place are gathered. */
#include "int8.h"

static int64_t room_bytes(const gemm_block *block) {
    return round_up(4 * block->rows, CACHE_LINE) + block->rows * round_up(block->taps * block->depth, 8);
}

static void flip_signs(const uint8_t *in, uint8_t *out, int64_t count) {
    const int64_t step = sizeof(uvec);
    int64_t i = 0;
    for (; i + step <= count; i += step) store_words(out + i, load_words(in + i) ^ 0x80808080);
    for (; i < count; i++) out[i] = in[i] ^ 0x80;
}

/* A short run is copied as its first and its last `piece` bytes, which may overlap. A long one has a `piece` of 0. */
INLINE void gather_in_pieces(const int64_t piece, const gemm_block block, uint8_t *out, int64_t stride) {
    for (int64_t row = 0; row < block.rows; row++) {
        for (int64_t tap = 0; tap < block.taps; tap++) {
            const uint8_t *run = left_run(&block, tap, row);
            uint8_t *to = out + row * stride + tap * block.depth;
            memcpy(to, run, (size_t)(piece ? piece : block.depth));
            memcpy(to + block.depth - piece, run + block.depth - piece, (size_t)piece);
        }
    }
}

static void gather_rows(const gemm_block *block, uint8_t *out, int64_t stride) {
    if (block->depth < 8 || block->depth > 32)
        gather_in_pieces(0, *block, out, stride);
    else if (block->depth < 16)
        gather_in_pieces(8, *block, out, stride);
    else
        gather_in_pieces(16, *block, out, stride);
}

static void sum_rows(gemm_block *block, uint8_t to_unsigned, uint32_t *sums) {
    if (!((const sampan_quantization *)block->parameters)->weight_zero) return;
    for (int64_t row = 0; row < block->rows; row++) {
        uint32_t sum = 0;
        for (int64_t tap = 0; tap < block->taps; tap++) {
            const uint8_t *bytes = left_run(block, tap, row);
            for (int64_t k = 0; k < block->depth; k++) sum += bytes[k] ^ to_unsigned;
        }
        sums[row] = sum - to_unsigned * (uint32_t)(block->taps * block->depth);
    }
    block->row_terms = sums;
}

static void prepare_rows(gemm_block *block, void *room) {
    const sampan_quantization *q = block->parameters;
    const bool is_signed = block->tile->form == &signed_rows, flips = is_signed != (q->in_dtype == SAMPAN_INT8);
    const int64_t depth = block->taps * block->depth, stride = round_up(depth, 8);
    const bool gathers = block->pointers || depth < stride || (flips && block->in_stride != stride);
    uint8_t *copy = (uint8_t *)room + round_up(4 * block->rows, CACHE_LINE);
    if (gathers) gather_rows(block, copy, stride);
    if (flips) flip_signs(gathers ? copy : block->in, copy, block->rows * stride);
    if (gathers || flips) block->in = copy, block->in_stride = stride;
    block->pointers = NULL, block->taps = 1, block->depth = depth;
    sum_rows(block, is_signed ? 0x80 : 0, room);
}

static void prepare_taps(gemm_block *block, void *room) {
    enum { LEAST_RUN = 32 };
    const sampan_quantization *q = block->parameters;
    if (q->in_dtype == SAMPAN_UINT8 && block->depth % 4 == 0 && block->depth >= LEAST_RUN)
        sum_rows(block, 0, room);
    else
        prepare_rows(block, room);
}

const operand_form unsigned_rows = {.room_bytes = room_bytes, .prepare = prepare_rows};
const operand_form signed_rows = {.room_bytes = room_bytes, .prepare = prepare_rows};
const operand_form unsigned_taps = {.room_bytes = room_bytes, .prepare = prepare_taps};
