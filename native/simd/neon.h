#include <arm_neon.h>

#include "lanewise.h"

INLINE vec fmadd(vec a, vec b, vec c) { return vfmaq_f32(c, a, b); }
INLINE vec vmin(vec a, vec b) { return vminq_f32(a, b); }
INLINE vec vmax(vec a, vec b) { return vmaxq_f32(a, b); }
INLINE vec vsqrt(vec x) { return vsqrtq_f32(x); }
INLINE bool any_lane(ivec mask) { return vmaxvq_u32((uint32x4_t)mask) != 0; }
