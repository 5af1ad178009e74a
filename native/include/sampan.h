/* The boundary between Python and C. cffi reads this very file, so it holds plain declarations only. */
#ifndef SAMPAN_H
#define SAMPAN_H

#include <stdint.h>

/* ---- Running ------------------------------------------------------------------------------------ */

enum sampan_status { SAMPAN_DONE, SAMPAN_PAUSED, SAMPAN_NO_MEMORY, SAMPAN_BAD_INDEX };

/* What a kernel needs from its device: a kernel set, threads, scratch memory. One for each calling thread. */
typedef struct sampan_context sampan_context;

/* Where a buffer lies: `offset` bytes past one of the plan's bases. */
typedef struct {
    int64_t base, offset;
} sampan_location;

/* Sets one argument word to a buffer's address plus a term. Buffer 0 lies at address 0, for plain sizes. */
typedef struct {
    int64_t word, buffer, term;
} sampan_patch;

typedef struct {
    int64_t *words;        /* each step is a kernel number followed by that kernel's arguments */
    const int64_t *starts; /* the first word of each step */
    int64_t step_count;
    const sampan_patch *patches;
    int64_t patch_count;
    const int64_t *terms;
    const sampan_location *locations;
    void **bases;
    double *seconds;              /* null, or receives the time of each step */
    int64_t step;                 /* where a paused or failed run stands */
    int64_t bad_index, bad_limit; /* the cause of SAMPAN_BAD_INDEX */
} sampan_plan;

/* The kernel sets that this CPU can run, fastest first; null past the last. */
const char *sampan_isa_name(int64_t index);
/* Whether this kernel set multiplies bfloat16 on this CPU. */
int sampan_has_bf16(const char *isa);
/* A kernel's number, or -1. */
int64_t sampan_find_kernel(const char *name);

/* Null if the kernel set cannot run here or memory is short. */
sampan_context *sampan_create_context(const char *isa, int64_t threads);
void sampan_destroy_context(sampan_context *context);
void sampan_release_scratch(sampan_context *context);

/* Runs from `first_step` to the end, or to the first step boundary past `seconds`. */
int sampan_run(sampan_context *context, sampan_plan *plan, int64_t first_step, double seconds);

/* ---- Memory ------------------------------------------------------------------------------------- */

/* A buffer is alive from step `first` to step `last`, both included. */
typedef struct {
    int64_t buffer, first, last, touches, size_term;
} sampan_lifetime;

enum sampan_priority { SAMPAN_LARGEST_FIRST, SAMPAN_BUSIEST_FIRST, SAMPAN_EARLIEST_FIRST };
enum sampan_base { SAMPAN_BASE_ABSOLUTE, SAMPAN_BASE_HOT, SAMPAN_BASE_COLD, SAMPAN_BASE_CALLER };

/* Places buffers in a hot region of at most `budget` bytes, and the rest in a cold one. Gives both sizes. */
int sampan_place(const sampan_lifetime *lifetimes, int64_t count, const int64_t *terms, int priority, int64_t budget,
                 sampan_location *locations, int64_t *region_bytes);

/* Zeroed pages, huge ones where the system has them. Null if there are none. */
void *sampan_map(int64_t bytes);
void sampan_unmap(void *memory, int64_t bytes);
/* Drops a range of a read-only file mapping from resident memory. It stays readable. */
void sampan_evict(const void *memory, int64_t bytes);

/* ---- The machine -------------------------------------------------------------------------------- */

int64_t sampan_usable_cores(void);
int64_t sampan_usable_memory(void);
/* 0 where it is unknown. */
int64_t sampan_cache_bytes(int level);

/* ---- Kernel arguments ---------------------------------------------------------------------------
 * The kernel `name` takes a `sampan_name_args`. Every field is one 64-bit word, so that any of them can
 * be patched. Strides count elements. No output is empty. */

#define SAMPAN_RANK 8
#define SAMPAN_PANEL 16
#define SAMPAN_MAP_INPUTS 6
#define SAMPAN_MAP_INSTRUCTIONS 12

enum sampan_dtype {
    SAMPAN_FLOAT32,
    SAMPAN_FLOAT16,
    SAMPAN_FLOAT64,
    SAMPAN_BOOL,
    SAMPAN_INT8,
    SAMPAN_UINT8,
    SAMPAN_INT16,
    SAMPAN_UINT16,
    SAMPAN_INT32,
    SAMPAN_UINT32,
    SAMPAN_INT64
};

