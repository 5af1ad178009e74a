/* Grid sampling, and the patches of deformable convolutions. */
#include "taps.h"

/* Samples each image at `points` places. `grid` holds their coordinates from -1 to 1, the last axis's first.
 * `taps` along each axis are 1, 2 or 4: nearest, linear or cubic. */
typedef struct {
    sampan_images images;
    const float *grid;
    float *out;
    int64_t points, taps, border, align_corners;
} sampan_grid_sample_args;

/* What a deformable convolution reads, as [batch, pixels, groups, taps, channels of a group]. `offsets` are
 * [batch, pixels, offset groups, taps, rank], and `mask`, which may be null, lacks the last axis. */
typedef struct {
    sampan_images images;
    const float *offsets, *mask;
    float *out;
    int64_t groups, offset_groups;
    sampan_axis axes[3];
} sampan_deform_args;

RANGE(sample_grid, sampan_grid_sample_args) {
    const sampan_images *images = &job->images;
    for (int64_t point = begin, image = begin / job->points; point < end; point++) {
        float place[4] = {0};
        image += point == (image + 1) * job->points;
        for (int64_t axis = 0; axis < images->rank; axis++) {
            const float given = job->grid[(point + 1) * images->rank - 1 - axis] + 1, size = (float)images->sizes[axis];
            place[axis] = job->align_corners ? given / 2 * (size - 1) : (given * size - 1) / 2;
        }
        sample(images, image, place, job->taps, job->border, job->align_corners, 1, 0, images->channels,
               job->out + point * images->channels);
    }
}

KERNEL(grid_sample) {
    parallel_for(context, args->images.batch * args->points, 25 + (double)args->images.channels, sample_grid, args);
}

RANGE(deform_pixels, sampan_deform_args) {
    const sampan_images *images = &job->images;
    const int64_t rank = images->rank, in_group = images->channels / job->groups;
    const int64_t in_offset_group = images->channels / job->offset_groups;
    int64_t window = 1;
    for (int64_t axis = 0; axis < rank; axis++) window *= job->axes[axis].kernel;
    for (int64_t pixel = begin; pixel < end; pixel++) {
        int64_t image = pixel, starts[3], steps[3] = {0};
        for (int64_t axis = rank - 1; axis >= 0; image /= job->axes[axis--].out)
            starts[axis] = window_start(&job->axes[axis], image % job->axes[axis].out);
        for (int64_t tap = 0; tap < window; tap++) {
            /* Each run of channels lies in one group of either kind. */
            for (int64_t channel = 0, count; channel < images->channels; channel += count) {
                const int64_t at = (pixel * job->offset_groups + channel / in_offset_group) * window + tap;
                count = min64(in_group - channel % in_group, in_offset_group - channel % in_offset_group);
                float place[3] = {0};
                for (int64_t axis = 0; axis < rank; axis++)
                    place[axis] =
                        (float)(starts[axis] + steps[axis] * job->axes[axis].dilation) + job->offsets[at * rank + axis];
                const int64_t run = (pixel * job->groups + channel / in_group) * window + tap;
                sample(images, image, place, 2, SAMPAN_BORDER_ZEROS, false, job->mask ? job->mask[at] : 1, channel,
                       count, job->out + run * in_group + channel % in_group);
            }
            for (int64_t axis = rank - 1; axis >= 0 && ++steps[axis] == job->axes[axis].kernel; axis--) steps[axis] = 0;
        }
    }
}

KERNEL(deform) {
    int64_t pixels = args->images.batch;
    double cycles = 80 * (double)args->offset_groups + (double)args->images.channels;
    for (int64_t axis = 0; axis < args->images.rank; axis++)
        pixels *= args->axes[axis].out, cycles *= (double)args->axes[axis].kernel;
    parallel_for(context, pixels, cycles, deform_pixels, args);
}
