/* Pooling over regions of interest. */
#include "taps.h"

enum sampan_roi_pooling { SAMPAN_ROI_AVERAGE, SAMPAN_ROI_MAX, SAMPAN_ROI_MAX_OF_PIXELS };

/* Pools regions (x1, y1, x2, y2) of the images that `owners` name into [regions, bins..., channels].
 * A bin has `samples` along each axis; if that is 0, one for each pixel. */
typedef struct {
    sampan_images images;
    const float *corners;
    const int64_t *owners;
    float *out;
    int64_t regions, pooling, samples, half_pixel;
    int64_t bins[2];
    double scale;
} sampan_roi_pool_args;

enum { MANY_SAMPLES = 64 }; /* more than the estimate of a bin's cost allows for */

/* One axis of one bin: `samples` evenly spaced places, of which only those in `near` can touch the image. */
typedef struct {
    float start, length;
    int64_t samples;
    span near;
} bin_axis;

static bin_axis aligned_bin(const sampan_roi_pool_args *args, const float *corners, int axis, int64_t bin) {
    const float scale = (float)args->scale, shift = args->half_pixel ? 0.5f : 0;
    const float start = clamp_coordinate(corners[1 - axis] * scale - shift),
                extent = clamp_coordinate(corners[3 - axis] * scale - shift) - start;
    bin_axis found = {.length = (args->half_pixel || extent > 1 ? extent : 1) / (float)args->bins[axis]};
    found.start = start + (float)bin * found.length;
    found.samples = args->samples > 0 ? args->samples : max64(0, (int64_t)ceilf(found.length));
    found.near = (span){0, found.samples};
    if (args->samples <= 0 && found.samples > 2) { /* a region far larger than the image must not take for ever */
        found.near.begin =
            clamp64((int64_t)((-2 - found.start) * ((float)found.samples / found.length)), 0, found.samples);
        found.near.end = min64(found.samples, found.near.begin + 2 * args->images.sizes[axis] + 16);
    }
    return found;
}

static axis_taps sample_taps(const bin_axis *bin, int64_t number, int64_t size) {
    const float x = bin->start + ((float)number + 0.5f) * bin->length / (float)bin->samples, last = (float)(size - 1);
    if (x < -1 || x > (float)size) return (axis_taps){0};
    return taps_around(x < 0 ? 0 : x > last ? last : x, size, 2, SAMPAN_BORDER_EDGE, false);
}

static void fill(float *out, int64_t count, float value) {
    for (int64_t i = 0; i < count; i++) out[i] = value;
}

/* The maximum is taken over the weighted pixels, not over their sums, as ONNX's implementations do. */
static void pool_aligned(sampan_context *context, const sampan_roi_pool_args *args, int64_t region,
                         const int64_t bin[2], float *out) {
    const sampan_images *images = &args->images;
    const int64_t channels = images->channels;
    const bin_axis y = aligned_bin(args, args->corners + 4 * region, 0, bin[0]);
    const bin_axis x = aligned_bin(args, args->corners + 4 * region, 1, bin[1]);
    const bool largest = args->pooling == SAMPAN_ROI_MAX;
    const double samples = (double)y.samples * (double)x.samples;
    int64_t inside = 0;
    image_taps taps;
    fill(out, channels, largest ? -INFINITY : 0);
    for (int64_t row = y.near.begin; row < y.near.end; row++) {
        if (samples > MANY_SAMPLES && must_stop(context, (double)((x.near.end - x.near.begin) * (40 + channels))))
            return;
        const axis_taps down = sample_taps(&y, row, images->sizes[0]);
        for (int64_t column = x.near.begin; down.count && column < x.near.end; column++) {
            const axis_taps across = sample_taps(&x, column, images->sizes[1]);
            if (!across.count) continue;
            start_taps(&taps, args->owners[region], largest ? 1 : (float)(1 / samples));
            spread_taps(&taps, &down, images->sizes[0]);
            spread_taps(&taps, &across, images->sizes[1]);
            inside++;
            for (int64_t i = 0; i < channels; i += LANES) {
                vec total = load_some(out + i, channels - i);
                UNROLLED_FOR (int t = 0; t < 4; t++) {
                    const vec term =
                        load_some(images->data + taps.pixels[t] * channels + i, channels - i) * taps.weights[t];
                    total = largest ? strict_max(total, term) : total + term;
                }
                store_some(out + i, total, channels - i);
            }
        }
    }
    if (largest && (inside == 0 || (double)inside < samples)) /* samples beyond the image count as 0 */
        for (int64_t i = 0; i < channels; i++) out[i] = out[i] < 0 ? 0 : out[i];
}

static span whole_pixel_bin(const sampan_roi_pool_args *args, const float *corners, int axis, int64_t bin) {
    const int64_t start = (int64_t)roundf(clamp_coordinate(corners[1 - axis] * (float)args->scale));
    const int64_t end = (int64_t)roundf(clamp_coordinate(corners[3 - axis] * (float)args->scale)) + 1;
    const float length = (float)max64(end - start, 1) / (float)args->bins[axis];
    return (span){clamp64(start + (int64_t)floorf((float)bin * length), 0, args->images.sizes[axis]),
                  clamp64(start + (int64_t)ceilf((float)(bin + 1) * length), 0, args->images.sizes[axis])};
}

static void pool_pixels(sampan_context *context, const sampan_roi_pool_args *args, int64_t region, const int64_t bin[2],
                        float *out) {
    const sampan_images *images = &args->images;
    const span y = whole_pixel_bin(args, args->corners + 4 * region, 0, bin[0]);
    const span x = whole_pixel_bin(args, args->corners + 4 * region, 1, bin[1]);
    fill(out, images->channels, y.begin < y.end && x.begin < x.end ? -INFINITY : 0);
    const int64_t pixels = (y.end - y.begin) * (x.end - x.begin);
    if (pixels > MANY_SAMPLES && must_stop(context, (double)(pixels * images->channels))) return;
    for (int64_t row = y.begin; row < y.end; row++)
        for (int64_t column = x.begin; column < x.end; column++) {
            const int64_t pixel = (args->owners[region] * images->sizes[0] + row) * images->sizes[1] + column;
            const float *in = images->data + pixel * images->channels;
            for (int64_t i = 0; i < images->channels; i++) out[i] = in[i] > out[i] || isnan(in[i]) ? in[i] : out[i];
        }
}

RANGE(pool_bins, sampan_roi_pool_args) {
    for (int64_t index = begin; index < end; index++) {
        const int64_t row = index / job->bins[1], region = row / job->bins[0];
        const int64_t bin[2] = {row % job->bins[0], index % job->bins[1]};
        if (job->owners[region] < 0 || job->owners[region] >= job->images.batch) {
            fail_on_index(context, job->owners[region], job->images.batch);
            return;
        }
        float *out = job->out + index * job->images.channels;
        if (job->pooling == SAMPAN_ROI_MAX_OF_PIXELS)
            pool_pixels(context, job, region, bin, out);
        else
            pool_aligned(context, job, region, bin, out);
    }
}

KERNEL(roi_pool) {
    parallel_for(context, args->regions * args->bins[0] * args->bins[1], 300 + 2 * (double)args->images.channels,
                 pool_bins, args);
}
