/* Depthwise convolution in one or two dimensions. Loads are its limit, so a run of neighbouring outputs shares
 * each input vector and holds a row of weights in registers, and a band of such runs shares its rows in the
 * first-level cache. */
#include "epilogue.h"
#include "window.h"

typedef struct {
    sampan_window window;
    const float *panels;
    int64_t channels;
    sampan_epilogue epilogue;
} sampan_depthwise_args;

enum { RUN = 8, MOST_BAND = 4, MOST_WIDTH = 7, SEGMENT = 32 * RUN };

typedef struct {
    const sampan_depthwise_args *args;
    prepared_epilogue epilogue;
    int64_t band_rows, bands, segments; /* of an image, and of a band */
} depthwise_job;

/* One output row of a band: where its taps that are inside begin, and how many rows they cover. */
typedef struct {
    const float *in;
    int64_t out_offset, weight_offset, tap_rows;
} band_row;

/* `count` output pixels of each row of a band, from `x` on. */
typedef struct {
    band_row rows[MOST_BAND];
    int64_t row_count, x, count;
} run;

/* A `width` of 0 stands for any kernel, stride and dilation. At an `edge`, any tap or pixel may be missing. */
INLINE void convolve_vector(const int width, const int stride, const bool edge, const depthwise_job *job, const run *r,
                            int64_t channel, int64_t lanes) {
    const sampan_depthwise_args *args = job->args;
    const sampan_axis *across = &args->window.width, *down = &args->window.height;
    const int64_t pixel = across->in_stride, start = window_start(across, r->x), step = across->out_stride;
    const int64_t row_step = down->dilation * down->in_stride, size = across->in;
    const float *panel = args->panels + (channel & -PANEL) * down->kernel * across->kernel + (channel & (PANEL - 1));
    const vec bias = args->epilogue.bias ? load_some(args->epilogue.bias + channel, lanes) : splat(0);

#define INPUT(x, at) (!edge || (uint64_t)(x) < (uint64_t)size ? load_some(at, lanes) : splat(0))
    for (const band_row *line = r->rows; line < r->rows + r->row_count; line++) {
        const float *weights = panel + line->weight_offset, *row = line->in + channel;
        vec sums[RUN];
        UNROLLED_FOR (int i = 0; i < RUN; i++) sums[i] = bias;
        for (int64_t y = line->tap_rows; y > 0; y--, weights += across->kernel * PANEL, row += row_step) {
            if (width) {
                vec taps[MOST_WIDTH];
                UNROLLED_FOR (int tap = 0; tap < width; tap++) taps[tap] = load(weights + tap * PANEL);
                uintptr_t at = (uintptr_t)row + (uintptr_t)(start * pixel) * sizeof(float);
                UNROLLED_FOR (int x = 0; x < (RUN - 1) * stride + width; x++) {
                    vec value = INPUT(start + x, (const float *)at);
                    KEEP_IN_REGISTER(value);
                    at += (uintptr_t)pixel * sizeof(float);
                    __asm__("" : "+r"(at)); /* or the compiler keeps a pointer for each pixel, and spills them */
                    UNROLLED_FOR (int i = 0; i < RUN; i++)
                        if (x >= i * stride && x - i * stride < width)
                            sums[i] = fmadd(value, taps[x - i * stride], sums[i]);
                }
                continue;
            }
            for (int64_t tap = 0; tap < across->kernel; tap++) {
                UNROLLED_FOR (int i = 0; i < RUN; i++) {
                    const int64_t x = start + tap * across->dilation + i * across->stride;
                    sums[i] = fmadd(INPUT(x, row + x * pixel), load(weights + tap * PANEL), sums[i]);
                }
            }
        }

        const int64_t corner = line->out_offset + r->x * step + channel;
        if (args->epilogue.residual) {
            UNROLLED_FOR (int i = 0; i < RUN; i++)
                if (!edge || i < r->count)
                    sums[i] = plus_residual(sums[i], load_some(args->epilogue.residual + corner + i * step, lanes));
        }
        finish_in_registers(&job->epilogue, sums, RUN);
        float *out = args->window.out + corner;
        UNROLLED_FOR (int i = 0; i < RUN; i++)
            if (!edge || i < r->count) store_some(out + i * step, sums[i], lanes);
    }
}

