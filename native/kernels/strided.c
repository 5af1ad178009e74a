#include "strided.h"

void merge_axes(loop_nest *nest, int64_t rank, const int64_t *shape, int tensors, const int64_t *const *strides) {
    int kept = 0;
    for (int64_t axis = rank - 1; axis >= 0; axis--) {
        if (shape[axis] == 1) continue;
        bool follows = kept > 0;
        for (int t = 0; follows && t < tensors; t++)
            follows = strides[t][axis] == nest->strides[t][kept - 1] * nest->shape[kept - 1];
        if (follows) {
            nest->shape[kept - 1] *= shape[axis];
            continue;
        }
        for (int t = 0; t < tensors; t++) nest->strides[t][kept] = strides[t][axis];
        nest->shape[kept++] = shape[axis];
    }
    for (; kept < 2; kept++) {
        nest->shape[kept] = 1;
        for (int t = 0; t < tensors; t++) nest->strides[t][kept] = 1;
    }
    nest->rank = kept, nest->tensors = tensors;
}

void cut_blocks(loop_nest *nest, int64_t most_columns, int64_t most_elements) {
    nest->block_columns = min64(nest->shape[0], even_block(nest->shape[0], most_columns, PANEL));
    nest->block_rows = clamp64(most_elements / nest->block_columns, 1, nest->shape[1]);
    nest->column_blocks = ceil_div(nest->shape[0], nest->block_columns);
    nest->row_blocks = ceil_div(nest->shape[1], nest->block_rows);
    nest->blocks = nest->column_blocks * nest->row_blocks;
    for (int axis = 2; axis < nest->rank; axis++) nest->blocks *= nest->shape[axis];
}

static void locate(const loop_nest *nest, nest_block *block) {
    block->columns = min64(nest->block_columns, nest->shape[0] - block->position[0]);
    block->rows = min64(nest->block_rows, nest->shape[1] - block->position[1]);
    for (int t = 0; t < nest->tensors; t++) {
        int64_t offset = block->position[0] * nest->strides[t][0] + block->position[1] * nest->strides[t][1];
        for (int axis = 2; axis < nest->rank; axis++) offset += block->position[axis] * nest->strides[t][axis];
        block->offsets[t] = offset;
    }
}

nest_block find_block(const loop_nest *nest, int64_t index) {
    nest_block block;
    block.position[0] = index % nest->column_blocks * nest->block_columns, index /= nest->column_blocks;
    block.position[1] = index % nest->row_blocks * nest->block_rows, index /= nest->row_blocks;
    for (int axis = 2; axis < nest->rank; axis++)
        block.position[axis] = index % nest->shape[axis], index /= nest->shape[axis];
    locate(nest, &block);
    return block;
}

void next_block(const loop_nest *nest, nest_block *block) {
    for (int axis = 0; axis < nest->rank; axis++) {
        block->position[axis] += axis == 0 ? nest->block_columns : axis == 1 ? nest->block_rows : 1;
        if (block->position[axis] < nest->shape[axis]) break;
        block->position[axis] = 0;
    }
    locate(nest, block);
}

typedef uint32_t word __attribute__((aligned(1), may_alias));
typedef uint32_t four_words __attribute__((vector_size(16), aligned(1), may_alias));

#if defined(__clang__)
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (four_words){__VA_ARGS__})
#endif

INLINE void transpose_4x4(const word *in, int64_t in_stride, word *out, int64_t out_stride) {
    four_words row[4], pairs[4];
    UNROLLED_FOR (int i = 0; i < 4; i++) row[i] = *(const four_words *)(in + i * in_stride);
    UNROLLED_FOR (int i = 0; i < 4; i += 2) {
        pairs[i] = SHUFFLE(row[i], row[i + 1], 0, 4, 1, 5);
        pairs[i + 1] = SHUFFLE(row[i], row[i + 1], 2, 6, 3, 7);
    }
    UNROLLED_FOR (int i = 0; i < 2; i++) {
        *(four_words *)(out + 2 * i * out_stride) = SHUFFLE(pairs[i], pairs[i + 2], 0, 1, 4, 5);
        *(four_words *)(out + (2 * i + 1) * out_stride) = SHUFFLE(pairs[i], pairs[i + 2], 2, 3, 6, 7);
    }
}

INLINE void interleave(const int planes, const word *restrict in, int64_t plane_stride, word *restrict out,
                       int64_t rows) {
    for (int64_t row = 0; row < rows; row++)
        UNROLLED_FOR (int plane = 0; plane < planes; plane++)
            out[row * planes + plane] = in[plane * plane_stride + row];
}

INLINE void copy_singly(const word *restrict in, int64_t row_stride, int64_t column_stride, word *restrict out,
                        int64_t out_stride, int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; row++)
        for (int64_t column = 0; column < columns; column++)
            out[row * out_stride + column] = in[row * row_stride + column * column_stride];
}

void copy_words(const void *from, int64_t row_stride, int64_t column_stride, void *to, int64_t out_stride, int64_t rows,
                int64_t columns) {
    const word *in = from;
    word *out = to;
    if (column_stride == 1) {
        copy_singly(in, row_stride, 1, out, out_stride, rows, columns);
    } else if (column_stride == 0) {
        copy_singly(in, row_stride, 0, out, out_stride, rows, columns);
    } else if (row_stride != 1) {
        copy_singly(in, row_stride, column_stride, out, out_stride, rows, columns);
    } else if (columns == 3 && out_stride == 3) {
        interleave(3, in, column_stride, out, rows);
    } else {
        int64_t whole_rows = rows / 4 * 4, whole_columns = columns / 4 * 4;
        for (int64_t row = 0; row < whole_rows; row += 4)
            for (int64_t column = 0; column < whole_columns; column += 4)
                transpose_4x4(in + column * column_stride + row, column_stride, out + row * out_stride + column,
                              out_stride);
        if (whole_columns < columns)
            copy_singly(in + whole_columns * column_stride, 1, column_stride, out + whole_columns, out_stride,
                        whole_rows, columns - whole_columns);
        if (whole_rows < rows)
            copy_singly(in + whole_rows, 1, column_stride, out + whole_rows * out_stride, out_stride, rows - whole_rows,
                        columns);
    }
}
