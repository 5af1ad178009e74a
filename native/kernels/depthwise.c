/* Depthwise convolution in one or two dimensions. Loads are its limit, so a run of neighbouring outputs shares
 * each input vector and holds a row of weights in registers. */
#include "epilogue.h"
#include "window.h"

enum { RUN = 8, MOST_WIDTH = 7, SEGMENT = 32 * RUN };

typedef struct {
    const sampan_depthwise_args *args;
    finisher finish;
    int64_t segments; /* of a line */
} depthwise_job;

/* `count` output pixels of one line, from `x` on. */
typedef struct {
    const float *in; /* the first input row that is inside */
    int64_t out_offset, x, count;
    span high;
} run;

/* A `width` of 0 stands for any kernel, stride and dilation. At an `edge`, any tap or lane may be missing. */
INLINE void convolve_vector(const int width, const int stride, const bool edge, const depthwise_job *job, const run *r,
                            int64_t channel, int64_t lanes) {
    const sampan_depthwise_args *args = job->args;
    const sampan_axis *across = &args->window.width, *down = &args->window.height;
    const int64_t pixel = across->in_stride, start = window_start(across, r->x);
    const float *weights =
        args->panels + (channel / PANEL * down->kernel + r->high.begin) * across->kernel * PANEL + channel % PANEL;
    vec sums[RUN], bias = args->epilogue.bias ? load_some(args->epilogue.bias + channel, lanes) : splat(0);
    UNROLLED_FOR (int i = 0; i < RUN; i++) sums[i] = bias;

#define INPUT(x) (!edge || (uint64_t)(x) < (uint64_t)across->in ? load_some(row + (x) * pixel, lanes) : splat(0))
    for (int64_t y = 0; y < r->high.end - r->high.begin; y++, weights += across->kernel * PANEL) {
        const float *row = r->in + y * down->dilation * down->in_stride + channel;
        if (width) {
            vec taps[MOST_WIDTH];
            UNROLLED_FOR (int tap = 0; tap < width; tap++) taps[tap] = load(weights + tap * PANEL);
            UNROLLED_FOR (int x = 0; x < (RUN - 1) * stride + width; x++) {
                vec value = INPUT(start + x);
                KEEP_IN_REGISTER(value);
                UNROLLED_FOR (int i = 0; i < RUN; i++)
                    if (x >= i * stride && x - i * stride < width)
                        sums[i] = fmadd(value, taps[x - i * stride], sums[i]);
            }
        } else {
            for (int64_t tap = 0; tap < across->kernel; tap++)
                UNROLLED_FOR (int i = 0; i < RUN; i++)
                    sums[i] = fmadd(INPUT(start + tap * across->dilation + i * across->stride),
                                    load(weights + tap * PANEL), sums[i]);
        }
    }

    const int64_t corner = r->out_offset + channel, step = across->out_stride;
    if (args->epilogue.residual) {
        UNROLLED_FOR (int i = 0; i < RUN; i++)
            if (!edge || i < r->count) sums[i] += load_some(args->epilogue.residual + corner + i * step, lanes);
    }
    finish_in_registers(&job->finish, sums, RUN);
    float *out = args->window.out + corner;
    UNROLLED_FOR (int i = 0; i < RUN; i++)
        if (!edge || i < r->count) store_some(out + i * step, sums[i], lanes);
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

RANGE(convolve_segments, depthwise_job) {
    const sampan_window *window = &job->args->window;
    const run_function convolve = choose_run(&window->width);
    for (int64_t index = begin; index < end; index++) {
        const line at = find_line(window, index / job->segments);
        const int64_t first = index % job->segments * SEGMENT, last = min64(first + SEGMENT, window->width.out);
        run r = {.high = taps_inside(&window->height, at.y)};
        r.in = r.high.begin < r.high.end ? line_input(window, at, 0, r.high.begin) : window->in;
        for (r.x = first; r.x < last; r.x += RUN) {
            r.count = min64(RUN, last - r.x);
            r.out_offset = line_out_offset(window, at) + r.x * window->width.out_stride;
            convolve(job, &r);
            finish_stored(&job->finish, window->out + r.out_offset, window->width.out_stride, r.count,
                          job->args->channels);
        }
    }
}

KERNEL(depthwise) {
    const sampan_window *window = &args->window;
    depthwise_job job = {args, make_finisher(&args->epilogue), ceil_div(window->width.out, SEGMENT)};
    double vectors = (double)(min64(SEGMENT, window->width.out) * ceil_div(args->channels, LANES));
    double taps = (double)(window->height.kernel * window->width.kernel);
    parallel_for(context, line_count(window) * job.segments, vectors * (3 + 0.6 * taps), convolve_segments, &job);
}