enum sampan_function {
    /* One operand, with the parameters alpha and beta. */
    SAMPAN_IDENTITY,
    SAMPAN_CLIP,
    SAMPAN_HARD_SWISH,
    SAMPAN_HARD_SIGMOID,
    SAMPAN_LEAKY_RELU,
    SAMPAN_AFFINE,
    SAMPAN_SIGMOID,
    SAMPAN_SWISH,
    SAMPAN_GELU,
    SAMPAN_GELU_TANH,
    SAMPAN_TANH,
    SAMPAN_ERF,
    SAMPAN_EXP,
    SAMPAN_LOG,
    SAMPAN_SOFTPLUS,
    SAMPAN_MISH,
    SAMPAN_ELU,
    SAMPAN_SQRT,
    SAMPAN_RECIPROCAL,
    SAMPAN_NEG,
    SAMPAN_ABS,
    SAMPAN_SIGN,
    SAMPAN_FLOOR,
    SAMPAN_CEIL,
    SAMPAN_ROUND,
    SAMPAN_SIN,
    SAMPAN_COS,
    SAMPAN_NOT,
    SAMPAN_IS_NAN,
    SAMPAN_SQUARE,
    SAMPAN_CUBE,
    SAMPAN_DEQUANTIZE, /* alpha is the scale, and beta the zero point */
    SAMPAN_QUANTIZE_INT8,
    SAMPAN_QUANTIZE_UINT8,
    SAMPAN_LOG1P,
    SAMPAN_EXPM1,
    SAMPAN_TAN,
    SAMPAN_ASIN,
    SAMPAN_ACOS,
    SAMPAN_ATAN,
    SAMPAN_ROUND_TO_FLOAT16,
    SAMPAN_ROUND_TO_BFLOAT16,
    /* Two operands. */
    SAMPAN_ADD,
    SAMPAN_SUB,
    SAMPAN_MUL,
    SAMPAN_DIV,
    SAMPAN_POW,
    SAMPAN_MIN,
    SAMPAN_MAX,
    SAMPAN_PRELU,
    SAMPAN_EQUAL,
    SAMPAN_LESS,
    SAMPAN_LESS_OR_EQUAL,
    SAMPAN_GREATER,
    SAMPAN_GREATER_OR_EQUAL,
    SAMPAN_AND,
    SAMPAN_OR,
    SAMPAN_XOR,
    SAMPAN_MOD,  /* with the sign of the divisor */
    SAMPAN_FMOD, /* with the sign of the dividend */
    /* Two integers. */
    SAMPAN_BIT_AND,
    SAMPAN_BIT_OR,
    SAMPAN_BIT_XOR,
    SAMPAN_SHIFT_LEFT,
    SAMPAN_SHIFT_RIGHT,
    /* Three operands. */
    SAMPAN_WHERE
};

/* out = function(sum + bias + residual) * scale + shift. The residual is laid out as the output is. */
typedef struct {
    const float *bias, *residual;
    int64_t function;
    double alpha, beta, scale, shift;
} sampan_epilogue;

typedef struct {
    void *data;
    int64_t dtype;
    int64_t strides[SAMPAN_RANK];
} sampan_operand;

/* Operands name registers: first the map's inputs, then the result of each instruction. */
typedef struct {
    int64_t function;
    int64_t operands[3];
    double alpha, beta;
} sampan_instruction;

/* Evaluates a short program at every position. `domain` is the type that it computes in. */
typedef struct {
    int64_t rank;
    int64_t shape[SAMPAN_RANK];
    int64_t domain, input_count, instruction_count;
    sampan_operand out;
    sampan_operand inputs[SAMPAN_MAP_INPUTS];
    sampan_instruction instructions[SAMPAN_MAP_INSTRUCTIONS];
} sampan_map_args;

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

/* Running sums or products along the middle axis of [outer, length, inner], on float32, float64, int32 or int64. */
typedef struct {
    const void *in;
    void *out;
    int64_t outer, length, inner, dtype, product, exclusive, reverse;
} sampan_cumulate_args;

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

/* Non-maximum suppression of boxes[batch, length, 4] by scores[batch, classes, length], keeping `most` of a class.
 * `selected` receives `*count` triples of batch, class and box. A null `least_score` lets every box take part. */
typedef struct {
    const float *boxes, *scores, *most_overlap, *least_score;
    int64_t *selected, *count;
    int64_t batch, classes, length, most, centered;
} sampan_suppress_args;

enum sampan_thinning { SAMPAN_THINNING_GREEDY, SAMPAN_THINNING_LINEAR, SAMPAN_THINNING_GAUSSIAN };

