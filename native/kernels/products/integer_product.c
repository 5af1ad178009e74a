/* Matrix products and convolutions of bytes. A row is the input under one output pixel's window. Bytes are cheap to
 * move, so rows that cannot be read in place are gathered, one block at a time. */
#include "gemm.h"
#include "integer.h"

typedef struct {
    const sampan_integer_product_args *args;
    gemm_split split;
    int64_t depth;
    bool signed_rows, flips, plain_rows, in_place;
} product_job;

void locate_taps(const sampan_window *window, const uint8_t *in, int64_t first_pixel, int64_t count,
                 const uint8_t *padding, const uint8_t **taps) {
    const sampan_axis *depth = &window->depth, *height = &window->height, *width = &window->width;
    for (int64_t done = 0, run; done < count; done += run) {
        const line at = find_line(window, (first_pixel + done) / width->out);
        const int64_t x = (first_pixel + done) % width->out, step = width->stride * width->in_stride;
        run = min64(count - done, width->out - x);
        for (int64_t across = 0; across < width->kernel; across++) {
            const int64_t start = window_start(width, x) + across * width->dilation;
            const span columns = steps_inside(start, width->stride, run, width->in);
            const uint8_t **pointers = taps + across * BLOCK_ROWS + done;
            for (int64_t deep = 0; deep < depth->kernel; deep++) {
                for (int64_t high = 0; high < height->kernel; high++, pointers += width->kernel * BLOCK_ROWS) {
                    const int64_t z = window_start(depth, at.z) + deep * depth->dilation;
                    const int64_t y = window_start(height, at.y) + high * height->dilation;
                    const span inside = 0 <= z && z < depth->in && 0 <= y && y < height->in ? columns : (span){0, 0};
                    const int64_t offset = at.image * window->in_batch_stride + z * depth->in_stride +
                                           y * height->in_stride + start * width->in_stride;
                    for (int64_t i = 0; i < inside.begin; i++) pointers[i] = padding;
                    for (int64_t i = inside.begin; i < inside.end; i++) pointers[i] = in + (offset + i * step);
                    for (int64_t i = inside.end; i < run; i++) pointers[i] = padding;
                }
            }
        }
    }
}

static void gather_rows(const sampan_integer_product_args *args, const uint8_t *const *taps, const uint8_t *padding,
                        int64_t rows, uint8_t *out, int64_t stride) {
    const sampan_axis *width = &args->window.width;
    const int64_t channels = args->in_channels, across = width->kernel, count = tap_count(&args->window);
    const bool adjacent = width->dilation * width->in_stride == channels;
    for (int64_t tap = 0; tap < count; tap += across, taps += across * BLOCK_ROWS, out += across * channels) {
        for (int64_t row = 0; row < rows; row++) {
            if (adjacent && taps[row] != padding && taps[(across - 1) * BLOCK_ROWS + row] != padding)
                memcpy(out + row * stride, taps[row], (size_t)(across * channels));
            else
                for (int64_t i = 0; i < across; i++)
                    memcpy(out + row * stride + i * channels, taps[i * BLOCK_ROWS + row], (size_t)channels);
        }
    }
}

static void copy_flipped(const uint8_t *in, uint8_t *out, int64_t count, uint32_t flip) {
    const int64_t step = sizeof(uvec);
    int64_t i = 0;
    for (; i + step <= count; i += step) store_words(out + i, load_words(in + i) ^ flip);
    for (; i < count; i++) out[i] = in[i] ^ (uint8_t)flip;
}

/* The copies, and one pixel of padding, follow the taps in scratch memory. */
static const uint8_t *copy_rows(const product_job *job, const uint8_t *in, const integer_block *block,
                                const uint8_t **taps, int64_t stride) {
    const sampan_integer_product_args *args = job->args;
    uint8_t *rows = (uint8_t *)(taps + tap_count(&args->window) * BLOCK_ROWS), *padding = rows + BLOCK_ROWS * stride;
    const uint32_t flip = job->flips ? 0x80808080 : 0;
    if (job->plain_rows && args->window.width.in_stride == stride && job->depth == stride) {
        copy_flipped(in + block->row * stride, rows, block->rows * stride, flip);
        return rows;
    }
    memset(padding, *args->in_zero, (size_t)args->in_channels);
    locate_taps(&args->window, in, block->row, block->rows, padding, taps);
    gather_rows(args, taps, padding, block->rows, rows, stride);
    if (flip) copy_flipped(rows, rows, block->rows * stride, flip);
    return rows;
}

