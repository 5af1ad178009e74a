/* Rounds panels of floats to four bits, in blocks with a float16 scale and no zero point. */
#include "elementwise/quantize.h"
#include "narrow.h"
#include "rounding.h"

typedef struct {
    const float *in;
    void *out;
    float *losses; /* of each column: the squared error over the squared weights, or NaN if one is not finite */
    int64_t count, depth;
    sampan_narrow layout;
} sampan_to_nibbles_args;

INLINE vec nearest_code(vec steps) { return (vclamp(steps, -8, 7) + ROUNDER) - ROUNDER; }

/* The weight furthest from zero goes near the code -8, which has no positive twin. Of some such steps, each fitted to
 * its codes by least squares, the one with the least error wins. */
static vec best_step(const float *in, int64_t count) {
    vec furthest = splat(0), step = splat(0), most_explained = splat(0);
    for (int64_t k = 0; k < count; k++)
        furthest = choose(vabs(load(in + k * PANEL)) > vabs(furthest), load(in + k * PANEL), furthest);
    for (float code = -7; code >= -9; code -= 0.5f) {
        const vec factor = code / furthest;
        vec products = splat(0), squares = splat(0);
        for (int64_t k = 0; k < count; k++) {
            const vec weight = load(in + k * PANEL), rounded = nearest_code(weight * factor);
            products = fmadd(weight, rounded, products), squares = fmadd(rounded, rounded, squares);
        }
        const vec fitted = products / squares;
        const ivec better = fitted * products > most_explained;
        step = choose(better, fitted, step), most_explained = choose(better, fitted * products, most_explained);
    }
    return step;
}

static vec round_columns(const sampan_to_nibbles_args *args, const float *in, char *out, int lane) {
    const sampan_narrow *layout = &args->layout;
    vec error = splat(0), squared_error = splat(0), squared_size = splat(0);
    ivec any = {0};
    for (int64_t first = 0; first < args->depth; first += layout->block) {
        const int64_t end = min64(first + layout->block, args->depth);
        const vec wanted = best_step(in + first * PANEL, end - first);
        for (int i = 0; i < LANES; i++) ((uint16_t *)out)[lane + i] = to_half(wanted[i]);
        const vec step = block_scales(layout, out, lane), factor = choose(step == 0, step, 1 / step);
        out += header_bytes(layout);
        for (int64_t line = first; line < first + layout->block; line += 8, out += LINE_BYTES) {
            uvec word = (uvec){0} + 0x88888888;
            for (int64_t k = line; k < min64(line + 8, end); k++) {
                const vec weight = load(in + k * PANEL), owed = error * share_of_error(SHARED_BY_ALL, args->depth - k);
                const vec code = nearest_code(choose(weight == 0, weight, weight + owed) * factor);
                const vec lost = weight - code * step;
                word ^= ((uvec)(code + ROUNDER) & 15) << 4 * (k - line);
                error += lost, squared_error += lost * lost, squared_size += weight * weight, any |= weight != 0;
            }
            store_words(out + 4 * lane, word);
        }
    }
    return choose(any, squared_error / squared_size, splat(0));
}

RANGE(round_panels, sampan_to_nibbles_args) {
    for (int64_t panel = begin; panel < end; panel++) {
        char *out = (char *)job->out + panel * narrow_panel_bytes(&job->layout, job->depth);
        for (int lane = 0; lane < PANEL; lane += LANES)
            store(job->losses + panel * PANEL + lane,
                  round_columns(job, job->in + panel * job->depth * PANEL + lane, out, lane));
    }
}

KERNEL(to_nibbles) { parallel_for(context, args->count, 40 * (double)args->depth, round_panels, args); }
