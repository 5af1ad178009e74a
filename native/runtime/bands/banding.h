/* How a step can be cut into parts that give the same bits as the whole, and which bytes each part touches.
 * A kernel says so in its BANDS, with the functions here. These take the addresses of its arguments' fields. */
#pragma once

#include "runtime.h"

enum { MOST_BANDED_OPERANDS = SAMPAN_MAP_INPUTS + 1, MOST_BANDED_WORDS = 256, FLOAT_BYTES = sizeof(float) };

/* A tensor of which a part touches only some rows. Strides count bytes, and none is negative. */
typedef struct {
    int64_t word; /* of its pointer, counted from the step's first */
    int64_t image_stride, row_stride, row_bytes;
    bool picks_rows; /* the step's window or table picks its rows; otherwise they are the step's own */
} banded_operand;

/* Row r reads `span` of the input's `*rows`, from r * stride - *pad on. */
typedef struct {
    const int64_t *rows, *pad;
    int64_t stride, span;
} row_window;

/* Row r reads the `taps` rows that are listed from indices[r * taps] on. They ascend, also from row to row. */
typedef struct {
    const int64_t *indices;
    int64_t taps;
} row_table;

/* A step works through `images` times `rows` units. One that cannot be cut has one unit and no operands. */
typedef struct banding {
    const int64_t *words;
    int64_t images, rows;
    const int64_t *image_count, *row_count; /* the words that hold them */
    int64_t tile;                           /* a part begins at a multiple of this row */
    int64_t weight_bytes;                   /* what every part reads again */
    row_window window;
    row_table table;
    int operand_count;
    banded_operand operands[MOST_BANDED_OPERANDS];
} banding;

/* Names the fields that count the images and the rows of each. A null one stands for 1. */
void cut_along(banding *cut, const int64_t *images, const int64_t *rows);
/* Adds the tensor behind the field `pointer`. Sizes count elements of `item` bytes. */
banded_operand *cut_operand(banding *cut, const void *pointer, int64_t item, int64_t image_stride, int64_t row_stride,
                            int64_t row_items);
/* Adds a tensor that lies as an earlier one does. */
void cut_alike(banding *cut, const void *pointer, const void *earlier);
/* All that a kernel needs which turns each dense row of floats into another. */
void cut_dense_rows(banding *cut, const int64_t *rows, const void *in, int64_t in_length, const void *out,
                    int64_t out_length);
/* Adds a tensor of a loop nest, whose first two axes are the images and the rows. */
void cut_nest(banding *cut, const void *pointer, int64_t item, int64_t rank, const int64_t *shape,
              const int64_t *strides);
/* How many elements these axes span; negative if one runs backwards, which keeps the step whole. */
int64_t items_spanned(int64_t rank, const int64_t *shape, const int64_t *strides);
