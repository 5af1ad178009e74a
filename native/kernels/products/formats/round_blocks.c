/* Rounds rows to signed bytes with a scale for each block, once for all the products that read them. */
#include "narrow.h"

typedef struct {
    const float *in;
    float *out;
    int64_t rows, length;
    sampan_narrow layout; /* of the weights */
} sampan_round_blocks_args;

typedef uint64_t eight_bytes __attribute__((aligned(1), may_alias));

static void put_even_bytes_first(eight_bytes *words, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        uint64_t x = words[i], moved = (x ^ x >> 8) & 0x0000ff000000ff00;
        x ^= moved ^ moved << 8, moved = (x ^ x >> 16) & 0xffff0000;
        words[i] = x ^ moved ^ moved << 16;
    }
}

/* A value that is not finite makes the scale NaN. */
INLINE rounded_terms round_block(const float *in, int64_t count, uint8_t *out, int middle) {
    const float whole = 0x1.8p23f; /* adding it leaves the nearest integer in the lowest bits */
    vec sizes = {0}, sums = {0};
    for (int64_t i = 0; i < count; i += LANES) sizes = vmax(vabs(load_some(in + i, count - i)), sizes);
    const float largest = max_lanes(sizes), factor = largest > 1e-36f ? 127 / largest : 0;
    for (int64_t i = 0; i < count; i += LANES) {
        const vec shifted = load_some(in + i, count - i) * factor + whole;
        store_some_bytes(out + i, (uvec)shifted, count - i);
        sums += shifted - whole;
    }
    const float sum = sum_lanes(sums);
    return sum == sum ? (rounded_terms){largest / 127, sum, -middle * (int32_t)sum} : (rounded_terms){.scale = sum};
}

static int64_t row_words(const sampan_round_blocks_args *args) {
    return ceil_div(args->length, args->layout.block) * rounded_words(&args->layout);
}

RANGE(round_rows, sampan_round_blocks_args) {
    const int64_t block = job->layout.block, length = job->length, padded = round_up(length, block);
    const int middle = middle_code(job->layout.coding);
    for (int64_t row = begin; row < end; row++) {
        const float *in = job->in + row * length;
        uint8_t *bytes = (uint8_t *)(job->out + row * row_words(job));
        rounded_terms *terms = (rounded_terms *)(bytes + padded);
        for (int64_t k = 0; k < length; k += block) {
            const int64_t count = min64(block, length - k);
            *terms++ = count == 32 ? round_block(in + k, 32, bytes + k, middle) /* the usual size, unrolled */
                                   : round_block(in + k, count, bytes + k, middle);
        }
        memset(bytes + length, 0, (size_t)(padded - length));
        if (job->layout.coding == SAMPAN_CODING_NIBBLES) put_even_bytes_first((eight_bytes *)bytes, padded / 8);
    }
}

BANDS(round_blocks) { cut_dense_rows(cut, &args->rows, &args->in, args->length, &args->out, row_words(args)); }

KERNEL(round_blocks, .bands = round_blocks_bands) {
    parallel_for(context, args->rows, 10 + (double)args->length, round_rows, args);
}
