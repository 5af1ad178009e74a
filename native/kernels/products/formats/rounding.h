/* Rounding errors of weights that cancel.
 *
 * Inputs are not independent: all channels tend to share a mean, and the taps of one channel see similar values. So an
 * error costs less if it cancels those before it. */
#pragma once

#include "simd.h"

/* The variances that are assumed to be shared, against 1 for each input's own. */
#define SHARED_BY_TAPS 2.0f
#define SHARED_BY_ALL 0.25f

/* The part of the error so far that the next of so many remaining weights should take back. */
INLINE float share_of_error(float shared, int64_t remaining) { return shared / (1 + shared * (float)remaining); }