INLINE void convolve_run(const int width, const int stride, const depthwise_job *job, const run *r) {
    const sampan_axis *across = &job->args->window.width;
    const int64_t channels = job->args->channels, whole = channels / LANES * LANES;
    const int64_t last = window_start(across, r->x + RUN - 1) + (across->kernel - 1) * across->dilation;
    if (r->count == RUN && window_start(across, r->x) >= 0 && last < across->in) {
        for (int64_t c = 0; c < whole; c += LANES) convolve_vector(width, stride, false, job, r, c, LANES);
        if (whole < channels) convolve_vector(width, stride, false, job, r, whole, channels % LANES);
    } else {
        for (int64_t c = 0; c < whole; c += LANES) convolve_vector(width, stride, true, job, r, c, LANES);
        if (whole < channels) convolve_vector(width, stride, true, job, r, whole, channels % LANES);
    }
}

typedef void (*run_function)(const depthwise_job *, const run *);

#define FOR_KERNELS(X) X(3, 1) X(3, 2) X(5, 1) X(5, 2) X(7, 1) X(0, 0)
#define DEFINE_RUN(width, stride) \
    static void run_##width##_##stride(const depthwise_job *job, const run *r) { convolve_run(width, stride, job, r); }
FOR_KERNELS(DEFINE_RUN)

static run_function choose_run(const sampan_axis *across) {
#define TRY_RUN(width, step) \
    if (across->kernel == width && across->stride == step && across->dilation == 1) return run_##width##_##step;
    FOR_KERNELS(TRY_RUN)
    return run_0_0;
}

PRODUCT_RANGE(convolve_segments, depthwise_job) {
    const sampan_window *window = &job->args->window;
    const run_function convolve = choose_run(&window->width);
    const int64_t step = window->width.out_stride;
    for (int64_t index = begin; index < end; index++) {
        const int64_t band = index / job->segments, first = index % job->segments * SEGMENT;
        const int64_t last = min64(first + SEGMENT, window->width.out);
        line at = {band / job->bands, 0, band % job->bands * window->height.out / job->bands};
        run r;
        r.row_count = (band % job->bands + 1) * window->height.out / job->bands - at.y;
        for (int64_t i = 0; i < r.row_count; i++, at.y++) {
            const span high = taps_inside(&window->height, at.y);
            r.rows[i] = (band_row){high.begin < high.end ? line_input(window, at, 0, high.begin) : window->in,
                                   line_out_offset(window, at), high.begin * window->width.kernel * PANEL,
                                   high.end - high.begin};
        }
        for (r.x = first; r.x < last; r.x += RUN) {
            r.count = min64(RUN, last - r.x);
            convolve(job, &r);
            for (int64_t i = 0; i < r.row_count; i++)
                finish_stored(&job->epilogue, window->out + r.rows[i].out_offset + r.x * step, step, r.count,
                              job->args->channels);
        }
    }
}

BANDS(depthwise) {
    cut_window(cut, &args->window, args->channels, args->channels);
    cut_alike(cut, &args->epilogue.residual, &args->window.out);
}

KERNEL(depthwise, .bands = depthwise_bands) {
    const sampan_window *window = &args->window;
    depthwise_job job = {args, prepare_epilogue(&args->epilogue), .segments = ceil_div(window->width.out, SEGMENT)};
    const int64_t share = ceil_div(window->height.out * window->batch, context->threads);
    job.band_rows =
        even_block(window->height.out, clamp64(min64(share, window->height.kernel / 2 + 1), 1, MOST_BAND), 1);
    job.bands = ceil_div(window->height.out, job.band_rows);
    /* Each thread then gets the rows that it has in the pointwise layers around this one. */
    if (window->batch == 1) job.bands = min64(round_up(job.bands, context->threads), window->height.out);
    double vectors = (double)(job.band_rows * min64(SEGMENT, window->width.out) * ceil_div(args->channels, LANES));
    double taps = (double)(window->height.kernel * window->width.kernel);
    parallel_for(context, window->batch * job.bands * job.segments, vectors * (3 + 0.6 * taps), convolve_segments,
                 &job);
}
