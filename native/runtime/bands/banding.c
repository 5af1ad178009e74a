#include "bands.h"

void cut_along(banding *cut, const int64_t *images, const int64_t *rows) {
    cut->image_count = images, cut->images = images ? *images : 1;
    cut->row_count = rows, cut->rows = rows ? *rows : 1;
}

banded_operand *cut_operand(banding *cut, const void *pointer, int64_t item, int64_t image_stride, int64_t row_stride,
                            int64_t row_items) {
    banded_operand *added = &cut->operands[cut->operand_count++];
    *added = (banded_operand){.word = (const int64_t *)pointer - cut->words,
                              .image_stride = image_stride * item,
                              .row_stride = row_stride * item,
                              .row_bytes = row_items * item};
    return added;
}

const banded_operand *find_operand(const banding *cut, const void *pointer) {
    for (const banded_operand *each = cut->operands; each < cut->operands + cut->operand_count; each++)
        if (cut->words + each->word == pointer) return each;
    return NULL;
}

void cut_alike(banding *cut, const void *pointer, const void *earlier) {
    const banded_operand *like = find_operand(cut, earlier);
    cut_operand(cut, pointer, 1, like->image_stride, like->row_stride, like->row_bytes);
}

void cut_dense_rows(banding *cut, const int64_t *rows, const void *in, int64_t in_length, const void *out,
                    int64_t out_length) {
    cut_along(cut, NULL, rows);
    cut_operand(cut, in, FLOAT_BYTES, 0, in_length, in_length);
    cut_operand(cut, out, FLOAT_BYTES, 0, out_length, out_length);
}

void cut_nest(banding *cut, const void *pointer, int64_t item, int64_t rank, const int64_t *shape,
              const int64_t *strides) {
    cut_along(cut, rank > 1 ? shape : NULL, rank > 0 ? shape + (rank > 1) : NULL);
    cut_operand(cut, pointer, item, rank > 1 ? strides[0] : 0, strides[rank > 1],
                items_spanned(rank - 2, shape + 2, strides + 2));
}

int64_t items_spanned(int64_t rank, const int64_t *shape, const int64_t *strides) {
    int64_t items = 1;
    for (int64_t axis = 0; axis < rank; axis++) {
        if (strides[axis] < 0) return -1;
        items += max64(0, shape[axis] - 1) * strides[axis];
    }
    return items;
}

void cut_step(banding *cut, const sampan_kernel *kernel, const int64_t *words) {
    const banding whole = *cut = (banding){.words = words, .images = 1, .rows = 1, .tile = 1};
    if (kernel->bands) kernel->bands(cut, words + 1);
    bool forwards = cut->images > 0 && cut->rows > 0;
    for (const banded_operand *each = cut->operands; each < cut->operands + cut->operand_count; each++)
        forwards &= each->image_stride >= 0 && each->row_stride >= 0 && each->row_bytes >= 0;
    if (!forwards) *cut = whole;
}

static int64_t first_row(const banding *cut, const banded_operand *operand, int64_t row) {
    if (!operand->picks_rows) return row;
    if (cut->table.indices) return cut->table.indices[row * cut->table.taps];
    return clamp64(row * cut->window.stride - *cut->window.pad, 0, *cut->window.rows - 1);
}

static int64_t last_window_row(const banding *cut, int64_t row) {
    const int64_t tile_end = round_up(row + 1, cut->tile) - 1;
    return clamp64(tile_end * cut->window.stride - *cut->window.pad + cut->window.span - 1, 0, *cut->window.rows - 1);
}

static int64_t last_row(const banding *cut, const banded_operand *operand, int64_t row) {
    if (!operand->picks_rows) return row;
    return cut->table.indices ? cut->table.indices[(row + 1) * cut->table.taps - 1] : last_window_row(cut, row);
}

/* Images can interleave or coincide, so the next one may begin before this one ends. */
int64_t first_byte(const banding *cut, const banded_operand *operand, int64_t begin) {
    const int64_t image = begin / cut->rows, start = image * operand->image_stride;
    const int64_t own = start + first_row(cut, operand, begin % cut->rows) * operand->row_stride;
    if (image + 1 == cut->images) return own;
    return min64(own, start + operand->image_stride + first_row(cut, operand, 0) * operand->row_stride);
}

int64_t end_byte(const banding *cut, const banded_operand *operand, int64_t end) {
    const int64_t image = (end - 1) / cut->rows, start = image * operand->image_stride + operand->row_bytes;
    const int64_t own = start + last_row(cut, operand, (end - 1) % cut->rows) * operand->row_stride;
    if (image == 0) return own;
    return max64(own, start - operand->image_stride + last_row(cut, operand, cut->rows - 1) * operand->row_stride);
}

void narrow_step(const banding *cut, int64_t begin, int64_t end, int64_t *copy) {
#define COPY_OF(word) copy[(word) - cut->words]
    const int64_t row = begin % cut->rows, count = end - begin;
    if (cut->image_count) COPY_OF(cut->image_count) = ceil_div(count, cut->rows);
    if (count >= cut->rows) return;
    COPY_OF(cut->row_count) = count;
    if (!cut->window.rows) return;
    COPY_OF(cut->window.pad) -= row * cut->window.stride;
    /* Kernels may load inputs for outputs that they then drop. */
    COPY_OF(cut->window.rows) = min64(*cut->window.rows, last_window_row(cut, row + count - 1) + 1);
}

int64_t part_offset(const banding *cut, const banded_operand *operand, int64_t begin) {
    return begin / cut->rows * operand->image_stride +
           (operand->picks_rows ? 0 : begin % cut->rows * operand->row_stride);
}
