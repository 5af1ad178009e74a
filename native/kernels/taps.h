/* Sampling images at computed places. Each result is a weighted sum of a few pixels, taken for all channels at once. */
#ifndef SAMPAN_TAPS_H
#define SAMPAN_TAPS_H

#include "window.h"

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
INLINE float tamed(float x) { return x > 0x1p40f ? 0x1p40f : x > -0x1p40f ? x : -0x1p40f; }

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

INLINE void blend(const sampan_images *images, const image_taps *taps, int64_t channel, int64_t count, float *out) {
    for (int64_t i = 0; i < count; i += LANES) {
        vec sum = splat(0);
        for (int t = 0; t < taps->count; t++) {
            const float *pixel = images->data + taps->pixels[t] * images->channels + channel;
            sum = fmadd(splat(taps->weights[t]), load_some(pixel + i, count - i), sum);
        }
        store_some(out + i, sum, count - i);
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
    x = tamed(x);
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

#endif
