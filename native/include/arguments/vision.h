/* Sampling of pictures, and detection. A part of sampan.h. */

/* Non-maximum suppression of boxes[batch, length, 4] by scores[batch, classes, length], keeping `most` of a class.
 * `selected` receives `*count` triples of batch, class and box. A null `least_score` lets every box take part. */
typedef struct {
    const float *boxes, *scores, *most_overlap, *least_score;
    int64_t *selected, *count;
    int64_t batch, classes, length, most, centered;
} sampan_suppress_args;

enum sampan_thinning { SAMPAN_THINNING_GREEDY, SAMPAN_THINNING_LINEAR, SAMPAN_THINNING_GAUSSIAN };

/* Boxes [batch, length, 4] and scores [batch, classes, length] to rows of label, score and corners. With
 * `box_counts`, the images share boxes [length, classes, 4] and scores [classes, length]. */
typedef struct {
    const float *boxes, *scores;
    const int64_t *box_counts;
    float *rows;
    int64_t *indices, *counts, *total;
    int64_t batch, classes, length, candidates, kept, background, thinning;
    double least_score, border, most_overlap, tightening, least_decayed, sigma;
} sampan_detect_args;

/* Each output position is a weighted sum of `taps` input positions. */
typedef struct {
    int64_t out, taps, in_stride, out_stride;
    const int64_t *indices;
    const float *weights;
} sampan_sampling;

/* Resamples two axes of [outer, height, width, inner]. `dtype` is float32 or float16. */
typedef struct {
    const void *in;
    void *out;
    int64_t dtype, outer, in_outer_stride, out_outer_stride, inner;
    sampan_sampling height, width;
} sampan_resample_args;

/* Dense images of [batch, sizes..., channels]. */
typedef struct {
    const float *data;
    int64_t batch, rank, channels;
    int64_t sizes[4];
} sampan_images;

enum sampan_border { SAMPAN_BORDER_ZEROS, SAMPAN_BORDER_EDGE, SAMPAN_BORDER_REFLECT };

/* Samples each image at `points` places. `grid` holds their coordinates from -1 to 1, the last axis's first.
 * `taps` along each axis are 1, 2 or 4: nearest, linear or cubic. */
typedef struct {
    sampan_images images;
    const float *grid;
    float *out;
    int64_t points, taps, border, align_corners;
} sampan_grid_sample_args;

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

/* What a deformable convolution reads, as [batch, pixels, groups, taps, channels of a group]. `offsets` are
 * [batch, pixels, offset groups, taps, rank], and `mask`, which may be null, lacks the last axis. */
typedef struct {
    sampan_images images;
    const float *offsets, *mask;
    float *out;
    int64_t groups, offset_groups;
    sampan_axis axes[3];
} sampan_deform_args;
