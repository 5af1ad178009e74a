/* Nearest, linear and cubic resizing of float32 and float16, from the caller's tables. Sums are float32. */
#include "elementwise/functions.cuh"
#include "kernel.cuh"

struct Sizes {
    Divisor inner, width, height;
};

DEVICE float widened(float x) { return x; }
DEVICE float widened(__half x) { return __half2float(x); }
DEVICE void put(float &to, float x) { to = x; }
DEVICE void put(__half &to, float x) { to = __float2half_rn(x); }

template <class T> __global__ void resample_elements(SHARED_ARGUMENT sampan_resample_args args, Sizes sizes) {
    const sampan_sampling &height = args.height, &width = args.width;
    for (int64_t outer : threads_along_x(args.outer * height.out * width.out * args.inner)) {
        const int64_t i = sizes.inner.split(outer), x = sizes.width.split(outer), y = sizes.height.split(outer);
        const T *in = (const T *)args.in + outer * args.in_outer_stride + i;
        T &out = ((T *)args.out)[outer * args.out_outer_stride + y * height.out_stride + x * width.out_stride + i];
        if (height.taps == 1 && width.taps == 1) {
            out = in[height.indices[y] * height.in_stride + width.indices[x] * width.in_stride];
            continue;
        }
        float sum = 0;
        for (int64_t row = y * height.taps; row < (y + 1) * height.taps; row++) {
            const T *line = in + height.indices[row] * height.in_stride;
            float across = 0;
            for (int64_t tap = x * width.taps; tap < (x + 1) * width.taps; tap++)
                across = fmaf(widened(line[width.indices[tap] * width.in_stride]), width.weights[tap], across);
            sum = fmaf(across, height.weights[row], sum);
        }
        put(out, sum);
    }
}

KERNEL(resample) {
    launch(context, args.dtype == SAMPAN_FLOAT16 ? resample_elements<__half> : resample_elements<float>,
           {args.outer * args.height.out * args.width.out * args.inner}, BLOCK, args,
           Sizes{Divisor(args.inner), Divisor(args.width.out), Divisor(args.height.out)});
}
