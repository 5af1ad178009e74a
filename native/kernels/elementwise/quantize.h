/* Floats to 8-bit integers. */
#pragma once

#include "bytes.h"
#include "kernel.h"

#define ROUNDER 0x1.8p23f /* a sum this large has no fraction, and counts in its last bits */

/* round(x / scale) + zero, with halves to even, kept within the 256 values from `lowest` on. */
INLINE vec quantized(vec x, float scale, float zero, float lowest) {
    return vclamp(x / scale, lowest - zero, lowest + 255 - zero) + ROUNDER - (ROUNDER - zero);
}

/* The same as the lowest byte of each lane. */
INLINE uvec quantized_bytes(vec x, float scale, float zero, float lowest) {
    return (uvec)(quantized(x, scale, zero, lowest) + ROUNDER);
}
