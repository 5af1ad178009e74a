/* Matrix products and attention. A part of sampan.h. */

/* [groups, depth..., columns] to panels: [groups, columns / SAMPAN_PANEL, depth, SAMPAN_PANEL]. */
typedef struct {
    const void *in;     /* float32, at any alignment */
    const float *scale; /* null, or a factor for each column of each group */
    float *out;
    int64_t groups, group_stride, columns, column_stride;
    int64_t depths[4], depth_strides[4];
    int64_t paired; /* rounds to bfloat16, and makes one word of each two along the last depth axis */
} sampan_pack_args;

/* Rounds rows to bfloat16, two to a word: the left side of a `paired` product, whose sizes then count words. */
typedef struct {
    const float *in;
    float *out;
    int64_t rows, length;
} sampan_pair_args;

/* Rows times packed weights. */
typedef struct {
    const float *in, *panels;
    float *out;
    int64_t rows, depth, columns, in_stride, out_stride, paired;
    sampan_epilogue epilogue;
} sampan_linear_args;

/* Matrices under two batch axes. */
typedef struct {
    float *data;
    int64_t strides[4];
} sampan_matrices;

/* The rows of `a` and `out` are contiguous. */
typedef struct {
    sampan_matrices a, b, out;
    int64_t batch[2];
    int64_t rows, depth, columns;
} sampan_matmul_args;

/* softmax(query * key * scale + mask) * value. `key` is [depth, keys]; it and `value` may have any strides. */
typedef struct {
    sampan_matrices query, key, value, mask, out;
    int64_t batch[2];
    int64_t queries, keys, depth, value_depth;
    double scale, cap;        /* a cap above 0 squeezes the scaled scores to cap * tanh(score / cap) */
    int64_t zero_masked_rows; /* a row whose softmax is NaN gives zeros */
    int64_t zero_hidden_rows; /* a key whose mask is -infinity does not count, and a row without keys gives zeros */
    int64_t paired;           /* both products round their operands to bfloat16 */
} sampan_attention_args;

/* Turns the first `pairs` pairs of each row of [batch, tokens, heads, depth] by angles of [batch, tokens, pairs]. */
typedef struct {
    const float *in, *cosines, *sines;
    float *out;
    int64_t batch, tokens, heads, depth, pairs, interleaved;
    int64_t in_strides[3], out_strides[3];
} sampan_rotate_args;
