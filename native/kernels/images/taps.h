/* Sampling images at computed places. Each result is a weighted sum of a few pixels, taken for all channels at once. */
#pragma once

#include "window.h"

/* Dense images of [batch, sizes..., channels]. */
typedef struct {
    const float *data;
    int64_t batch, rank, channels;
    int64_t sizes[4];
} sampan_images;

enum sampan_border { SAMPAN_BORDER_ZEROS, SAMPAN_BORDER_EDGE, SAMPAN_BORDER_REFLECT };

enum { MOST_AXIS_TAPS = 4, MOST_TAPS = 256 };

typedef struct {
    int count;
    int64_t positions[MOST_AXIS_TAPS];
    float weights[MOST_AXIS_TAPS];
} axis_taps;

typedef struct {
    int count;
    int64_t pixels[MOST_TAPS];
    float weights[MOST_TAPS];
} image_taps;

/* Brings a coordinate, even NaN, to where it converts to an integer. */
INLINE float clamp_coordinate(float x) { return x > 0x1p40f ? 0x1p40f : x > -0x1p40f ? x : -0x1p40f; }

INLINE void start_taps(image_taps *taps, int64_t image, float weight) {
    taps->count = 1, taps->pixels[0] = image, taps->weights[0] = weight;
}

/* Takes in the next axis, outermost first. */
INLINE void spread_taps(image_taps *taps, const axis_taps *along, int64_t size) {
    for (int i = taps->count - 1; i >= 0; i--) {
        const int64_t pixel = taps->pixels[i];
        const float weight = taps->weights[i];
        for (int j = 0; j < along->count; j++) {
            taps->pixels[i * along->count + j] = pixel * size + along->positions[j];
            taps->weights[i * along->count + j] = weight * along->weights[j];
        }
    }
    taps->count *= along->count;
}

INLINE void blend(const float *in, int64_t channels, const int64_t *pixels, const float *weights, const int taps,
                  int64_t count, float *out) {
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        vec sum = splat(0);
        for (int t = 0; t < taps; t++) sum = fmadd(splat(weights[t]), load(in + pixels[t] * channels + i), sum);
        store(out + i, sum);
    }
    for (; i < count; i++) { /* for a colour image this is quicker than a part of a vector */
        float sum = 0;
        for (int t = 0; t < taps; t++) sum += weights[t] * in[pixels[t] * channels + i];
        out[i] = sum;
    }
}

INLINE float cubic_weight(float distance) {
    const float a = -0.75f, d = distance;
    return d <= 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : ((a * d - 5 * a) * d + 8 * a) * d - 4 * a;
}

/* The mirrors stand in the middle of the outer pixels if `on_pixels`, and else at their outer edges. */
INLINE int64_t reflected(int64_t position, int64_t size, bool on_pixels) {
    const int64_t period = max64(1, 2 * (size - on_pixels)), phase = (position % period + period) % period;
    return phase < size ? phase : period - phase - !on_pixels;
}

/* Taps that fall on zeros are left out. */
INLINE axis_taps taps_around(float x, int64_t size, const int64_t count, int64_t border, bool align_corners) {
    x = clamp_coordinate(x);
    const float base = count == 1 ? nearbyintf(x) : floorf(x), rest = x - base;
    axis_taps taps = {0};
    for (int64_t i = 0; i < count; i++) {
        const int64_t step = i - (count - 1) / 2;
        int64_t position = (int64_t)base + step;
        if (position < 0 || position >= size) {
            if (border == SAMPAN_BORDER_ZEROS) continue;
            position = border == SAMPAN_BORDER_EDGE ? clamp64(position, 0, size - 1)
                                                    : reflected(position, size, align_corners);
        }
        taps.positions[taps.count] = position;
        taps.weights[taps.count++] = count == 1   ? 1
                                     : count == 2 ? (i ? rest : 1 - rest)
                                                  : cubic_weight(fabsf(rest - (float)step));
    }
    return taps;
}

/* Writes `count` channels, from `channel` on, of one image at a place, times `weight`. */
INLINE void sample(const sampan_images *images, int64_t image, const float *place, int64_t axis_count, int64_t border,
                   bool align_corners, float weight, int64_t channel, int64_t count, float *out) {
    const int64_t *sizes = images->sizes;
    if (images->rank == 2 && axis_count == 2 && place[0] >= 0 && place[1] >= 0 && place[0] < (float)(sizes[0] - 1) &&
        place[1] < (float)(sizes[1] - 1)) { /* bilinear and inside: nearly every place of nearly every model */
        const int64_t row = (int64_t)place[0], column = (int64_t)place[1];
        const int64_t corner = (image * sizes[0] + row) * sizes[1] + column;
        const float right = place[1] - (float)column, lower = (place[0] - (float)row) * weight, upper = weight - lower;
        const int64_t pixels[] = {corner, corner + 1, corner + sizes[1], corner + sizes[1] + 1};
        const float weights[] = {upper * (1 - right), upper * right, lower * (1 - right), lower * right};
        blend(images->data + channel, images->channels, pixels, weights, 4, count, out);
        return;
    }
    image_taps taps;
    start_taps(&taps, image, weight);
    for (int64_t axis = 0; axis < images->rank; axis++) {
        const axis_taps along = taps_around(place[axis], sizes[axis], axis_count, border, align_corners);
        spread_taps(&taps, &along, sizes[axis]);
    }
    blend(images->data + channel, images->channels, taps.pixels, taps.weights, taps.count, count, out);
}
