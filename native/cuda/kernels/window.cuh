/* The geometry of sliding windows. */
#pragma once

#include "indexing.cuh"

struct Pixel {
    int64_t image, z, y, x;
};

/* A sampan_window whose output pixels are numbered. */
struct Window : sampan_window {
    Divisor planes, rows, columns;

    explicit Window(const sampan_window &given)
        : sampan_window(given), planes(depth.out), rows(height.out), columns(width.out) {}

    ANYWHERE int64_t pixels() const { return batch * depth.out * height.out * width.out; }

    DEVICE Pixel pixel(int64_t index) const {
        const int64_t x = columns.split(index), y = rows.split(index), z = planes.split(index);
        return {index, z, y, x};
    }

    /* Where in the input a window's first tap lies, which may be in the padding. */
    DEVICE Pixel corner(const Pixel &at) const {
        return {at.image, at.z * depth.stride - depth.pad, at.y * height.stride - height.pad,
                at.x * width.stride - width.pad};
    }

    DEVICE bool is_inside(const Pixel &at) const {
        return (uint64_t)at.z < (uint64_t)depth.in && (uint64_t)at.y < (uint64_t)height.in &&
               (uint64_t)at.x < (uint64_t)width.in;
    }

    DEVICE const float *input(const Pixel &at) const {
        return in +
               (at.image * in_batch_stride + at.z * depth.in_stride + at.y * height.in_stride + at.x * width.in_stride);
    }

    DEVICE int64_t out_offset(const Pixel &at) const {
        return at.image * out_batch_stride + at.z * depth.out_stride + at.y * height.out_stride +
               at.x * width.out_stride;
    }

    bool reads_wide(int64_t channels) const {
        return allow_wide({in}, {channels, in_batch_stride, depth.in_stride, height.in_stride, width.in_stride});
    }

    bool writes_wide() const {
        return allow_wide({out}, {out_batch_stride, depth.out_stride, height.out_stride, width.out_stride});
    }
};
