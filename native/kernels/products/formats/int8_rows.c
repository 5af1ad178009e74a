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

static void gather_rows(const gemm_block *block, uint8_t *out, int64_t stride) {
    for (int64_t row = 0; row < block->rows; row++) {
        for (int64_t tap = 0; tap < block->taps; tap++) {
            const void *run = block->pointers ? block->pointers[tap * block->rows + row]
                                              : (const uint8_t *)block->in + row * block->in_stride;
            memcpy(out + row * stride + tap * block->depth, run, (size_t)block->depth);
        }
    }
}

static void sum_rows(const gemm_block *block, uint8_t to_unsigned, uint32_t *sums) {
    for (int64_t row = 0; row < block->rows; row++) {
        const uint8_t *bytes = (const uint8_t *)block->in + row * block->in_stride;
        uint32_t sum = 0;
        for (int64_t k = 0; k < block->depth; k++) sum += bytes[k] ^ to_unsigned;
        sums[row] = sum - to_unsigned * (uint32_t)block->depth;
    }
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
    if (q->weight_zero) sum_rows(block, is_signed ? 0x80 : 0, room), block->row_terms = room;
}

const operand_form unsigned_rows = {room_bytes, prepare_rows}, signed_rows = {room_bytes, prepare_rows};
