#include "elementwise/convert.h"

/* out[i] = *start + i * *delta */
typedef struct {
    const void *start, *delta;
    void *out;
    int64_t count, dtype;
} sampan_range_args;

enum { BLOCK = 256 };

KERNEL(range) {
    (void)context;
    const bool floats = args->dtype == SAMPAN_FLOAT32 || args->dtype == SAMPAN_FLOAT16 || args->dtype == SAMPAN_FLOAT64;
    const int64_t domain = floats ? SAMPAN_FLOAT64 : SAMPAN_INT64;
    union {
        double real;
        int64_t whole;
    } start, delta, block[BLOCK];
    read_block(&(tensor_block){(void *)args->start, args->dtype, 0, 0, 1, 1, 1}, domain, &start);
    read_block(&(tensor_block){(void *)args->delta, args->dtype, 0, 0, 1, 1, 1}, domain, &delta);
    for (int64_t first = 0; first < args->count; first += BLOCK) {
        const int64_t count = min64(BLOCK, args->count - first);
        for (int64_t i = 0; i < count; i++) {
            if (floats)
                block[i].real = start.real + (double)(first + i) * delta.real;
            else
                block[i].whole = (int64_t)((uint64_t)start.whole + (uint64_t)(first + i) * (uint64_t)delta.whole);
        }
        write_block(&(tensor_block){args->out, args->dtype, first, 0, 1, 1, count}, domain, block);
    }
}
