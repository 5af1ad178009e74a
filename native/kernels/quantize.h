/* Floats to 8-bit integers. */
#ifndef SAMPAN_QUANTIZE_H
#define SAMPAN_QUANTIZE_H

#include "bytes.h"
#include "kernel.h"

/* round(x / scale) + zero, with halves to even, kept within the 256 values from `lowest` on. */
INLINE vec quantized(vec x, float scale, float zero, float lowest) {
    const float rounder = 0x1.8p23f; /* a sum this large has no fraction */
    return vclamp(x / scale, lowest - zero, lowest + 255 - zero) + rounder - (rounder - zero);
}

/* Towards zero. A float too large for a lane is a multiple of 256, so 0 is its right low byte. */
INLINE uvec low_bytes(vec x) { return (uvec) __builtin_convertvector(choose(vabs(x) < 0x1p31f, x, splat(0)), ivec); }

#endif
