/* How a step can be cut into parts that give the same bits as the whole, and which bytes each part touches. */
#ifndef SAMPAN_GEOMETRY_H
#define SAMPAN_GEOMETRY_H

#include "kernel_list.h"
#include "runtime.h"

#define NUMBER_KERNEL(name) KERNEL_##name,
enum { FOR_EACH_KERNEL(NUMBER_KERNEL) };

enum { MOST_OPERANDS = SAMPAN_MAP_INPUTS + 1 };

/* Strides count bytes, and none is negative. */
typedef struct {
    int64_t word; /* of its pointer, counted from the step's first */
    bool writes;
    int64_t image_stride, row_stride, row_bytes;
    bool picks_rows; /* the step's window or table picks its rows; otherwise they are the step's own */
} operand;

/* A step works through `images` times `rows` units. A kernel that cannot be cut has one unit and no operands. */
typedef struct {
    const int64_t *words;
    int64_t images, rows;
    int64_t tile; /* a part begins at a multiple of this row */
    int64_t weight_bytes;
    const int64_t *image_count, *row_count; /* the words that hold them */
    const sampan_axis *window;
    int64_t span; /* of the rows that the window reads for one of the step's */
    const sampan_sampling *table;
    int operand_count;
    operand operands[MOST_OPERANDS];
} geometry;

/* `words` are a step with its sizes and the addresses of its tables filled in. No pointer that it has is null. */
void describe_step(const int64_t *words, geometry *step);

/* The lowest offset that the units from `begin` on touch, and the end of what those before `end` touch. */
int64_t first_byte(const geometry *step, const operand *tensor, int64_t begin);
int64_t end_byte(const geometry *step, const operand *tensor, int64_t end);

/* A part is whole images, or rows of one. These give its sizes to a copy of the step, and move a pointer to it. */
void narrow_step(const geometry *step, int64_t begin, int64_t end, int64_t *copy);
int64_t part_offset(const geometry *step, const operand *tensor, int64_t begin);

#endif
