/* LoD sequences and recurrent cells. A part of sampan.h. */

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
