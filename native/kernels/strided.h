/* Walks over tensors with arbitrary strides. */
#pragma once

#include "kernel.h"

enum { MOST_TENSORS = SAMPAN_MAP_INPUTS + 1 };

/* Nested loops over several tensors, innermost first: axis 0 is a block's columns and axis 1 its rows. */
typedef struct {
    int rank, tensors;
    int64_t shape[SAMPAN_RANK], strides[MOST_TENSORS][SAMPAN_RANK];
    int64_t block_columns, block_rows, column_blocks, row_blocks, blocks;
} loop_nest;

#define merge_axes FOR_ISA(merge_axes)
/* Drops axes of size 1 and merges those that follow each other in every tensor. At least two axes remain. */
void merge_axes(loop_nest *nest, int64_t rank, const int64_t *shape, int tensors, const int64_t *const *strides);

#define cut_blocks FOR_ISA(cut_blocks)
void cut_blocks(loop_nest *nest, int64_t most_columns, int64_t most_elements);

typedef struct {
    int64_t rows, columns, offsets[MOST_TENSORS];
    int64_t position[SAMPAN_RANK];
} nest_block;

#define find_block FOR_ISA(find_block)
nest_block find_block(const loop_nest *nest, int64_t index);

#define next_block FOR_ISA(next_block)
void next_block(const loop_nest *nest, nest_block *block);

#define copy_words FOR_ISA(copy_words)
/* Copies a matrix of 4-byte items at any alignment, to rows that are contiguous. */
void copy_words(const void *in, int64_t row_stride, int64_t column_stride, void *out, int64_t out_stride, int64_t rows,
                int64_t columns);
