/* Depthwise convolution. Neighbouring threads take neighbouring channels, in the input and in the panels alike. */
#include "elementwise/functions.cuh"
#include "kernel.cuh"
#include "window.cuh"

template <int WIDTH>
__global__ void convolve_channels(SHARED_ARGUMENT Window window, const float *panels, Divisor runs,
                                  SHARED_ARGUMENT Epilogue epilogue) {
    const sampan_axis &height = window.height, &width = window.width;
    for (int64_t index : threads_along_x(window.pixels() * runs.value)) {
        const int64_t channel = runs.split(index) * WIDTH, lane = channel % SAMPAN_PANEL;
        const Pixel pixel = window.pixel(index), corner = window.corner(pixel);
        const float *weights = panels + (channel - lane) * height.kernel * width.kernel + lane;
        Floats<WIDTH> sums = {};
        ROLLED_FOR (int64_t y = 0; y < height.kernel; y++) {
            ROLLED_FOR (int64_t x = 0; x < width.kernel; x++, weights += SAMPAN_PANEL) {
                const Pixel at = {corner.image, corner.z, corner.y + y * height.dilation,
                                  corner.x + x * width.dilation};
                if (!window.is_inside(at)) continue;
                const Floats<WIDTH> in = load<WIDTH>(window.input(at) + channel), weight = load<WIDTH>(weights);
                UNROLLED_FOR (int i = 0; i < WIDTH; i++) sums.at[i] = fmaf(in.at[i], weight.at[i], sums.at[i]);
            }
        }
        const int64_t offset = window.out_offset(pixel) + channel;
        store(window.out + offset, epilogue(sums, channel, offset));
    }
}

KERNEL(depthwise) {
    const Window window(args.window);
    const bool wide = window.reads_wide(args.channels) && window.writes_wide() &&
                      allow_wide({args.panels, args.epilogue.bias, args.epilogue.residual}, {});
    const int64_t runs = wide ? args.channels / WIDE : args.channels;
    launch(context, wide ? convolve_channels<WIDE> : convolve_channels<1>, {window.pixels() * runs}, BLOCK, window,
           args.panels, Divisor(runs), Epilogue(args.epilogue));
}
