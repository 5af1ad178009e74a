/* Quantised tensors. A part of sampan.h. */

/* Bytes of [groups, depth..., columns] to the panels of kernels/products/integer.h. */
typedef struct {
    const uint8_t *in;
    void *out;
    int64_t dtype, groups, group_stride, columns, column_stride;
    int64_t depths[4], depth_strides[4];
} sampan_integer_pack_args;

/* A convolution of int8 or uint8 tensors. A matrix product is one with a single tap, and a group for each matrix.
 * An int32 result is the sum of (in - in_zero) * (weight - weight_zero), plus the offset. For any other, that is
 * multiplied by both scales and passes the epilogue; an 8-bit result is then quantised. */
typedef struct {
    sampan_window window; /* its tensors have the dtypes below, and its output pixels are evenly spaced */
    const void *panels;
    int64_t groups, in_channels, out_channels, in_group_stride, out_group_stride;
    int64_t in_dtype, weight_dtype, out_dtype;
    const uint8_t *in_zero;     /* one, or one for each row of each group */
    const uint8_t *weight_zero; /* one, one for each column of each group, or null for the middle of the range */
    int64_t in_zero_stride, weight_zero_stride;
    const int32_t *offsets;               /* null, or one for each column */
    const float *in_scale, *weight_scale; /* null, or one and one for each column */
    sampan_epilogue epilogue;
    double out_scale, out_zero;
} sampan_integer_product_args;

/* One group, with `out_channels` channels. */
typedef sampan_integer_product_args sampan_integer_depthwise_args;

typedef struct {
    uint8_t *data;
    int64_t dtype;
    double scale, zero;
} sampan_quantized;

/* The real sum is kept between `low` and `high`. */
typedef struct {
    sampan_quantized a, b, out;
    int64_t count;
    double low, high;
} sampan_add_bytes_args;

/* out[i] = table[in[i]] */
typedef struct {
    const uint8_t *in, *table;
    uint8_t *out;
    int64_t count;
} sampan_lookup_args;

/* Quantises with the scale and zero point that just cover the values and 0. `count` may be 0. */
typedef struct {
    const float *in;
    uint8_t *out, *zero;
    float *scale;
    int64_t count;
} sampan_dynamic_quantize_args;
