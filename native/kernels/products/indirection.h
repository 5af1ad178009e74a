/* The left side of a convolution is never built. Each output pixel gets one pointer into the input for each tap. */
#pragma once

#include "window.h"

typedef struct {
    const sampan_window *window;
    int64_t item_bytes; /* of what the input's strides count */
    bool whole_rows;    /* a tap is a whole row of the kernel, whose pixels must be neighbours */
    const void **pointers;
    const void *padding; /* one tap outside the input */
    char *patches;       /* with `whole_rows`, room for copies of those that hang over an edge */
} indirection;

#define point_at_windows FOR_ISA(point_at_windows)
/* Fills pointers[tap * pitch + i] for `pixels` output pixels. */
void point_at_windows(indirection table, const void *in, int64_t first_pixel, int64_t pixels, int64_t pitch);
