/* Convolution and pooling. A part of sampan.h. */

/* One spatial axis of a sliding window. */
typedef struct {
    int64_t in, out, kernel, stride, dilation, pad, pad_after, in_stride, out_stride;
} sampan_axis;

/* Channels are contiguous in both tensors. */
typedef struct {
    const float *in;
    float *out;
    int64_t batch, in_batch_stride, out_batch_stride;
    sampan_axis depth, height, width;
} sampan_window;

typedef struct {
    sampan_window window;
    const float *panels;
    int64_t groups, in_channels, out_channels; /* channels of one group */
    int64_t paired;
    sampan_epilogue epilogue;
} sampan_conv_args;

typedef struct {
    sampan_window window;
    const float *panels;
    int64_t channels;
    sampan_epilogue epilogue;
} sampan_depthwise_args;

/* A 3 x 3 convolution in output tiles of 2 x 2 or 4 x 4. */
typedef struct {
    sampan_window window;
    const float *panels; /* from winograd_pack */
    const float *direct; /* those of the direct sum, for the tiles that the transforms would spoil */
    const float *gains;  /* from winograd_survey */
    int64_t tile, in_channels, out_channels;
    int64_t paired; /* only with tiles of 2: the panels are pairs, and the transformed input is rounded to match */
    sampan_epilogue epilogue;
} sampan_winograd_args;

typedef struct {
    const float *in; /* the panels of a 3 x 3 convolution */
    float *out;
    int64_t tile, in_channels, out_channels;
    int64_t paired; /* only with tiles of 2: both sides are pairs, which `in_channels` then counts */
} sampan_winograd_pack_args;

/* What is measured of each filter, which is all the weights of one output channel. */
enum sampan_survey {
    SAMPAN_SURVEY_ENERGY,     /* the sum of squares */
    SAMPAN_SURVEY_RARER_SIGN, /* how many weights have the less common sign */
    SAMPAN_SURVEY_FRACTIONS,  /* how many are no multiple of 1 / 256 */
    SAMPAN_SURVEY_LEAST_TAP,  /* the fewest weights other than zero that one tap has */
    SAMPAN_SURVEY_MEASURES
};

typedef struct {
    const float *in; /* the panels of a convolution */
    float *filters;  /* [measures, out_channels] */
    float *gains;    /* for each input channel: its shares of the filters' energies, summed */
    int64_t taps, in_channels, out_channels, paired;
} sampan_winograd_survey_args;

/* The same as sampan_winograd_args along the width alone, for any kernel from 3 taps up and any dilation, in tiles
 * of 4. */
typedef sampan_winograd_args sampan_winograd_line_args;

typedef struct {
    const float *in;
    float *out;
    int64_t taps, in_channels, out_channels;
} sampan_winograd_line_pack_args;

enum sampan_pooling {
    SAMPAN_POOL_MAX,
    SAMPAN_POOL_SUM,
    SAMPAN_POOL_AVERAGE,
    SAMPAN_POOL_AVERAGE_PADDED,
    SAMPAN_POOL_AVERAGE_WHOLE
};

/* The window's depth is 1, with stride 1 and no padding. */
typedef struct {
    sampan_window window;
    int64_t channels, pooling;
    int64_t adaptive;       /* the windows divide the input evenly among the outputs */
    int64_t *indices;       /* null, or receives where each maximum lies; laid out as the output is */
    int64_t index_steps[5]; /* what an image, a channel, a plane, a row and a column add to an index */
} sampan_pool_args;

/* The same for any window. */
typedef sampan_pool_args sampan_pool3d_args;
