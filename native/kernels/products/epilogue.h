/* The end of a product or convolution. Cheap activations are applied while the sums are in registers; the others
 * run over the block that was just stored, which keeps the tiles small. They also see denormals, which the product
 * takes as zero, so whatever has a tiny constant waits with them. */
#ifndef SAMPAN_EPILOGUE_H
#define SAMPAN_EPILOGUE_H

#include "elementwise/functions.h"

/* out = function(sum + bias + residual) * scale + shift. The residual is laid out as the output is. */
typedef struct {
    const float *bias, *residual;
    int64_t function;
    double alpha, beta, scale, shift;
} sampan_epilogue;

typedef struct {
    bool clips, hard_swishes, rescales, deferred;
    float alpha, beta, scale, shift, gate_low, gate_high;
    const sampan_epilogue *source;
} finisher;

INLINE bool is_tiny(double x) { return x != 0 && fabs(x) < 1e-30; }

INLINE finisher make_finisher(const sampan_epilogue *epilogue) {
    const bool tiny = is_tiny(epilogue->alpha) || is_tiny(epilogue->beta) || is_tiny(epilogue->shift);
    finisher finish = {
        .clips = !tiny && epilogue->function == SAMPAN_CLIP,
        .hard_swishes = !tiny && epilogue->function == SAMPAN_HARD_SWISH,
        .alpha = (float)epilogue->alpha,
        .beta = (float)epilogue->beta,
        .scale = (float)epilogue->scale,
        .shift = (float)epilogue->shift,
        .source = epilogue,
    };
    finish.deferred = tiny || (epilogue->function != SAMPAN_IDENTITY && !finish.clips && !finish.hard_swishes);
    finish.rescales = !finish.deferred && !finish.hard_swishes && (finish.scale != 1 || finish.shift != 0);
    if (finish.hard_swishes) { /* the scale goes into the gate */
        finish.alpha *= finish.scale, finish.beta *= finish.scale;
        finish.gate_low = finish.scale < 0 ? finish.scale : 0, finish.gate_high = finish.scale < 0 ? 0 : finish.scale;
    }
    return finish;
}

/* Passes a tiny residual on where the product is zero, which the addition would not. */
INLINE vec plus_residual(vec sum, vec residual) { return choose(sum == 0, residual, sum + residual); }

INLINE void finish_in_registers(const finisher *finish, vec *sums, const int count) {
    if (finish->clips) {
        UNROLLED_FOR (int i = 0; i < count; i++) sums[i] = vclamp(sums[i], finish->alpha, finish->beta);
    } else if (finish->hard_swishes) {
        UNROLLED_FOR (int i = 0; i < count; i++) {
            vec gate = fmadd(sums[i], splat(finish->alpha), splat(finish->beta));
            sums[i] = fmadd(sums[i], vclamp(gate, finish->gate_low, finish->gate_high), splat(finish->shift));
        }
    }
    if (finish->rescales) {
        UNROLLED_FOR (int i = 0; i < count; i++) sums[i] = fmadd(sums[i], splat(finish->scale), splat(finish->shift));
    }
}

INLINE void finish_stored(const finisher *finish, float *out, int64_t stride, int64_t rows, int64_t columns) {
    if (!finish->deferred) return;
    if (stride == columns) columns *= rows, rows = 1;
    const sampan_epilogue *source = finish->source;
    float_rows block = {out, stride, false};
    sampan_instruction activation = {.function = source->function, .alpha = source->alpha, .beta = source->beta};
    sampan_instruction rescale = {.function = SAMPAN_AFFINE, .alpha = source->scale, .beta = source->shift};
    const uint64_t mode = swap_float_mode(KERNEL_FLOAT_MODE);
    apply_function(&activation, &block, out, stride, rows, columns);
    if (source->scale != 1 || source->shift != 0) apply_function(&rescale, &block, out, stride, rows, columns);
    swap_float_mode(mode);
}

/* An optional array, `offset` elements on. */
INLINE const float *advance(const float *optional, int64_t offset) { return optional ? optional + offset : NULL; }

#endif
