#include "geometry.h"

enum { FLOAT = sizeof(float), LINE_TILE = 4 };

/* Sizes in elements of `item` bytes. The result may still be marked. */
static operand *add(geometry *step, const void *pointer, int64_t item, int64_t image_stride, int64_t row_stride,
                    int64_t row_items) {
    operand *added = &step->operands[step->operand_count++];
    *added = (operand){.word = (const int64_t *)pointer - step->words,
                       .image_stride = image_stride * item,
                       .row_stride = row_stride * item,
                       .row_bytes = row_items * item};
    return added;
}

static void count_by(geometry *step, const int64_t *images, const int64_t *rows) {
    step->image_count = images, step->images = images ? *images : 1;
    step->row_count = rows, step->rows = rows ? *rows : 1;
}

/* How many elements these axes span; negative if one runs backwards. */
static int64_t reach(int64_t rank, const int64_t *shape, const int64_t *strides) {
    int64_t items = 1;
    for (int64_t axis = 0; axis < rank; axis++) {
        if (strides[axis] < 0) return -1;
        items += max64(0, shape[axis] - 1) * strides[axis];
    }
    return items;
}

static void add_residual(geometry *step, const sampan_epilogue *epilogue, const operand *out) {
    add(step, &epilogue->residual, 1, out->image_stride, out->row_stride, out->row_bytes);
}

/* The rows are those of the first axis that has several. Returns the output. */
static operand *describe_window(geometry *step, const sampan_window *window, int64_t in_channels,
                                int64_t out_channels) {
    const sampan_axis *axes[] = {&window->depth, &window->height, &window->width};
    const int cut = axes[0]->out > 1 ? 0 : axes[1]->out > 1 ? 1 : 2;
    const sampan_axis *along = axes[cut], *a = axes[(cut + 1) % 3], *b = axes[(cut + 2) % 3];
    const int64_t in = reach(3, (int64_t[]){a->in, b->in, in_channels}, (int64_t[]){a->in_stride, b->in_stride, 1});
    const int64_t out =
        reach(3, (int64_t[]){a->out, b->out, out_channels}, (int64_t[]){a->out_stride, b->out_stride, 1});
    count_by(step, &window->batch, &along->out);
    step->window = along, step->span = (along->kernel - 1) * along->dilation + 1;
    add(step, &window->in, FLOAT, window->in_batch_stride, along->in_stride, in)->picks_rows = true;
    operand *result = add(step, &window->out, FLOAT, window->out_batch_stride, along->out_stride, out);
    result->writes = true;
    return result;
}

static void describe_conv(geometry *step, const sampan_conv_args *args) {
    const sampan_window *window = &args->window;
    const int64_t taps = window->depth.kernel * window->height.kernel * window->width.kernel;
    const int64_t columns = args->groups * args->out_channels;
    add_residual(step, &args->epilogue, describe_window(step, window, args->groups * args->in_channels, columns));
    step->weight_bytes = taps * args->in_channels * columns * FLOAT;
}

/* An output's rounding depends on its place in a tile, and on all that the tile reads. */
static void describe_winograd(geometry *step, const sampan_winograd_args *args, bool line) {
    const sampan_axis *width = &args->window.width;
    add_residual(step, &args->epilogue, describe_window(step, &args->window, args->in_channels, args->out_channels));
    const int64_t points = line ? 2 * width->kernel : (args->tile + 2) * (args->tile + 2);
    step->weight_bytes = points * args->in_channels * args->out_channels * (args->paired ? FLOAT / 2 : FLOAT);
    if (!line) {
        step->tile = args->tile;
    } else if (step->window == width) {
        step->tile = LINE_TILE * width->dilation;
        step->span = round_up(width->kernel - 1, LINE_TILE) * width->dilation + 1;
    }
}

static operand *describe_rows(geometry *step, const int64_t *rows, const void *in, int64_t in_stride, int64_t depth,
                              const void *out, int64_t out_stride, int64_t columns) {
    count_by(step, NULL, rows);
    add(step, in, FLOAT, 0, in_stride, depth);
    operand *result = add(step, out, FLOAT, 0, out_stride, columns);
    result->writes = true;
    return result;
}

