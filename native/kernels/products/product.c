#include "product.h"

#include "indirection.h"

enum { FEW_CHANNELS = 32 };

typedef struct {
    const product *p;
    const gemm_tile *tile;
    gemm_split split;
    prepared_epilogue epilogue;
    int64_t taps, depth;
    bool whole_rows; /* as in indirection */
} product_job;

PRODUCT_RANGE(multiply_blocks, product_job) {
    const product *p = job->p;
    const int64_t item_bytes = p->format->item_bytes, run_bytes = job->depth * item_bytes;
    indirection table = {.window = p->window, .item_bytes = item_bytes, .whole_rows = job->whole_rows};
    if (p->window) {
        const int64_t runs = job->taps * job->split.block_rows;
        table.pointers = thread_scratch(
            context, thread, runs * (int64_t)sizeof(void *) + run_bytes * (1 + (job->whole_rows ? runs : 0)));
        if (!table.pointers) return;
        table.padding = memset(table.pointers + runs, p->padding, (size_t)run_bytes);
        table.patches = (char *)(table.pointers + runs) + run_bytes;
    }
    while (begin < end) {
        const gemm_part part = take_part(&job->split, &begin, end);
        gemm_block block = block_of_part(p, &job->split, part, job->taps * job->depth);
        const int64_t group = part.copy % p->groups, row = block.first_row - group * p->rows;
        const char *in = (const char *)p->in + group * p->in_group_stride * item_bytes;
        if (p->window) point_at_windows(table, in, row, part.rows, part.rows);
        block.tile = job->tile, block.epilogue = &job->epilogue, block.taps = job->taps, block.depth = job->depth;
        block.in = p->window ? NULL : in + row * p->in_stride * item_bytes, block.in_stride = p->in_stride;
        block.pointers = table.pointers;
        gemm(context, thread, &block);
    }
}

void run_product(sampan_context *context, const product *p) {
    if (p->format->run) {
        p->format->run(context, p);
        return;
    }
    const sampan_window *window = p->window;
    const int64_t sections = section_count(p), copies = sections * p->groups;
    product_job job = {p, .epilogue = prepare_epilogue(p->epilogue), .taps = window ? tap_count(window) : 1,
                       .depth = p->depth};
    const gemm_sizes sizes = {p->rows / sections, job.taps * job.depth, p->columns};
    job.tile =
        choose_tile(context, p->format, (gemm_sizes){max64(p->step_rows, sizes.rows), sizes.depth, sizes.columns});
    /* Few channels are too short a run to multiply, and a form copies long runs faster. */
    job.whole_rows = window && (p->depth < FEW_CHANNELS || job.tile->form || job.tile->split) &&
                     p->in_stride == p->depth && window->width.dilation == 1;
    if (job.whole_rows) job.taps /= window->width.kernel, job.depth *= window->width.kernel;
    job.split = split_gemm(context, job.tile, copies, sizes);
    parallel_for(context, copies * job.split.blocks, job.split.block_cycles, multiply_blocks, &job);
}
