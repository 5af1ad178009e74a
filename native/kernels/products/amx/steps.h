/* The inner loop of the matrix unit. Registers 0 to 3 hold sums, 4 and 5 the left side, and 6 and 7 the weights. */
#pragma once

#include "amx.h"

enum { SUM_ROW_BYTES = SUM_COLUMNS * 4, STRIP_SUM_BYTES = AMX_STRIP * SUM_ROW_BYTES };

/* Sums that wait for their epilogue. It runs in pieces between the next steps, while the unit works on those. */
typedef struct {
    const amx_product *product;
    raw_sums sums;
    int64_t piece_rows, interval, countdown; /* the last two count steps */
} backlog;

INLINE void finish_piece(backlog *late, int64_t most_rows) {
    raw_sums piece = late->sums;
    piece.rows = min64(piece.rows, most_rows);
    if (piece.rows == 0) return;
    late->product->finish(late->product->finished, &piece);
    late->sums.sums = (char *)piece.sums + piece.rows * SUM_ROW_BYTES;
    late->sums.row += piece.rows, late->sums.rows -= piece.rows, late->countdown = late->interval;
}

/* One slice of up to 32 rows and 32 columns. */
typedef struct {
    bool tall, wide; /* more than 16 rows, more than 16 columns */
    int64_t steps;
    const char *left, *right;
    int64_t left_stride, panel_stride;
    const char *tail;  /* null, or the last step's weights for both panels, padded with zeros */
    const char *start; /* null, or the sums of the slices before */
    char *sums;
    int64_t sum_stride;
    /* Each step fetches `lines` lines of two panels, `advance` bytes apart. */
    uintptr_t ahead, ahead_stride, advance;
    int64_t lines;
} amx_run;

#define FOR_SUMS(run, X, at, stride) \
    do { \
        X(0, at, stride); \
        if (run.wide) X(1, at + AMX_ROW_BYTES, stride); \
        if (run.tall) X(2, at + AMX_ROWS * stride, stride); \
        if (run.tall && run.wide) X(3, at + AMX_ROWS * stride + AMX_ROW_BYTES, stride); \
    } while (0)
#define ZERO_SUMS(target, at, stride) AMX_ZERO(target)

/* A side that is not new stays in its registers. These are not renamed, so each is loaded just before its first use,
 * and the products of the other one hide the wait. */
INLINE void multiply_step(const bool stand_in, const amx_items items, const amx_run *run, const bool new_left,
                          const char *left, const bool new_right, const char *right, int64_t panel_stride) {
    if (new_left) AMX_LOAD(4, left, run->left_stride);
    if (new_right) AMX_STREAM(6, right, AMX_ROW_BYTES);
    AMX_DOT(items, 0, 4, 6);
    if (run->tall) {
        if (new_left) AMX_LOAD(5, left + AMX_ROWS * run->left_stride, run->left_stride);
        AMX_DOT(items, 2, 5, 6);
    }
    if (run->wide) {
        if (new_right) AMX_STREAM(7, right + panel_stride, AMX_ROW_BYTES);
        AMX_DOT(items, 1, 4, 7);
        if (run->tall) AMX_DOT(items, 3, 5, 7);
    }
}

/* The six largest of the nine products, in an order that loads each part of the weights once. The others are below
 * 2^-24 of the whole. */
INLINE void multiply_parts(const bool stand_in, const amx_run *run, const char *left, const char *right) {
#define MULTIPLY(new_left, left_part, new_right, right_part) \
    multiply_step(stand_in, AMX_BF16, run, new_left, left + left_part * AMX_ROW_BYTES, new_right, \
                  right + right_part * AMX_BYTES, run->panel_stride)
    MULTIPLY(true, HIGH_PART, true, LOW_PART);
    MULTIPLY(false, HIGH_PART, true, MIDDLE_PART);
    MULTIPLY(true, MIDDLE_PART, false, MIDDLE_PART);
    MULTIPLY(false, MIDDLE_PART, true, HIGH_PART);
    MULTIPLY(true, LOW_PART, false, HIGH_PART);
    MULTIPLY(true, HIGH_PART, false, HIGH_PART);
#undef MULTIPLY
}

INLINE void multiply_steps(const bool stand_in, const amx_items items, const int parts, const amx_run run,
                           backlog *late) {
    if (run.start)
        FOR_SUMS(run, AMX_STREAM, run.start, SUM_ROW_BYTES);
    else
        FOR_SUMS(run, ZERO_SUMS, , );
    uintptr_t ahead = run.ahead;
    for (int64_t step = 0; step < run.steps; step++) {
        const char *left = run.left + step * parts * AMX_ROW_BYTES, *right = run.right + step * parts * AMX_BYTES;
        const bool padded = run.tail && step == run.steps - 1;
        if (parts > 1)
            multiply_parts(stand_in, &run, left, right);
        else
            multiply_step(stand_in, items, &run, true, left, true, padded ? run.tail : right,
                          padded ? AMX_BYTES : run.panel_stride);
        for (int64_t line = 0; line < run.lines; line++, ahead += run.advance) {
            __builtin_prefetch((const void *)ahead, 0, 2);
            __builtin_prefetch((const void *)(ahead + run.ahead_stride), 0, 2);
        }
        if (--late->countdown == 0) finish_piece(late, late->piece_rows);
    }
    FOR_SUMS(run, AMX_STORE, run.sums, run.sum_stride);
}
