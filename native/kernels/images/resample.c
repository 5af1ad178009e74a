/* Nearest, linear and cubic resizing. The caller's tables hold every rule about coordinates and borders. */
#include "half.h"
#include "kernel.h"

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

INLINE vec load_lanes(const bool half, const void *data, int64_t offset, int64_t lanes) {
    if (!half) return load_some((const float *)data + offset, lanes);
    vec x = {0};
    for (int lane = 0; lane < min64(LANES, lanes); lane++) x[lane] = from_half(((const uint16_t *)data)[offset + lane]);
    return x;
}

INLINE void store_lanes(const bool half, void *data, int64_t offset, vec x, int64_t lanes) {
    if (!half) store_some((float *)data + offset, x, lanes);
    for (int lane = 0; half && lane < min64(LANES, lanes); lane++) ((uint16_t *)data)[offset + lane] = to_half(x[lane]);
}

INLINE void pick_line(const size_t bytes, const sampan_resample_args *args, int64_t in, int64_t out, int64_t inner) {
    const sampan_sampling *width = &args->width;
    for (int64_t x = 0; x < width->out; x++) {
        const char *from = (const char *)args->in + (in + width->indices[x] * width->in_stride) * (int64_t)bytes;
        char *to = (char *)args->out + (out + x * width->out_stride) * (int64_t)bytes;
        if (bytes == sizeof(float) && inner > 1)
            for (int64_t i = 0; i < inner; i += LANES)
                store_some((float *)to + i, load_some((const float *)from + i, inner - i), inner - i);
        else
            memcpy(to, from, (size_t)inner * bytes);
    }
}

INLINE void blend_line(const bool half, const sampan_resample_args *args, int64_t in, int64_t out, int64_t y,
                       int64_t inner) {
    const sampan_sampling *height = &args->height, *width = &args->width;
    for (int64_t x = 0; x < width->out; x++) {
        for (int64_t i = 0; i < inner; i += LANES) {
            vec sum = splat(0);
            for (int64_t row = y * height->taps; row < (y + 1) * height->taps; row++) {
                const int64_t start = in + height->indices[row] * height->in_stride + i;
                vec across = splat(0);
                for (int64_t tap = x * width->taps; tap < (x + 1) * width->taps; tap++) {
                    vec value = load_lanes(half, args->in, start + width->indices[tap] * width->in_stride, inner - i);
                    across = fmadd(value, splat(width->weights[tap]), across);
                }
                sum = fmadd(across, splat(height->weights[row]), sum);
            }
            store_lanes(half, args->out, out + x * width->out_stride + i, sum, inner - i);
        }
    }
}

RANGE(resample_lines, sampan_resample_args) {
    const bool half = job->dtype == SAMPAN_FLOAT16;
    for (int64_t index = begin; index < end; index++) {
        const int64_t outer = index / job->height.out, y = index % job->height.out;
        const int64_t in = outer * job->in_outer_stride,
                      out = outer * job->out_outer_stride + y * job->height.out_stride;
        if (job->height.taps == 1 && job->width.taps == 1) {
            const int64_t row = in + job->height.indices[y] * job->height.in_stride;
            if (half)
                pick_line(sizeof(uint16_t), job, row, out, job->inner);
            else
                job->inner == 1 ? pick_line(sizeof(float), job, row, out, 1)
                                : pick_line(sizeof(float), job, row, out, job->inner);
        } else if (half) {
            blend_line(true, job, in, out, y, job->inner);
        } else {
            job->inner == 1 ? blend_line(false, job, in, out, y, 1) : blend_line(false, job, in, out, y, job->inner);
        }
    }
}

static int64_t table_end(const sampan_sampling *table) {
    int64_t end = 0;
    for (int64_t tap = 0; tap < table->out * table->taps; tap++) end = max64(end, table->indices[tap] + 1);
    return end;
}

/* Whether each row's taps ascend, and none lies before the same tap of the row above. */
static bool ascends(const sampan_sampling *table) {
    for (int64_t tap = 1; tap < table->out * table->taps; tap++) {
        if (tap % table->taps && table->indices[tap] < table->indices[tap - 1]) return false;
        if (tap >= table->taps && table->indices[tap] < table->indices[tap - table->taps]) return false;
    }
    return table->taps > 0;
}

BANDS(resample) {
    const bool by_height = args->height.out > 1;
    const sampan_sampling *along = by_height ? &args->height : &args->width;
    const sampan_sampling *other = by_height ? &args->width : &args->height;
    if (!ascends(along)) return;
    const int64_t item = args->dtype == SAMPAN_FLOAT16 ? 2 : FLOAT_BYTES;
    const int64_t in = items_spanned(2, (int64_t[]){table_end(other), args->inner}, (int64_t[]){other->in_stride, 1});
    const int64_t out = items_spanned(2, (int64_t[]){other->out, args->inner}, (int64_t[]){other->out_stride, 1});
    cut_along(cut, &args->outer, &along->out);
    cut->table = (row_table){along->indices, along->taps};
    cut_operand(cut, &args->in, item, args->in_outer_stride, along->in_stride, in)->picks_rows = true;
    cut_operand(cut, &args->out, item, args->out_outer_stride, along->out_stride, out);
    cut_operand(cut, &along->indices, sizeof(int64_t), 0, along->taps, along->taps);
    cut_operand(cut, &along->weights, FLOAT_BYTES, 0, along->taps, along->taps);
}

KERNEL(resample, .bands = resample_bands) {
    double vectors = (double)(args->width.out * ceil_div(args->inner, LANES));
    double taps = (double)(args->height.taps * args->width.taps);
    parallel_for(context, args->outer * args->height.out, vectors * (2 + taps), resample_lines, args);
}
