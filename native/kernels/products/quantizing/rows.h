/* Rounds rows of floats to bytes. Each row has its own range, so it depends on no other. */
#pragma once

#include "kernel.h"

/* value = (byte - zero) * scale. The scale is NaN if the row holds a value that is not finite. */
typedef struct {
    uint8_t *bytes;
    int64_t stride;
    float *scales;
    int32_t *zeros;
    bool is_signed; /* both the bytes and the zero points */
} byte_rows;

/* Whole cache lines, with room for a run's last vector. The count is odd, so that rows do not share cache sets. */
INLINE int64_t byte_row_stride(int64_t runs, int64_t length) {
    return (ceil_div((runs - 1) * length + round_up(length, CACHE_LINE), CACHE_LINE) | 1) * CACHE_LINE;
}

INLINE int64_t byte_rows_room(int64_t rows, int64_t stride) {
    return rows * stride + round_up(rows * (int64_t)(sizeof(float) + sizeof(int32_t)), CACHE_LINE);
}

INLINE byte_rows byte_rows_in(void *room, int64_t rows, int64_t stride, bool is_signed) {
    float *scales = (float *)((char *)room + rows * stride);
    return (byte_rows){room, stride, scales, (int32_t *)(scales + rows), is_signed};
}

INLINE byte_rows byte_rows_from(byte_rows all, int64_t row) {
    all.bytes += row * all.stride, all.scales += row, all.zeros += row;
    return all;
}

/* A row is the `runs` runs of `length` floats at pointers[run * pitch + row]. */
typedef struct {
    const void *const *pointers;
    int64_t pitch, runs, length;
} float_runs;

#define quantize_rows FOR_ISA(quantize_rows)
void quantize_rows(float_runs in, int64_t rows, byte_rows out);
