/* Rows picked by index or by a table of runs. Neighbouring threads copy neighbouring words of a row. */
#include "indexing.cuh"
#include "kernel.cuh"

DEVICE int64_t index_at(const void *indices, int64_t bytes, int64_t at) {
    return bytes == 8 ? ((const int64_t *)indices)[at] : ((const int32_t *)indices)[at];
}

template <class Word>
__global__ void gather_rows(SHARED_ARGUMENT sampan_gather_args args, Divisor words, Divisor count, FaultReporter fail) {
    for (int64_t index : threads_along_x(args.outer * args.count * words.value)) {
        int64_t table = index;
        const int64_t word = words.split(table), given = index_at(args.indices, args.index_bytes, count.split(table));
        const int64_t row = given < 0 && args.wraps ? given + args.length : given;
        const bool valid = row >= 0 && row < args.length;
        if (!valid) fail(given, args.length);
        ((Word *)args.out)[index] =
            valid ? ((const Word *)args.in)[(table * args.length + row) * words.value + word] : Word{};
    }
}

KERNEL(gather) {
    const int64_t bytes = alignment(16, args.in, args.out, args.row_bytes), words = args.row_bytes / bytes;
    with_word(bytes, [&](auto word) {
        launch(context, gather_rows<decltype(word)>, {args.outer * args.count * words}, BLOCK, args, Divisor(words),
               Divisor(args.count), context.reporter());
    });
}

template <class Item>
__global__ void gather_items(SHARED_ARGUMENT sampan_gather_at_args args, SHARED_ARGUMENT Nest<2> nest, int64_t count,
                             FaultReporter fail) {
    for (int64_t index : threads_along_x(count)) {
        int64_t offsets[2];
        nest.locate(index, offsets);
        bool valid = true;
        for (int64_t i = 0; valid && i < args.at.components; i++) {
            const int64_t given = index_at(args.at.indices, args.at.index_bytes, offsets[1] + i),
                          limit = args.at.limits[i];
            valid = given >= -limit && given < limit;
            if (valid)
                offsets[0] += (given < 0 ? given + limit : given) * args.at.steps[i];
            else
                fail(given, limit);
        }
        ((Item *)args.rows)[index] = valid ? ((const Item *)args.table)[offsets[0]] : Item{};
    }
}

KERNEL(gather_at) {
    Nest<2> nest;
    int64_t count = args.at.row_items;
    nest.wrap(args.at.row_items, {1, 0});
    for (int64_t axis = args.at.rank - 1; axis >= 0; axis--) {
        nest.wrap(args.at.shape[axis], {args.at.table_strides[axis], args.at.index_strides[axis]});
        count *= args.at.shape[axis];
    }
    with_word(args.at.item_bytes, [&](auto item) {
        launch(context, gather_items<decltype(item)>, {count}, BLOCK, args, nest, count, context.reporter());
    });
}

template <class Word> __global__ void copy_each_run(SHARED_ARGUMENT sampan_copy_runs_args args, Divisor words) {
    for (int64_t run : threads_along_y(args.count)) {
        const int64_t from = args.runs[3 * run], to = args.runs[3 * run + 1];
        for (int64_t index : threads_along_x(args.runs[3 * run + 2] * words.value)) {
            int64_t row = index;
            const int64_t word = words.split(row);
            ((Word *)args.out)[to * words.value + index] =
                ((const Word *)args.in)[(from + row * args.step) * words.value + word];
        }
    }
}

KERNEL(copy_runs) {
    if (args.count == 0) return;
    const int64_t bytes = alignment(16, args.in, args.out, args.row_bytes), words = args.row_bytes / bytes;
    const int64_t typical = max64(1, args.rows / args.count) * words;
    with_word(bytes, [&](auto word) {
        launch(context, copy_each_run<decltype(word)>, {typical, args.count}, dim3(WARP, BLOCK / WARP), args,
               Divisor(words));
    });
}
