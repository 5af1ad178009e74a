/* Copies, gathers, scatters and selections. A part of sampan.h. */

typedef struct {
    const void *in;
    void *out;
    int64_t item_bytes, rank;
    int64_t shape[SAMPAN_RANK], in_strides[SAMPAN_RANK], out_strides[SAMPAN_RANK];
} sampan_copy_args;

/* [outer, length, row] to [outer, count, row]. A negative index counts from the end if `wraps`. */
typedef struct {
    const void *in, *indices;
    void *out;
    int64_t outer, length, count, row_bytes, index_bytes, wraps;
} sampan_gather_args;

/* Pairs each of the dense `rows` with a row of `table`. That row lies at the position in `shape` times
 * `table_strides`, plus the tuple of indices at that position times `steps`. Negative indices count from `limits`. */
typedef struct {
    void *table, *indices, *rows;
    int64_t rank, components, index_bytes, item_bytes, row_items;
    int64_t shape[SAMPAN_RANK], table_strides[SAMPAN_RANK], index_strides[SAMPAN_RANK];
    int64_t limits[SAMPAN_RANK], steps[SAMPAN_RANK];
} sampan_gather_at_args;

/* `function` is identity, or add, mul, min or max on float32, int32 or int64. */
typedef struct {
    sampan_gather_at_args at;
    int64_t function, dtype;
} sampan_scatter_at_args;

/* The best `count` of each row, best first. NaN is larger than any number, and the earlier one wins a tie. */
typedef struct {
    void *in, *values;
    int64_t *indices;
    int64_t rows, length, count, smallest, dtype, item_bytes;
} sampan_top_k_args;

typedef struct {
    const uint8_t *in;
    int64_t *out;
    int64_t size;
} sampan_count_nonzero_args;

/* The coordinates, as [rank, count], of the first `count` elements that are true. */
typedef struct {
    const uint8_t *in;
    int64_t *out;
    int64_t size, count, rank;
    int64_t shape[SAMPAN_RANK];
} sampan_nonzero_args;
