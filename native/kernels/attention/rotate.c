/* Rotary position embedding. A pair is two neighbours, or one element of each half. */
#include "kernel.h"

/* Turns the first `pairs` pairs of each row of [batch, tokens, heads, depth] by angles of [batch, tokens, pairs]. */
typedef struct {
    const float *in, *cosines, *sines;
    float *out;
    int64_t batch, tokens, heads, depth, pairs, interleaved;
    int64_t in_strides[3], out_strides[3];
} sampan_rotate_args;

INLINE void turn(const float *restrict in, const float *cosines, const float *sines, float *restrict out, int64_t pairs,
                 const int64_t step, int64_t gap) {
    for (int64_t i = 0; i < pairs; i++) {
        const float a = in[i * step], b = in[i * step + gap];
        out[i * step] = a * cosines[i] - b * sines[i];
        out[i * step + gap] = a * sines[i] + b * cosines[i];
    }
}

RANGE(rotate_tokens, sampan_rotate_args) {
    const int64_t pairs = job->pairs, *from = job->in_strides, *to = job->out_strides;
    for (int64_t index = begin; index < end; index++) {
        const int64_t entry = index / job->tokens, token = index % job->tokens;
        const float *cosines = job->cosines + index * pairs, *sines = job->sines + index * pairs;
        for (int64_t head = 0; head < job->heads; head++) {
            const float *in = job->in + entry * from[0] + token * from[1] + head * from[2];
            float *out = job->out + entry * to[0] + token * to[1] + head * to[2];
            if (job->interleaved)
                turn(in, cosines, sines, out, pairs, 2, 1);
            else
                turn(in, cosines, sines, out, pairs, 1, pairs);
            memcpy(out + 2 * pairs, in + 2 * pairs, (size_t)(job->depth - 2 * pairs) * sizeof(float));
        }
    }
}

KERNEL(rotate) {
    parallel_for(context, args->batch * args->tokens, (double)(args->heads * (20 + args->depth / 2)), rotate_tokens,
                 args);
}
