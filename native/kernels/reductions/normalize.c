/* Layer and RMS normalisation. The variance is taken around the mean, in a second pass, so that it cannot cancel. */
#include "kernel.h"

/* Each row gets mean 0 (if `centered`) and mean square 1. `scale` and `bias` may be null. */
typedef struct {
    const float *in, *scale, *bias;
    float *out;
    int64_t rows, length, centered;
    double epsilon;
} sampan_normalize_args;

enum { CHAINS = 4, BLOCK = 64 * CHAINS * LANES };

/* The mean of (x - center) or of its square. Summing by blocks keeps long rows accurate. */
INLINE float moment(const bool squared, const float *in, int64_t length, float center) {
    double total = 0;
    for (int64_t i = 0; i < length;) {
        const int64_t end = min64(length, i + BLOCK);
        vec sums[CHAINS] = {{0}};
        for (; i + CHAINS * LANES <= end; i += CHAINS * LANES) {
            UNROLLED_FOR (int chain = 0; chain < CHAINS; chain++) {
                vec x = load(in + i + chain * LANES) - center;
                sums[chain] = squared ? fmadd(x, x, sums[chain]) : sums[chain] + x;
            }
        }
        for (; i < end; i += LANES) {
            vec x = load_or(in + i, end - i, center) - center;
            sums[0] = squared ? fmadd(x, x, sums[0]) : sums[0] + x;
        }
        total += sum_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
    }
    return (float)(total / (double)length);
}

INLINE void write_lanes(const float *in, const float *scale, const float *bias, float *out, int64_t at, int64_t lanes,
                        float mean, float factor) {
    vec x = (load_some(in + at, lanes) - mean) * factor;
    if (scale) x *= load_some(scale + at, lanes);
    if (bias) x += load_some(bias + at, lanes);
    store_some(out + at, x, lanes);
}

/* For a row whose sums overflow float32, or whose squares vanish in it. */
static void normalize_in_double(const sampan_normalize_args *args, const float *in, float *out) {
    double mean = 0, squares = 0;
    for (int64_t i = 0; args->centered && i < args->length; i++) mean += in[i];
    mean /= (double)args->length;
    for (int64_t i = 0; i < args->length; i++) squares += (in[i] - mean) * (in[i] - mean);
    const double factor = 1 / sqrt(squares / (double)args->length + args->epsilon);
    for (int64_t i = 0; i < args->length; i++)
        out[i] =
            (float)((in[i] - mean) * factor * (args->scale ? args->scale[i] : 1) + (args->bias ? args->bias[i] : 0));
}

RANGE(normalize_rows, sampan_normalize_args) {
    const int64_t length = job->length, whole = length / LANES * LANES;
    const float *scale = job->scale, *bias = job->bias;
    for (int64_t row = begin; row < end; row++) {
        const float *in = job->in + row * length;
        float *out = job->out + row * length;
        const float mean = job->centered ? moment(false, in, length, 0) : 0;
        const float variance = moment(true, in, length, mean) + (float)job->epsilon, factor = 1 / sqrtf(variance);
        if (!(variance > 1e-30f && variance < INFINITY)) {
            normalize_in_double(job, in, out);
            continue;
        }
        for (int64_t at = 0; at < whole; at += LANES) write_lanes(in, scale, bias, out, at, LANES, mean, factor);
        if (whole < length) write_lanes(in, scale, bias, out, whole, length - whole, mean, factor);
    }
}

BANDS(normalize) { cut_dense_rows(cut, &args->rows, &args->in, args->length, &args->out, args->length); }

KERNEL(normalize, .in_place = true, .bands = normalize_bands) {
    parallel_for(context, args->rows, 100 + 5.0 * (double)args->length / LANES, normalize_rows, args);
}
