#ifndef SAMPAN_MATRICES_H
#define SAMPAN_MATRICES_H

#include "kernel.h"

/* A row of the matrix at position `index` of the flattened batch. */
INLINE float *matrix_row(const sampan_matrices *matrices, const int64_t batch[2], int64_t index, int64_t row) {
    const int64_t *strides = matrices->strides;
    return matrices->data + index / batch[1] * strides[0] + index % batch[1] * strides[1] + row * strides[2];
}

#endif
