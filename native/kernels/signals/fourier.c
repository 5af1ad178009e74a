/* A mixed-radix Stockham transform, on as many signals at once as a vector holds. It computes in float64, since
 * spectra span so many magnitudes that float32 would bury the weak bins in the rounding of the strong ones.
 *
 * A length with a large prime factor becomes a convolution of a handier `size` (Bluestein): multiply by the chirp,
 * transform, multiply by the filter, transform back, and multiply by the chirp again. */
#include "kernel.h"

/* Signals under two batch axes. The further strides lead to the next sample, and to the imaginary part. */
typedef struct {
    float *data;
    int64_t strides[4];
    int64_t samples, parts;
} sampan_signals;

/* Fourier transforms of `length` samples. Missing ones are zeros, or mirror images if the result is real.
 * The tables are complex. Without a `chirp`, `size` is the length; with one, see the top of this file. */
typedef struct {
    const sampan_signals in;
    sampan_signals out;
    const float *window; /* may be null */
    const double *roots, *chirp, *filter;
    int64_t batch[2];
    int64_t length, size, inverse;
} sampan_fourier_args;

enum { SIGNALS = LANES / 2 };
typedef double wide __attribute__((vector_size(SIGNALS * 8)));
typedef struct {
    wide re, im;
} bins;

INLINE bins plus(bins a, bins b) { return (bins){a.re + b.re, a.im + b.im}; }
INLINE bins minus(bins a, bins b) { return (bins){a.re - b.re, a.im - b.im}; }
INLINE bins conjugate(bins a) { return (bins){a.re, -a.im}; }

INLINE bins times(bins a, const double *table, int64_t index) {
    const double re = table[2 * index], im = table[2 * index + 1];
    return (bins){a.re * re - a.im * im, a.re * im + a.im * re};
}

/* The transform of `radix` values that lie `gap` apart, to places that lie `pitch` apart. */
INLINE void butterfly(const bins *in, int64_t gap, bins *out, int64_t pitch, int64_t radix, const double *roots) {
    if (radix == 4) {
        const bins a = plus(in[0], in[2 * gap]), b = minus(in[0], in[2 * gap]);
        const bins c = plus(in[gap], in[3 * gap]), d = minus(in[gap], in[3 * gap]), turned = {d.im, -d.re};
        out[0] = plus(a, c), out[pitch] = plus(b, turned), out[2 * pitch] = minus(a, c),
        out[3 * pitch] = minus(b, turned);
        return;
    }
    for (int64_t k = 0; k < radix; k++) {
        bins sum = in[0];
        for (int64_t j = 1, power = k; j < radix; j++, power += power + k < radix ? k : k - radix)
            sum = plus(sum, times(in[j * gap], roots, power * gap));
        out[k * pitch] = sum;
    }
}

/* Works back and forth between `in` and `out`, and returns the one that holds the result. */
static bins *transform(bins *in, bins *out, int64_t size, const double *roots) {
    for (int64_t done = 1, radix; done < size; done *= radix) {
        const int64_t rest = size / done;
        for (radix = rest % 4 ? 2 : 4; rest % radix;) radix++;
        for (int64_t p = 0, gap = size / radix; p < rest / radix; p++)
            for (int64_t q = 0; q < done; q++) {
                bins *to = out + p * radix * done + q;
                butterfly(in + p * done + q, gap, to, done, radix, roots);
                for (int64_t k = 1; p && k < radix; k++) to[k * done] = times(to[k * done], roots, p * k * done);
            }
        bins *result = out;
        out = in, in = result;
    }
    return in;
}

INLINE float *signal_at(const sampan_signals *signals, const int64_t batch[2], int64_t index) {
    return signals->data + index / batch[1] * signals->strides[0] + index % batch[1] * signals->strides[1];
}

/* The inverse transform is the forward one between two conjugations. */
static void read_signals(const sampan_fourier_args *args, int64_t first, int64_t count, bins *x) {
    const int64_t *strides = args->in.strides, samples = min64(args->in.samples, args->length);
    memset(x, 0, (size_t)args->size * sizeof(bins));
    for (int64_t lane = 0; lane < count; lane++) {
        const float *in = signal_at(&args->in, args->batch, first + lane);
        for (int64_t i = 0; i < samples; i++) {
            const double factor = args->window ? args->window[i] : 1;
            x[i].re[lane] = in[i * strides[2]] * factor;
            if (args->in.parts == 2)
                x[i].im[lane] = in[i * strides[2] + strides[3]] * (args->inverse ? -factor : factor);
        }
    }
    for (int64_t i = args->length / 2 + 1; args->out.parts == 1 && i < args->length; i++)
        x[i] = conjugate(x[args->length - i]);
}

/* The first and the middle bin of a real signal are real. Where the length is no power of two, rounding gives their
 * imaginary parts some sign, and with it a negative bin the phase -pi or pi in PyTorch's export of atan2. Models are
 * trained with pi, so those bins are turned that way, by far less than any rounding. */
static void settle_real_bins(const sampan_fourier_args *args, bins *x) {
    const int64_t length = args->length;
    if (args->in.parts == 2 || args->inverse || (length & (length - 1)) == 0) return;
    x[0].im = x[0].re * -0x1p-60;
    if (length % 2 == 0) x[length / 2].im = x[length / 2].re * -0x1p-60;
}

static void write_signals(const sampan_fourier_args *args, int64_t first, int64_t count, const bins *x) {
    const int64_t *strides = args->out.strides;
    const double factor = args->inverse ? 1 / (double)args->length : 1;
    for (int64_t lane = 0; lane < count; lane++) {
        float *out = signal_at(&args->out, args->batch, first + lane);
        for (int64_t i = 0; i < args->out.samples; i++) {
            out[i * strides[2]] = (float)(x[i].re[lane] * factor);
            if (args->out.parts == 2)
                out[i * strides[2] + strides[3]] = (float)(x[i].im[lane] * (args->inverse ? -factor : 1));
        }
    }
}

RANGE(transform_groups, sampan_fourier_args) {
    const int64_t size = job->size;
    bins *const a = thread_scratch(context, thread, 2 * size * (int64_t)sizeof(bins));
    if (!a) return;
    bins *const b = a + size;
    for (int64_t first = begin * SIGNALS; first < end * SIGNALS; first += SIGNALS) {
        const int64_t count = min64(SIGNALS, job->batch[0] * job->batch[1] - first);
        read_signals(job, first, count, a);
        for (int64_t i = 0; job->chirp && i < job->length; i++) a[i] = times(a[i], job->chirp, i);
        bins *x = transform(a, b, size, job->roots);
        if (job->chirp) {
            for (int64_t i = 0; i < size; i++) x[i] = conjugate(times(x[i], job->filter, i));
            x = transform(x, x == a ? b : a, size, job->roots);
            for (int64_t i = 0; i < job->length; i++) x[i] = times(conjugate(x[i]), job->chirp, i);
        }
        settle_real_bins(job, x);
        write_signals(job, first, count, x);
    }
}

KERNEL(fourier) {
    parallel_for(context, ceil_div(args->batch[0] * args->batch[1], SIGNALS), 50 * (double)args->size, transform_groups,
                 args);
}
