/* The end of a product or convolution. Cheap activations are applied while the sums are in registers; the others
 * run over the block that was just stored, which keeps the tiles small. They also see denormals, which the product
 * takes as zero, so whatever has a tiny constant waits with them. */
#pragma once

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
} prepared_epilogue;

INLINE bool is_tiny(double x) { return x != 0 && fabs(x) < 1e-30; }

INLINE prepared_epilogue prepare_epilogue(const sampan_epilogue *source) {
    const bool tiny = is_tiny(source->alpha) || is_tiny(source->beta) || is_tiny(source->shift);
    prepared_epilogue epilogue = {
        .clips = !tiny && source->function == SAMPAN_CLIP,
        .hard_swishes = !tiny && source->function == SAMPAN_HARD_SWISH,
        .alpha = (float)source->alpha,
        .beta = (float)source->beta,
        .scale = (float)source->scale,
        .shift = (float)source->shift,
        .source = source,
    };
    epilogue.deferred = tiny || (source->function != SAMPAN_IDENTITY && !epilogue.clips && !epilogue.hard_swishes);
    epilogue.rescales = !epilogue.deferred && !epilogue.hard_swishes && (epilogue.scale != 1 || epilogue.shift != 0);
    if (epilogue.hard_swishes) { /* the scale goes into the gate */
        epilogue.alpha *= epilogue.scale, epilogue.beta *= epilogue.scale;
        epilogue.gate_low = epilogue.scale < 0 ? epilogue.scale : 0,
        epilogue.gate_high = epilogue.scale < 0 ? 0 : epilogue.scale;
    }
    return epilogue;
}

/* Passes a tiny residual on where the product is zero, which the addition would not. */
INLINE vec plus_residual(vec sum, vec residual) { return choose(sum == 0, residual, sum + residual); }

INLINE void finish_in_registers(const prepared_epilogue *epilogue, vec *sums, const int count) {
    if (epilogue->clips) {
        UNROLLED_FOR (int i = 0; i < count; i++) sums[i] = vclamp(sums[i], epilogue->alpha, epilogue->beta);
    } else if (epilogue->hard_swishes) {
        UNROLLED_FOR (int i = 0; i < count; i++) {
            vec gate = fmadd(sums[i], splat(epilogue->alpha), splat(epilogue->beta));
            sums[i] = fmadd(sums[i], vclamp(gate, epilogue->gate_low, epilogue->gate_high), splat(epilogue->shift));
        }
    }
    if (epilogue->rescales) {
        UNROLLED_FOR (int i = 0; i < count; i++)
            sums[i] = fmadd(sums[i], splat(epilogue->scale), splat(epilogue->shift));
    }
}

/* The deferred part of an epilogue. */
INLINE void finish_into(const prepared_epilogue *epilogue, float_rows in, float *out, int64_t stride, int64_t rows,
                        int64_t columns) {
    if (stride == columns && in.stride == columns) columns *= rows, rows = 1;
    const sampan_epilogue *source = epilogue->source;
    const float_rows stored = {out, stride, false};
    sampan_instruction activation = {.function = source->function, .alpha = source->alpha, .beta = source->beta};
    sampan_instruction rescale = {.function = SAMPAN_AFFINE, .alpha = source->scale, .beta = source->shift};
    const uint64_t mode = swap_float_mode(KERNEL_FLOAT_MODE);
    apply_function(&activation, &in, out, stride, rows, columns);
    if (source->scale != 1 || source->shift != 0) apply_function(&rescale, &stored, out, stride, rows, columns);
    swap_float_mode(mode);
}

INLINE void finish_stored(const prepared_epilogue *epilogue, float *out, int64_t stride, int64_t rows,
                          int64_t columns) {
    if (epilogue->deferred) finish_into(epilogue, (float_rows){out, stride, false}, out, stride, rows, columns);
}

/* An optional array, `offset` elements on. */
INLINE const float *advance(const float *optional, int64_t offset) { return optional ? optional + offset : NULL; }
