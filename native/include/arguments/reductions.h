/* Reductions, normalisation and transforms along an axis. A part of sampan.h. */

/* Running sums or products along the middle axis of [outer, length, inner], on float32, float64, int32 or int64. */
typedef struct {
    const void *in;
    void *out;
    int64_t outer, length, inner, dtype, product, exclusive, reverse;
} sampan_cumulate_args;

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