static void sum_rows(const uint8_t *rows, int64_t stride, const integer_block *block, uint32_t *sums) {
    const uint8_t to_unsigned = block->signed_rows ? 0x80 : 0;
    for (int64_t row = 0; row < block->rows; row++) {
        uint32_t sum = 0;
        for (int64_t k = 0; k < block->depth; k++) sum += rows[row * stride + k] ^ to_unsigned;
        sums[row] = sum - to_unsigned * (uint32_t)block->depth;
    }
}

RANGE(multiply_blocks, product_job) {
    const sampan_integer_product_args *args = job->args;
    const int64_t stride = job->in_place ? args->window.width.in_stride : round_up(job->depth, 8);
    const int64_t pointers = tap_count(&args->window) * BLOCK_ROWS, panel_bytes = integer_panel_bytes(job->depth);
    const int64_t gathering = pointers * (int64_t)sizeof(void *) + BLOCK_ROWS * stride + args->in_channels;
    char *scratch = thread_scratch(context, thread, BLOCK_BYTES + (job->in_place ? 0 : gathering));
    if (!scratch) return;
    const uint8_t **taps = (const uint8_t **)(scratch + BLOCK_BYTES);
    uint32_t row_sums[BLOCK_ROWS];
    integer_block block = {.depth = job->depth,
                           .sums = (uint32_t *)scratch,
                           .row_sums = args->weight_zero ? row_sums : NULL,
                           .signed_rows = job->signed_rows};
    while (begin < end) {
        const gemm_part part = take_part(&job->split, &begin, end);
        const uint8_t *in = (const uint8_t *)args->window.in + part.copy * args->in_group_stride;
        const double cycles = BLOCK_ROWS * (double)job->depth * (double)part.columns / (4 * LANES);
        block.group = part.copy;
        for (block.row = part.row; block.row < part.row + part.rows; block.row += BLOCK_ROWS) {
            if (cycles > WATCHED_CYCLES / 16 && must_stop(context, cycles)) return;
            block.rows = min64(BLOCK_ROWS, part.row + part.rows - block.row);
            const uint8_t *rows = job->in_place ? in + block.row * stride : copy_rows(job, in, &block, taps, stride);
            if (block.row_sums) sum_rows(rows, stride, &block, row_sums);
            for (block.column = part.column; block.column < part.column + part.columns; block.column += BLOCK_COLUMNS) {
                const int64_t panel = block.group * ceil_div(args->out_channels, PANEL) + block.column / PANEL;
                block.columns = min64(BLOCK_COLUMNS, part.column + part.columns - block.column);
                block.panels = (const char *)args->panels + panel * panel_bytes;
                multiply_integers(context, rows, stride, &block);
                finish_integers(args, &block);
            }
        }
    }
}

static bool is_pointwise(const sampan_axis *axis) {
    return axis->kernel == 1 && axis->stride == 1 && axis->pad == 0 && axis->out == axis->in;
}

/* Whether each output pixel reads one input pixel, and those are evenly spaced. */
static bool reads_plain_rows(const sampan_window *window) {
    const int64_t row = window->width.in * window->width.in_stride, plane = row * window->height.in;
    return is_pointwise(&window->depth) && is_pointwise(&window->height) && is_pointwise(&window->width) &&
           (window->height.in == 1 || window->height.in_stride == row) &&
           (window->depth.in == 1 || window->depth.in_stride == plane) &&
           (window->batch == 1 || window->in_batch_stride == plane * window->depth.in);
}

KERNEL(integer_product) {
    product_job job = {.args = args,
                       .depth = tap_count(&args->window) * args->in_channels,
                       .signed_rows = multiplies_signed_rows(context)};
    job.flips = job.signed_rows != (args->in_dtype == SAMPAN_INT8);
    job.plain_rows = reads_plain_rows(&args->window);
    job.in_place = job.plain_rows && !job.flips && job.depth % 8 == 0;
    const int64_t rows = line_count(&args->window) * args->window.width.out;
    job.split = split_gemm(context, args->groups, rows, job.depth / 2, args->out_channels);
    parallel_for(context, args->groups * job.split.blocks, job.split.block_cycles, multiply_blocks, &job);
}