/* Boxes [batch, length, 4] and scores [batch, classes, length] to rows of label, score and corners. With
 * `box_counts`, the images share boxes [length, classes, 4] and scores [classes, length]. */
typedef struct {
    const float *boxes, *scores;
    const int64_t *box_counts;
    float *rows;
    int64_t *indices, *counts, *total;
    int64_t batch, classes, length, candidates, kept, background, thinning;
    double least_score, border, most_overlap, tightening, least_decayed, sigma;
} sampan_detect_args;

/* out[i] = *start + i * *delta */
typedef struct {
    void *start, *delta, *out;
    int64_t count, dtype;
} sampan_range_args;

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
    int64_t zero_hidden_rows; /* so does one whose mask is all -infinity */
    int64_t paired;           /* both products round their operands to bfloat16 */
} sampan_attention_args;

/* Each run is a first row of `in`, a first row of `out` and a number of rows. `in` moves on by `step` rows. */
typedef struct {
    const void *in;
    void *out;
    const int64_t *runs;
    int64_t count, step, row_bytes;
    int64_t rows; /* about how many are copied, for sharing the work */
} sampan_copy_runs_args;

enum sampan_summary {
    SAMPAN_SUMMARY_SUM,
    SAMPAN_SUMMARY_AVERAGE,
    SAMPAN_SUMMARY_SQRT,
    SAMPAN_SUMMARY_MAX,
    SAMPAN_SUMMARY_FIRST,
    SAMPAN_SUMMARY_LAST
};

/* One row for each sequence. An empty one gives `fill`. */
typedef struct {
    const float *in;
    float *out;
    const int64_t *offsets;
    int64_t sequences, width, summary;
    double fill;
} sampan_sequence_pool_args;

typedef struct {
    const float *in;
    float *out;
    const int64_t *offsets;
    int64_t sequences;
} sampan_sequence_softmax_args;

/* Lays `taps` rows side by side, from `start` rows past each one. Outside a sequence lies `padding`, or zeros. */
typedef struct {
    const float *in, *padding;
    float *out;
    const int64_t *offsets;
    int64_t sequences, width, start, taps;
} sampan_sequence_context_args;

/* Sequences that lie between `offsets`, or else are padded to `steps` and have `lengths`. */
typedef struct {
    const int64_t *offsets, *lengths;
    int64_t count, steps;
} sampan_batch;

/* The best path of tags; with `labels`, whether it meets them. */
typedef struct {
    const float *in, *transitions;
    const int64_t *labels;
    int64_t *out;
    sampan_batch batch;
    int64_t tags;
} sampan_crf_args;

/* Moves the tokens that stay to the front of each sequence, and fills the rest. */
typedef struct {
    const int64_t *in;
    int64_t *out, *out_lengths;
    sampan_batch batch;
    int64_t blank, merges, fill;
} sampan_ctc_align_args;

enum sampan_cell { SAMPAN_CELL_RNN, SAMPAN_CELL_LSTM, SAMPAN_CELL_GRU_RESET_BEFORE, SAMPAN_CELL_GRU_RESET_AFTER };

enum sampan_gate_function {
    SAMPAN_GATE_AFFINE,
    SAMPAN_GATE_SIGMOID,
    SAMPAN_GATE_TANH, /* alpha * tanh(beta * x) */
    SAMPAN_GATE_RELU, /* 0 below alpha */
    SAMPAN_GATE_LEAKY_RELU,
    SAMPAN_GATE_HARD_SIGMOID,
    SAMPAN_GATE_ELU,
    SAMPAN_GATE_SOFTSIGN,
    SAMPAN_GATE_SOFTPLUS
};

typedef struct {
    int64_t function;
    double alpha, beta;
} sampan_activation;

typedef struct {
    int64_t reverse;
    sampan_activation gate, candidate, cell;
} sampan_direction;

/* The operator Recurrent describes the tensors. Only `in`, `panels` and `out` are always there. Sequence i starts
 * at i times the sequence stride and is padded to `steps`, or starts at offsets[i] times that stride. */
typedef struct {
    const float *in, *panels, *first_hidden, *first_cell, *terms;
    const int64_t *offsets, *lengths;
    float *out, *last_hidden, *last_cell, *cells;
    int64_t cell, sequences, steps, width;
    int64_t in_step_stride, in_sequence_stride, out_step_stride, out_sequence_stride;
    int64_t gates[4]; /* the positions of input, forget, candidate and output, or of update and reset */
    int64_t direction_count;
    sampan_direction directions[2];
    double clip, cell_clip; /* 0 for none */
    int64_t coupled, update_renews, clears_empty;
} sampan_recurrent_args;

