/* Strided copies. A contiguous one goes to the copy engines, so either side of it may be pinned host memory. */
#include "indexing.cuh"
#include "kernel.cuh"

enum { FROM, TO };
constexpr int TILE = 32, TILE_LINES = 8;

/* The nest counts bytes. */
template <class Word>
__global__ void copy_words(const char *in, char *out, SHARED_ARGUMENT Nest<2> nest, int64_t count) {
    for (int64_t index : threads_along_x(count)) {
        int64_t offsets[2];
        nest.locate(index, offsets);
        *(Word *)(out + offsets[TO]) = *(const Word *)(in + offsets[FROM]);
    }
}

/* Matrices whose rows are contiguous in the output, and whose columns are in the input. */
struct Transposition {
    Nest<2> matrices;
    int64_t count, rows, columns, in_column_stride, out_row_stride;
};

/* A tile passes through shared memory, so that both the reads and the writes are coalesced. */
template <class Word> __global__ void transpose(const char *in, char *out, SHARED_ARGUMENT Transposition job) {
    __shared__ Word tile[TILE][TILE + 1];
    for (int64_t matrix : blocks_along_z(job.count)) {
        int64_t offsets[2];
        job.matrices.locate(matrix, offsets);
        for (int64_t down : blocks_along_y(ceil_div(job.rows, TILE))) {
            for (int64_t across : blocks_along_x(ceil_div(job.columns, TILE))) {
                for (int line = threadIdx.y; line < TILE; line += TILE_LINES) {
                    const int64_t row = down * TILE + threadIdx.x, column = across * TILE + line;
                    if (row < job.rows && column < job.columns)
                        tile[line][threadIdx.x] =
                            ((const Word *)(in + offsets[FROM] + column * job.in_column_stride))[row];
                }
                __syncthreads();
                for (int line = threadIdx.y; line < TILE; line += TILE_LINES) {
                    const int64_t row = down * TILE + line, column = across * TILE + threadIdx.x;
                    if (row < job.rows && column < job.columns)
                        ((Word *)(out + offsets[TO] + row * job.out_row_stride))[column] = tile[threadIdx.x][line];
                }
                __syncthreads();
            }
        }
    }
}

static bool try_transposing(Context &context, const sampan_copy_args &args, const Nest<2> &nest) {
    int64_t rows = 1;
    while (rows < nest.rank && nest.strides[rows][FROM] != args.item_bytes) rows++;
    if (rows == nest.rank || nest.strides[0][TO] != args.item_bytes || nest.strides[0][FROM] == 0) return false;
    Transposition job = {
        {}, 0, nest.sizes[rows].value, nest.sizes[0].value, nest.strides[0][FROM], nest.strides[rows][TO]};
    if (min64(job.rows, job.columns) < TILE / 2) return false;
    for (int64_t axis = 1; axis < nest.rank; axis++)
        if (axis != rows) job.matrices.wrap(nest.sizes[axis].value, nest.strides[axis]);
    job.count = job.matrices.count();
    with_word(args.item_bytes, [&](auto word) {
        launch(context, transpose<decltype(word)>, {job.columns, ceil_div(job.rows, TILE) * TILE_LINES, job.count},
               dim3(TILE, TILE_LINES), (const char *)args.in, (char *)args.out, job);
    });
    return true;
}

KERNEL(copy) {
    const int64_t item = args.item_bytes;
    Nest<2> nest;
    for (int64_t axis = args.rank - 1; axis >= 0; axis--) {
        if (args.shape[axis] == 0) return;
        nest.wrap(args.shape[axis], {args.in_strides[axis] * item, args.out_strides[axis] * item});
    }
    int64_t word_bytes = item;
    if (nest.count() == 1 || (nest.strides[0][FROM] == item && nest.strides[0][TO] == item)) {
        const int64_t run = nest.sizes[0].value * item;
        if (nest.rank == 1)
            return CHECK(cudaMemcpyAsync, args.out, args.in, (size_t)run, cudaMemcpyDefault, context.stream);
        word_bytes = alignment(16, args.in, args.out, run);
        for (int64_t axis = 1; axis < nest.rank; axis++)
            word_bytes = alignment(word_bytes, nest.strides[axis][FROM], nest.strides[axis][TO]);
        nest.sizes[0] = Divisor(run / word_bytes), nest.strides[0][FROM] = nest.strides[0][TO] = word_bytes;
    } else if (try_transposing(context, args, nest)) {
        return;
    }
    with_word(word_bytes, [&](auto word) {
        launch(context, copy_words<decltype(word)>, {nest.count()}, BLOCK, (const char *)args.in, (char *)args.out,
               nest, nest.count());
    });
}
