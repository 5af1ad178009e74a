#pragma once

#include "kernel.h"

/* Matrices under two batch axes. */
typedef struct {
    float *data;
    int64_t strides[4];
} sampan_matrices;

/* A row of the matrix at position `index` of the flattened batch. */
INLINE float *matrix_row(const sampan_matrices *matrices, const int64_t batch[2], int64_t index, int64_t row) {
    const int64_t *strides = matrices->strides;
    return matrices->data + index / batch[1] * strides[0] + index % batch[1] * strides[1] + row * strides[2];
}

/* Cuts a step along its two batch axes. */
static inline void cut_matrices(banding *cut, const sampan_matrices *matrices, const int64_t batch[2], int64_t rows,
                                int64_t columns) {
    cut_along(cut, batch, batch + 1);
    cut_operand(cut, &matrices->data, FLOAT_BYTES, matrices->strides[0], matrices->strides[1],
                items_spanned(2, (int64_t[]){rows, columns}, matrices->strides + 2));
}