/* One spatial axis of a sliding window. */
typedef struct {
    int64_t in, out, kernel, stride, dilation, pad, pad_after, in_stride, out_stride;
} sampan_axis;

/* Channels are contiguous in both tensors. */
typedef struct {
    const float *in;
    float *out;
    int64_t batch, in_batch_stride, out_batch_stride;
    sampan_axis depth, height, width;
} sampan_window;

typedef struct {
    sampan_window window;
    const float *panels;
    int64_t groups, in_channels, out_channels; /* channels of one group */
    int64_t paired;
    sampan_epilogue epilogue;
} sampan_conv_args;

typedef struct {
    sampan_window window;
    const float *panels;
    int64_t channels;
    sampan_epilogue epilogue;
} sampan_depthwise_args;

/* A 3 x 3 convolution in output tiles of 2 x 2 or 4 x 4. */
typedef struct {
    sampan_window window;
    const float *panels; /* from winograd_pack */
    int64_t tile, in_channels, out_channels;
    sampan_epilogue epilogue;
} sampan_winograd_args;

typedef struct {
    const float *in; /* the panels of a 3 x 3 convolution */
    float *out;
    int64_t tile, in_channels, out_channels;
} sampan_winograd_pack_args;

/* The same along the width alone, for any kernel from 3 taps up and any dilation, in tiles of 4. */
typedef sampan_winograd_args sampan_winograd_line_args;

typedef struct {
    const float *in;
    float *out;
    int64_t taps, in_channels, out_channels;
} sampan_winograd_line_pack_args;

/* Bytes of [groups, depth..., columns] to the panels of kernels/integer.h. */
typedef struct {
    const uint8_t *in;
    void *out;
    int64_t dtype, groups, group_stride, columns, column_stride;
    int64_t depths[4], depth_strides[4];
} sampan_integer_pack_args;

/* A convolution of int8 or uint8 tensors. A matrix product is one with a single tap, and a group for each matrix.
 * An int32 result is the sum of (in - in_zero) * (weight - weight_zero), plus the offset. For any other, that is
 * multiplied by both scales and passes the epilogue; an 8-bit result is then quantised. */
typedef struct {
    sampan_window window; /* its tensors have the dtypes below, and its output pixels are evenly spaced */
    const void *panels;
    int64_t groups, in_channels, out_channels, in_group_stride, out_group_stride;
    int64_t in_dtype, weight_dtype, out_dtype;
    const uint8_t *in_zero;     /* one, or one for each row of each group */
    const uint8_t *weight_zero; /* one, one for each column of each group, or null for the middle of the range */
    int64_t in_zero_stride, weight_zero_stride;
    const int32_t *offsets;               /* null, or one for each column */
    const float *in_scale, *weight_scale; /* null, or one and one for each column */
    sampan_epilogue epilogue;
    double out_scale, out_zero;
} sampan_integer_product_args;

/* One group, with `out_channels` channels. */
typedef sampan_integer_product_args sampan_integer_depthwise_args;

typedef struct {
    uint8_t *data;
    int64_t dtype;
    double scale, zero;
} sampan_quantized;

/* The real sum is kept between `low` and `high`. */
typedef struct {
    sampan_quantized a, b, out;
    int64_t count;
    double low, high;
} sampan_add_bytes_args;

/* out[i] = table[in[i]] */
typedef struct {
    const uint8_t *in, *table;
    uint8_t *out;
    int64_t count;
} sampan_lookup_args;

/* Quantises with the scale and zero point that just cover the values and 0. `count` may be 0. */
typedef struct {
    const float *in;
    uint8_t *out, *zero;
    float *scale;
    int64_t count;
} sampan_dynamic_quantize_args;

enum sampan_pooling {
    SAMPAN_POOL_MAX,
    SAMPAN_POOL_SUM,
    SAMPAN_POOL_AVERAGE,
    SAMPAN_POOL_AVERAGE_PADDED,
    SAMPAN_POOL_AVERAGE_WHOLE
};

/* The window's depth is 1, with stride 1 and no padding. */
typedef struct {
    sampan_window window;
    int64_t channels, pooling;
    int64_t adaptive;       /* the windows divide the input evenly among the outputs */
    int64_t *indices;       /* null, or receives where each maximum lies; laid out as the output is */
    int64_t index_steps[5]; /* what an image, a channel, a plane, a row and a column add to an index */
} sampan_pool_args;

/* The same for any window. */
typedef sampan_pool_args sampan_pool3d_args;

