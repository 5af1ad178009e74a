/* Float functions over blocks of rows, for maps and epilogues. */
#ifndef SAMPAN_FUNCTIONS_H
#define SAMPAN_FUNCTIONS_H

#include "kernel.h"

/* A block's rows. If `repeats`, each row is a single value that stands for all of its columns. */
typedef struct {
    const float *data;
    int64_t stride;
    bool repeats;
} float_rows;

INLINE double floored_mod(double x, double y) {
    const double rest = fmod(x, y);
    return rest == 0 ? copysign(0, y) : (rest < 0) != (y < 0) ? rest + y : rest;
}

INLINE int arity_of(int64_t function) { return function < SAMPAN_ADD ? 1 : function < SAMPAN_WHERE ? 2 : 3; }

#define apply_function FOR_ISA(apply_function)
/* `in` holds the instruction's operands in order. `out` may be one of them. */
void apply_function(const sampan_instruction *instruction, const float_rows *in, float *out, int64_t out_stride,
                    int64_t rows, int64_t columns);

#endif
