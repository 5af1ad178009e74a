/* Reading and writing at computed positions. */
#include "elementwise/functions.h"

/* Pairs each of some dense rows with a row of a table. That row lies at the position in `shape` times
 * `table_strides`, plus the tuple of indices at that position times `steps`. Negative indices count from `limits`. */
typedef struct {
    const void *indices;
    int64_t rank, components, index_bytes, item_bytes, row_items;
    int64_t shape[SAMPAN_RANK], table_strides[SAMPAN_RANK], index_strides[SAMPAN_RANK];
    int64_t limits[SAMPAN_RANK], steps[SAMPAN_RANK];
} sampan_indexing;

typedef struct {
    const void *table;
    void *rows;
    sampan_indexing at;
} sampan_gather_at_args;

/* `function` is identity, or add, mul, min or max on float32, int32 or int64. */
typedef struct {
    void *table;
    const void *rows;
    sampan_indexing at;
    int64_t function, dtype;
} sampan_scatter_at_args;

typedef void (*row_action)(char *table_row, char *row, int64_t items, int64_t bytes);

INLINE int64_t index_at(const sampan_indexing *args, int64_t at) {
    return args->index_bytes == 8 ? ((const int64_t *)args->indices)[at] : ((const int32_t *)args->indices)[at];
}

/* Acts on each pair of rows, in the runs that the innermost axis makes. */
INLINE void visit_rows(sampan_context *context, const sampan_indexing *given, char *table, char *rows, int64_t begin,
                       int64_t end, const int64_t components, const int64_t bytes, row_action act) {
    const sampan_indexing args = *given; /* a copy, which no store can alias */
    const int64_t last = args.rank - 1;
    for (int64_t row = begin; row < end;) {
        int64_t base = 0, at = 0;
        for (int64_t axis = last, rest = row; axis >= 0; rest /= args.shape[axis--]) {
            base += rest % args.shape[axis] * args.table_strides[axis];
            at += rest % args.shape[axis] * args.index_strides[axis];
        }
        const int64_t stop = min64(end, round_up(row + 1, args.shape[last]));
        for (; row < stop; row++, base += args.table_strides[last], at += args.index_strides[last]) {
            int64_t offset = base;
            for (int64_t i = 0; i < components; i++) {
                const int64_t index = index_at(&args, at + i), limit = args.limits[i];
                if (index < -limit || index >= limit) {
                    fail_on_index(context, index, limit);
                    return;
                }
                offset += (index < 0 ? index + limit : index) * args.steps[i];
            }
            act(table + offset * args.item_bytes, rows + row * bytes, args.row_items, bytes);
        }
    }
}

INLINE void visit_any_rows(sampan_context *context, const sampan_indexing *args, char *table, char *rows, int64_t begin,
                           int64_t end, row_action act) {
    const int64_t bytes = args->row_items * args->item_bytes;
    if (args->components == 1 && bytes == 4)
        visit_rows(context, args, table, rows, begin, end, 1, 4, act);
    else
        visit_rows(context, args, table, rows, begin, end, args->components, bytes, act);
}

static int64_t row_count(const sampan_indexing *args) {
    int64_t rows = 1;
    for (int64_t axis = 0; axis < args->rank; axis++) rows *= args->shape[axis];
    return rows;
}

INLINE void read_row(char *table_row, char *row, int64_t items, int64_t bytes) {
    (void)items;
    memcpy(row, table_row, (size_t)bytes);
}

INLINE void write_row(char *table_row, char *row, int64_t items, int64_t bytes) {
    read_row(row, table_row, items, bytes);
}

RANGE(read_rows, sampan_gather_at_args) {
    visit_any_rows(context, &job->at, (char *)job->table, job->rows, begin, end, read_row);
}

KERNEL(gather_at) {
    parallel_for(context, row_count(&args->at), 5 + (double)(args->at.row_items * args->at.item_bytes) / 16, read_rows,
                 args);
}

#define COMBINER(name, type, result) \
    static void name(char *table_row, char *row, int64_t items, int64_t bytes) { \
        (void)bytes; \
        for (int64_t i = 0; i < items; i++) { \
            const type a = ((type *)table_row)[i], b = ((type *)row)[i]; \
            ((type *)table_row)[i] = result; \
        } \
    }

/* Integers wrap around, so they are added and multiplied without their sign. NaN wins every comparison. */
#define COMBINERS(type, wrapping) \
    COMBINER(add_##type, wrapping, a + b) \
    COMBINER(mul_##type, wrapping, (a * b)) \
    COMBINER(min_##type, type, a < b || isnan((double)a) ? a : b) \
    COMBINER(max_##type, type, a > b || isnan((double)a) ? a : b) \
    static row_action combiner_##type(int64_t function) { \
        if (function == SAMPAN_ADD) return add_##type; \
        return function == SAMPAN_MUL ? mul_##type : function == SAMPAN_MIN ? min_##type : max_##type; \
    }

COMBINERS(float, float)
COMBINERS(int32_t, uint32_t)
COMBINERS(int64_t, uint64_t)

/* On one thread, since several rows may go to one place. */
KERNEL(scatter_at) {
    const int64_t rows = row_count(&args->at);
    if (args->function == SAMPAN_IDENTITY) {
        visit_any_rows(context, &args->at, args->table, (char *)args->rows, 0, rows, write_row);
        return;
    }
    const row_action combine = args->dtype == SAMPAN_FLOAT32 ? combiner_float(args->function)
                               : args->dtype == SAMPAN_INT32 ? combiner_int32_t(args->function)
                                                             : combiner_int64_t(args->function);
    visit_any_rows(context, &args->at, args->table, (char *)args->rows, 0, rows, combine);
}
