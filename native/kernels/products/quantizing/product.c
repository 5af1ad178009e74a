/* Shares a product of rounded rows among the threads. A block that has its rows to itself rounds them while they are
 * in its cache. Rows that several blocks read are rounded once, beforehand. */
#include "products/indirection.h"
#include "scaled_int8.h"

enum { POINTED_ROWS = 16, LEAST_OWN_ROWS = 24 };

/* How a tile sees the panels and the rounded rows. */
static const weight_format as_bytes = {.item_values = 1, .item_bytes = 1, .whole_panel_bytes = scaled_panel_bytes};

typedef struct {
    const product *p;
    gemm_tile tile;
    gemm_split split;
    prepared_epilogue epilogue;
    int64_t runs, length; /* of a row */
    bool whole_rows;      /* as in indirection */
    byte_rows shared;     /* without bytes if each block rounds its own */
} scaled_job;

static int64_t table_bytes(const scaled_job *job) {
    const int64_t runs = job->runs * POINTED_ROWS, copies = 1 + (job->whole_rows ? runs : 0);
    return round_up(runs * (int64_t)sizeof(void *), CACHE_LINE) + copies * job->length * FLOAT_BYTES;
}

/* `start` counts the rows of the groups before. */
static void round_rows(const scaled_job *job, void *room, int64_t start, int64_t rows, byte_rows out) {
    const product *p = job->p;
    const int64_t group = start / p->rows, first = start % p->rows;
    const float *in = (const float *)p->in + group * p->in_group_stride;
    indirection table = {p->window, FLOAT_BYTES, job->whole_rows, .pointers = room};
    if (p->window) {
        char *padding = (char *)room + round_up(job->runs * POINTED_ROWS * (int64_t)sizeof(void *), CACHE_LINE);
        table.padding = memset(padding, 0, (size_t)job->length * FLOAT_BYTES);
        table.patches = padding + job->length * FLOAT_BYTES;
    }
    for (int64_t done = 0; done < rows; done += POINTED_ROWS) {
        const int64_t count = min64(POINTED_ROWS, rows - done);
        if (p->window) point_at_windows(table, in, first + done, count, POINTED_ROWS);
        for (int64_t row = 0; !p->window && row < count; row++)
            table.pointers[row] = in + (first + done + row) * p->in_stride;
        quantize_rows((float_runs){table.pointers, POINTED_ROWS, job->runs, job->length}, count,
                      byte_rows_from(out, done));
    }
}

PRODUCT_RANGE(round_shared_rows, scaled_job) {
    void *room = thread_scratch(context, thread, table_bytes(job));
    for (int64_t rows = job->p->rows, count; room && begin < end; begin += count) {
        count = min64(end - begin, rows - begin % rows);
        round_rows(job, room, begin, count, byte_rows_from(job->shared, begin));
    }
}

PRODUCT_RANGE(multiply_blocks, scaled_job) {
    const product *p = job->p;
    const byte_rows shared = job->shared;
    const int64_t depth = job->runs * job->length, own_bytes = byte_rows_room(job->split.block_rows, shared.stride);
    char *room = shared.bytes ? NULL : thread_scratch(context, thread, own_bytes + table_bytes(job));
    if (!shared.bytes && !room) return;
    scaled_operands operands = {.quantization.in_dtype = shared.is_signed ? SAMPAN_INT8 : SAMPAN_UINT8};
    while (begin < end) {
        const gemm_part part = take_part(&job->split, &begin, end);
        gemm_block block = block_of_part(p, &job->split, part, depth);
        if (shared.bytes) {
            operands.rows = byte_rows_from(shared, block.first_row);
        } else {
            operands.rows = byte_rows_in(room, job->split.block_rows, shared.stride, shared.is_signed);
            round_rows(job, room + own_bytes, block.first_row, part.rows, operands.rows);
        }
        /* As bytes, from which a form can tell where most of a row lies. */
        operands.quantization.in_zero = (const uint8_t *)operands.rows.zeros, block.first_row = 0;
        operands.quantization.in_zero_stride = sizeof *operands.rows.zeros;
        block.tile = &job->tile, block.epilogue = &job->epilogue, block.parameters = &operands;
        block.in = operands.rows.bytes, block.in_stride = shared.stride;
        block.taps = 1, block.depth = round_up(depth, 8); /* the weights that fill the last block are zeros */
        gemm(context, thread, &block);
    }
}

/* The left side and the result are floats, and the weights only bytes. So each thread keeps to its own rows from layer
 * to layer, as long as it has enough of them to pay for fetching all the weights. */
static gemm_split split_rows_first(const sampan_context *context, const gemm_tile *tile, int64_t copies,
                                   gemm_sizes sizes) {
    gemm_split split = split_gemm(context, tile, copies, sizes);
    if (split.column_blocks == 1 || sizes.rows / context->threads < max64(LEAST_OWN_ROWS, 2 * tile->rows)) return split;
    const int64_t rows = ceil_div(sizes.rows, round_up(split.blocks / split.column_blocks, context->threads));
    const int64_t blocks = ceil_div(sizes.rows, rows);
    const double cycles = split.block_cycles * (double)split.blocks / (double)blocks;
    return (gemm_split){sizes.rows, sizes.columns, rows, sizes.columns, 1, blocks, cycles};
}

void run_scaled_product(sampan_context *context, const product *p) {
    const sampan_window *window = p->window;
    scaled_job job = {p, .epilogue = prepare_epilogue(p->epilogue), .runs = window ? tap_count(window) : 1,
                      .length = p->depth};
    job.whole_rows = window && p->depth % (4 * LANES) && p->in_stride == p->depth && window->width.dilation == 1;
    if (job.whole_rows) job.runs /= window->width.kernel, job.length *= window->width.kernel;
    const int64_t sections = section_count(p), copies = sections * p->groups, rows = p->groups * p->rows;
    const gemm_sizes sizes = {p->rows / sections, job.runs * job.length, p->columns};
    job.tile = *choose_tile(context, &FORMAT_NAMED(int8), sizes);
    job.tile.format = &as_bytes, job.tile.finish = finish_scaled;
    job.split = split_rows_first(context, &job.tile, copies, sizes);
    job.shared =
        (byte_rows){.stride = byte_row_stride(job.runs, job.length), .is_signed = job.tile.form == &signed_rows};
    const double row_cycles = 10 + 2 * (double)sizes.depth / LANES;
    if (job.split.column_blocks > 1) {
        void *room = shared_scratch(context, byte_rows_room(rows, job.shared.stride));
        if (!room) return;
        job.shared = byte_rows_in(room, rows, job.shared.stride, job.shared.is_signed);
        parallel_for(context, rows, row_cycles, round_shared_rows, &job);
    } else {
        job.split.block_cycles += (double)job.split.block_rows * row_cycles;
    }
    parallel_for(context, copies * job.split.blocks, job.split.block_cycles, multiply_blocks, &job);
}
