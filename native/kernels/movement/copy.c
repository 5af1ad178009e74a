/* Copies between any two layouts: transposes, slices, broadcasts and concatenation all end here. */
#include "strided.h"

typedef struct {
    const void *in;
    void *out;
    int64_t item_bytes, rank;
    int64_t shape[SAMPAN_RANK], in_strides[SAMPAN_RANK], out_strides[SAMPAN_RANK];
} sampan_copy_args;

enum { IN, OUT, BLOCK_ELEMENTS = 4096, TRANSPOSED_COLUMNS = 32 };

typedef struct {
    const sampan_copy_args *args;
    loop_nest nest;
} copy_job;

INLINE void copy_items(const size_t bytes, const char *in, char *out, const loop_nest *nest, const nest_block *block) {
    const int64_t in_step = nest->strides[IN][0] * (int64_t)bytes, out_step = nest->strides[OUT][0] * (int64_t)bytes;
    for (int64_t row = 0; row < block->rows; row++) {
        const char *from = in + row * nest->strides[IN][1] * (int64_t)bytes;
        char *to = out + row * nest->strides[OUT][1] * (int64_t)bytes;
        if (in_step == (int64_t)bytes && out_step == in_step)
            memcpy(to, from, (size_t)block->columns * bytes);
        else
            for (int64_t column = 0; column < block->columns; column++)
                memcpy(to + column * out_step, from + column * in_step, bytes);
    }
}

RANGE(copy_blocks, copy_job) {
    const loop_nest *nest = &job->nest;
    const int64_t bytes = job->args->item_bytes;
    for (nest_block block = find_block(nest, begin); begin < end; begin++, next_block(nest, &block)) {
        const char *in = (const char *)job->args->in + block.offsets[IN] * bytes;
        char *out = (char *)job->args->out + block.offsets[OUT] * bytes;
        if (bytes == 4 && nest->strides[OUT][0] == 1)
            copy_words(in, nest->strides[IN][1], nest->strides[IN][0], out, nest->strides[OUT][1], block.rows,
                       block.columns);
        else if (bytes == 1)
            copy_items(1, in, out, nest, &block);
        else if (bytes == 2)
            copy_items(2, in, out, nest, &block);
        else if (bytes == 4)
            copy_items(4, in, out, nest, &block);
        else if (bytes == 8)
            copy_items(8, in, out, nest, &block);
        else
            copy_items((size_t)bytes, in, out, nest, &block);
    }
}

static void swap(int64_t *values, int a, int b) {
    int64_t first = values[a];
    values[a] = values[b], values[b] = first;
}

BANDS(copy) {
    cut_nest(cut, &args->in, args->item_bytes, args->rank, args->shape, args->in_strides);
    cut_nest(cut, &args->out, args->item_bytes, args->rank, args->shape, args->out_strides);
}

KERNEL(copy, .bands = copy_bands) {
    copy_job job;
    job.args = args;
    loop_nest *nest = &job.nest;
    merge_axes(nest, args->rank, args->shape, 2, (const int64_t *[]){args->in_strides, args->out_strides});
    bool transposes = false;
    /* A block whose rows follow the input's contiguous axis uses whole cache lines on both sides. */
    for (int axis = 1; axis < nest->rank && nest->strides[IN][0] > 1 && !transposes; axis++) {
        if (nest->strides[IN][axis] != 1 || nest->shape[axis] == 1) continue;
        swap(nest->shape, 1, axis), swap(nest->strides[IN], 1, axis), swap(nest->strides[OUT], 1, axis);
        transposes = true;
    }
    cut_blocks(nest, transposes ? TRANSPOSED_COLUMNS : BLOCK_ELEMENTS, BLOCK_ELEMENTS);
    double elements = (double)(nest->block_rows * nest->block_columns);
    parallel_for(context, nest->blocks, 20 + elements * (transposes ? 0.7 : 0.25), copy_blocks, &job);
}