/* The first two axes of a loop nest are its images and rows. */
static operand *add_nested(geometry *step, const void *pointer, int64_t item, int64_t rank, const int64_t *shape,
                           const int64_t *strides) {
    count_by(step, rank > 1 ? shape : NULL, rank > 0 ? shape + (rank > 1) : NULL);
    return add(step, pointer, item, rank > 1 ? strides[0] : 0, strides[rank > 1],
               reach(rank - 2, shape + 2, strides + 2));
}

static void describe_map(geometry *step, const sampan_map_args *args) {
    static const int64_t bytes[] = {[SAMPAN_FLOAT32] = 4, [SAMPAN_FLOAT16] = 2, [SAMPAN_FLOAT64] = 8,
                                    [SAMPAN_BOOL] = 1,    [SAMPAN_INT8] = 1,    [SAMPAN_UINT8] = 1,
                                    [SAMPAN_INT16] = 2,   [SAMPAN_UINT16] = 2,  [SAMPAN_INT32] = 4,
                                    [SAMPAN_UINT32] = 4,  [SAMPAN_INT64] = 8};
    add_nested(step, &args->out.data, bytes[args->out.dtype], args->rank, args->shape, args->out.strides)->writes =
        true;
    for (const sampan_operand *in = args->inputs; in < args->inputs + args->input_count; in++)
        add_nested(step, &in->data, bytes[in->dtype], args->rank, args->shape, in->strides);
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

static void describe_resample(geometry *step, const sampan_resample_args *args) {
    const bool by_height = args->height.out > 1;
    const sampan_sampling *along = by_height ? &args->height : &args->width;
    const sampan_sampling *other = by_height ? &args->width : &args->height;
    if (!ascends(along)) return;
    const int64_t item = args->dtype == SAMPAN_FLOAT16 ? 2 : FLOAT;
    const int64_t in = reach(2, (int64_t[]){table_end(other), args->inner}, (int64_t[]){other->in_stride, 1});
    const int64_t out = reach(2, (int64_t[]){other->out, args->inner}, (int64_t[]){other->out_stride, 1});
    count_by(step, &args->outer, &along->out);
    step->table = along;
    add(step, &args->in, item, args->in_outer_stride, along->in_stride, in)->picks_rows = true;
    add(step, &args->out, item, args->out_outer_stride, along->out_stride, out)->writes = true;
    add(step, &along->indices, sizeof(int64_t), 0, along->taps, along->taps);
    add(step, &along->weights, FLOAT, 0, along->taps, along->taps);
}

static operand *add_matrices(geometry *step, const sampan_matrices *matrices, const int64_t *batch, int64_t rows,
                             int64_t columns) {
    count_by(step, batch, batch + 1);
    return add(step, &matrices->data, FLOAT, matrices->strides[0], matrices->strides[1],
               reach(2, (int64_t[]){rows, columns}, matrices->strides + 2));
}

static void describe_attention(geometry *step, const sampan_attention_args *args) {
    add_matrices(step, &args->query, args->batch, args->queries, args->depth);
    add_matrices(step, &args->key, args->batch, args->depth, args->keys);
    add_matrices(step, &args->value, args->batch, args->keys, args->value_depth);
    add_matrices(step, &args->mask, args->batch, args->queries, args->keys);
    add_matrices(step, &args->out, args->batch, args->queries, args->value_depth)->writes = true;
}

static void describe_matmul(geometry *step, const sampan_matmul_args *args) {
    add_matrices(step, &args->a, args->batch, args->rows, args->depth);
    add_matrices(step, &args->b, args->batch, args->depth, args->columns);
    add_matrices(step, &args->out, args->batch, args->rows, args->columns)->writes = true;
}

static void describe_kernel(geometry *step, int64_t kernel, const void *arguments) {
#define WITH(name, ...) \
    case KERNEL_##name: { \
        const sampan_##name##_args *args = arguments; \
        __VA_ARGS__; \
    } break;
#define DENSE_ROWS(rows, in_length, out_length) \
    describe_rows(step, &(rows), &args->in, in_length, in_length, &args->out, out_length, out_length)
    switch (kernel) {
        // clang-format off
    WITH(attention, describe_attention(step, args))
    WITH(conv, describe_conv(step, args))
    WITH(copy,
         add_nested(step, &args->in, args->item_bytes, args->rank, args->shape, args->in_strides);
         add_nested(step, &args->out, args->item_bytes, args->rank, args->shape, args->out_strides)->writes = true)
    WITH(depthwise,
         add_residual(step, &args->epilogue, describe_window(step, &args->window, args->channels, args->channels)))
    WITH(linear,
         add_residual(step, &args->epilogue, describe_rows(step, &args->rows, &args->in, args->in_stride, args->depth,
                                                           &args->out, args->out_stride, args->columns));
         step->weight_bytes = args->depth * args->columns * FLOAT)
    WITH(map, describe_map(step, args))
    WITH(matmul, describe_matmul(step, args))
    WITH(normalize, DENSE_ROWS(args->rows, args->length, args->length))
    WITH(pair, DENSE_ROWS(args->rows, args->length, ceil_div(args->length, 2)))
    WITH(pool,
         if (!args->adaptive && !args->indices) describe_window(step, &args->window, args->channels, args->channels))
    WITH(reduce, DENSE_ROWS(args->outer, args->length * args->inner, args->inner))
    WITH(resample, describe_resample(step, args))
    WITH(softmax, DENSE_ROWS(args->rows, args->length, args->length))
    WITH(winograd, describe_winograd(step, args, false))
    WITH(winograd_line, describe_winograd(step, args, true))
        // clang-format on
    }
}