/* Each output position is a weighted sum of `taps` input positions. */
typedef struct {
    int64_t out, taps, in_stride, out_stride;
    const int64_t *indices;
    const float *weights;
} sampan_sampling;

/* Resamples two axes of [outer, height, width, inner]. `dtype` is float32 or float16. */
typedef struct {
    const void *in;
    void *out;
    int64_t dtype, outer, in_outer_stride, out_outer_stride, inner;
    sampan_sampling height, width;
} sampan_resample_args;

/* Dense images of [batch, sizes..., channels]. */
typedef struct {
    const float *data;
    int64_t batch, rank, channels;
    int64_t sizes[4];
} sampan_images;

enum sampan_border { SAMPAN_BORDER_ZEROS, SAMPAN_BORDER_EDGE, SAMPAN_BORDER_REFLECT };

/* Samples each image at `points` places. `grid` holds their coordinates from -1 to 1, the last axis's first.
 * `taps` along each axis are 1, 2 or 4: nearest, linear or cubic. */
typedef struct {
    sampan_images images;
    const float *grid;
    float *out;
    int64_t points, taps, border, align_corners;
} sampan_grid_sample_args;

enum sampan_roi_pooling { SAMPAN_ROI_AVERAGE, SAMPAN_ROI_MAX, SAMPAN_ROI_MAX_OF_PIXELS };

/* Pools regions (x1, y1, x2, y2) of the images that `owners` name into [regions, bins..., channels].
 * A bin has `samples` along each axis; if that is 0, one for each pixel. */
typedef struct {
    sampan_images images;
    const float *corners;
    const int64_t *owners;
    float *out;
    int64_t regions, pooling, samples, half_pixel;
    int64_t bins[2];
    double scale;
} sampan_roi_pool_args;

/* What a deformable convolution reads, as [batch, pixels, groups, taps, channels of a group]. `offsets` are
 * [batch, pixels, offset groups, taps, rank], and `mask`, which may be null, lacks the last axis. */
typedef struct {
    sampan_images images;
    const float *offsets, *mask;
    float *out;
    int64_t groups, offset_groups;
    sampan_axis axes[3];
} sampan_deform_args;

/* Signals under two batch axes. The further strides lead to the next sample, and to the imaginary part. */
typedef struct {
    float *data;
    int64_t strides[4];
    int64_t samples, parts;
} sampan_signals;

/* Fourier transforms of `length` samples. Missing ones are zeros, or mirror images if the result is real.
 * The tables are complex. Without a `chirp`, `size` is the length; with one, see fourier.c. */
typedef struct {
    sampan_signals in, out;
    const float *window; /* may be null */
    const double *roots, *chirp, *filter;
    int64_t batch[2];
    int64_t length, size, inverse;
} sampan_fourier_args;

/* Turns the first `pairs` pairs of each row of [batch, tokens, heads, depth] by angles of [batch, tokens, pairs]. */
typedef struct {
    const float *in, *cosines, *sines;
    float *out;
    int64_t batch, tokens, heads, depth, pairs, interleaved;
    int64_t in_strides[3], out_strides[3];
} sampan_rotate_args;

/* For each channel of [batch, length, channels], the mean of its group, and the factor that gives the group the
 * deviation in `scale`. */
typedef struct {
    const float *in, *scale;
    float *means, *factors;
    int64_t batch, length, channels, groups;
    double epsilon;
} sampan_group_factors_args;

/* Folds the middle axis of [outer, length, inner] with add, mul, min or max, then divides by `divisor`. */
typedef struct {
    const float *in;
    float *out;
    int64_t outer, length, inner, function, divisor;
} sampan_reduce_args;

typedef struct {
    const float *in;
    int64_t *out;
    int64_t rows, length, smallest, last;
} sampan_arg_extreme_args;

/* Folds the middle axis of [outer, length, inner], starting from `neutral`. */
typedef struct {
    const int64_t *in;
    int64_t *out;
    int64_t outer, length, inner, function, neutral;
} sampan_reduce_integers_args;

typedef struct {
    const int64_t *in;
    int64_t *out;
    int64_t rows, length, smallest, last;
} sampan_arg_extreme_integers_args;

typedef struct {
    const float *in;
    float *out;
    int64_t rows, length, logarithm;
} sampan_softmax_args;

/* Each row gets mean 0 (if `centered`) and mean square 1. `scale` and `bias` may be null. */
typedef struct {
    const float *in, *scale, *bias;
    float *out;
    int64_t rows, length, centered;
    double epsilon;
} sampan_normalize_args;

#endif
