/* The baseline: whatever the compiler makes of plain C, at any width. */
#include "lanewise.h"

INLINE vec fmadd(vec a, vec b, vec c) { return a * b + c; }
INLINE vec vmin(vec a, vec b) { return choose(a < b, a, b); }
INLINE vec vmax(vec a, vec b) { return choose(a > b, a, b); }

INLINE vec vsqrt(vec x) {
    for (int lane = 0; lane < LANES; lane++) x[lane] = __builtin_sqrtf(x[lane]);
    return x;
}

INLINE bool any_lane(ivec mask) {
    int32_t any = 0;
    for (int lane = 0; lane < LANES; lane++) any |= mask[lane];
    return any != 0;
}