void describe_step(const int64_t *words, geometry *step) {
    const geometry whole = *step = (geometry){.words = words, .images = 1, .rows = 1, .tile = 1};
    describe_kernel(step, words[0], words + 1);
    bool forwards = step->images > 0 && step->rows > 0;
    for (const operand *tensor = step->operands; tensor < step->operands + step->operand_count; tensor++)
        forwards &= tensor->image_stride >= 0 && tensor->row_stride >= 0 && tensor->row_bytes >= 0;
    if (!forwards) *step = whole;
}

static int64_t first_row(const geometry *step, const operand *tensor, int64_t row) {
    if (!tensor->picks_rows) return row;
    if (step->table) return step->table->indices[row * step->table->taps];
    return clamp64(row * step->window->stride - step->window->pad, 0, step->window->in - 1);
}

static int64_t last_window_row(const geometry *step, int64_t row) {
    const int64_t tile_end = round_up(row + 1, step->tile) - 1;
    return clamp64(tile_end * step->window->stride - step->window->pad + step->span - 1, 0, step->window->in - 1);
}

static int64_t last_row(const geometry *step, const operand *tensor, int64_t row) {
    if (!tensor->picks_rows) return row;
    return step->table ? step->table->indices[(row + 1) * step->table->taps - 1] : last_window_row(step, row);
}

/* Images can interleave or coincide, so the next one may begin before this one ends. */
int64_t first_byte(const geometry *step, const operand *tensor, int64_t begin) {
    const int64_t image = begin / step->rows, start = image * tensor->image_stride;
    const int64_t own = start + first_row(step, tensor, begin % step->rows) * tensor->row_stride;
    if (image + 1 == step->images) return own;
    return min64(own, start + tensor->image_stride + first_row(step, tensor, 0) * tensor->row_stride);
}

int64_t end_byte(const geometry *step, const operand *tensor, int64_t end) {
    const int64_t image = (end - 1) / step->rows, start = image * tensor->image_stride + tensor->row_bytes;
    const int64_t own = start + last_row(step, tensor, (end - 1) % step->rows) * tensor->row_stride;
    if (image == 0) return own;
    return max64(own, start - tensor->image_stride + last_row(step, tensor, step->rows - 1) * tensor->row_stride);
}

void narrow_step(const geometry *step, int64_t begin, int64_t end, int64_t *copy) {
#define COPY_OF(word) copy[(word) - step->words]
    const int64_t row = begin % step->rows, count = end - begin;
    if (step->image_count) COPY_OF(step->image_count) = ceil_div(count, step->rows);
    if (count >= step->rows) return;
    COPY_OF(step->row_count) = count;
    if (!step->window) return;
    COPY_OF(&step->window->pad) -= row * step->window->stride;
    /* Kernels may load inputs for outputs that they then drop. */
    COPY_OF(&step->window->in) = min64(step->window->in, last_window_row(step, row + count - 1) + 1);
}

int64_t part_offset(const geometry *step, const operand *tensor, int64_t begin) {
    return begin / step->rows * tensor->image_stride +
           (tensor->picks_rows ? 0 : begin % step->rows * tensor->row_stride);
}
