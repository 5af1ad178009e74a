#include "kernel.h"

typedef struct {
    const uint8_t *in;
    int64_t *out;
    int64_t size;
} sampan_count_nonzero_args;

/* The coordinates, as [rank, count], of the first `count` elements that are true. */
typedef struct {
    const uint8_t *in;
    int64_t *out;
    int64_t size, count, rank;
    int64_t shape[SAMPAN_RANK];
} sampan_nonzero_args;

KERNEL(count_nonzero) {
    (void)context;
    int64_t count = 0;
    for (int64_t i = 0; i < args->size; i++) count += args->in[i] != 0;
    *args->out = count;
}

KERNEL(nonzero) {
    (void)context;
    const int64_t last = args->rank - 1, length = args->shape[last], count = args->count;
    int64_t found = 0, *columns = args->out + last * count;
    for (int64_t row = 0; row * length < args->size; row++) {
        const uint8_t *in = args->in + row * length;
        const int64_t first = found;
        for (int64_t i = 0; i < length && found < count; i++) {
            columns[found] = i; /* kept only if `found` moves on */
            found += in[i] != 0;
        }
        for (int64_t axis = last - 1, rest = row; first < found && axis >= 0; rest /= args->shape[axis--]) {
            const int64_t coordinate = rest % args->shape[axis];
            for (int64_t i = first; i < found; i++) args->out[axis * count + i] = coordinate;
        }
    }
}
