/* Moves blocks between a tensor's own type and the type that a map computes in: float32, float64 or int64. */
#pragma once

#include "kernel.h"

typedef struct {
    void *data;
    int64_t dtype, offset, row_stride, column_stride, rows, columns;
} tensor_block;

#define read_block FOR_ISA(read_block)
void read_block(const tensor_block *from, int64_t domain, void *dense);

#define write_block FOR_ISA(write_block)
void write_block(const tensor_block *to, int64_t domain, const void *dense);
