/* Groups steps into chains. Going backwards, a step joins the chain that alone reads its output. */
#include <stdlib.h>

#include "bands.h"

enum {
    LEAST_BANDS = 3,    /* a smaller tensor is not worth a chain of its own */
    MOST_BANDS = 4096,  /* bounds the size of a plan */
    LEAST_TILES = 6,    /* for each thread, so that the shares can be even */
    MOST_REPEATED = 14, /* one in so many of a step's units may be computed twice */
};

static int64_t largest_tensor(const step *step) {
    int64_t largest = 0;
    FOR_USES (own, step)
        if (own->operand) largest = max64(largest, use_end(own, step->units) - use_begin(own, 0));
    return largest;
}

/* Each part reads all weights again, so large ones need larger parts. */
static int64_t band_count(const step *step, const sampan_cache_plan *cache) {
    const int64_t bytes = max64(max64(cache->band_bytes, CACHE_LINE), step->cut.weight_bytes / 2);
    return min64(largest_tensor(step) / bytes, MOST_BANDS);
}

/* A chain runs where its last step stood, so what a step reads must stay as it is. */
static bool can_wait(const step *step) {
    FOR_USES (own, step)
        if (!own->writes && own->tensor->last_writer && own->tensor->last_writer > step) return false;
    return step->cut.operand_count > 0;
}

/* Whole, the step's threads would share out its weights. */
static bool outweighs_its_weights(const step *step, const sampan_cache_plan *cache) {
    return step->cut.weight_bytes <= cache->band_bytes || band_count(step, cache) >= cache->threads;
}

static void join(chain *chain, step *step) {
    step->chain = chain, step->slot = chain->step_count;
    chain->steps[chain->step_count++] = step;
}

/* The chain of all that read the tensor, if they come after all that write it. Gives the last writer too. */
static chain *sole_reader(const tensor *tensor, use **writers) {
    chain *reader = tensor->last_use->step->chain;
    int64_t users = 0;
    *writers = NULL;
    FOR_USERS (user, tensor) {
        if (++users > LONGEST_CHAIN || !user->operand || (*writers && !user->writes)) return *writers = NULL, NULL;
        if (user->writes && !*writers) *writers = user;
        if (!user->writes && user->step->chain != reader) reader = NULL;
    }
    return tensor->in_arena && !tensor->last_use->writes ? reader : NULL;
}

static bool join_as_inner(chain *chain, tensor *inner, use *writers, const sampan_cache_plan *cache) {
    int64_t low = inner->bytes, high = 0, count = chain->step_count, weights = 0;
    for (const use *reader = inner->last_use; reader != writers; reader = reader->earlier) {
        low = min64(low, use_begin(reader, reader->step->halo_begin));
        high = max64(high, use_end(reader, reader->step->halo_end));
    }
    for (const use *writer = writers; writer; writer = writer->earlier, count++) {
        step *step = writer->step;
        if (!can_wait(step) || !outweighs_its_weights(step, cache)) return false;
        step->halo_end = first_unit_past(writer, 0, high);
        step->halo_begin = min64(step->halo_end, last_unit_before(writer, low));
        const int64_t halos = max64(1, cache->threads - 1);
        if (step->halo_end - step->halo_begin > step->units / MOST_REPEATED / halos) return false;
        weights += step->cut.weight_bytes;
    }
    const int64_t window = min64(inner->bytes / cache->threads, cache->band_bytes + max64(0, high - low));
    const int64_t footprint = chain->footprint + weights + window * cache->threads;
    if (count > LONGEST_CHAIN || footprint > cache->chain_bytes) return false;
    for (const use *writer = writers; writer; writer = writer->earlier) join(chain, writer->step);
    inner->chain = chain, inner->slot = chain->inner_count;
    chain->inner[chain->inner_count++] = inner, chain->footprint = footprint;
    return true;
}

/* Whether the steps fill the same rows, unit for unit. Then no two threads write the same byte. */
static bool write_in_step(const use *writers) {
    const banded_operand *rows = writers->operand;
    const banding *cut = &writers->step->cut;
    int64_t low = INT64_MAX, high = 0;
    for (const use *writer = writers; writer; writer = writer->earlier) {
        const banding *own = &writer->step->cut;
        if (!can_wait(writer->step) || own->images != cut->images || own->rows != cut->rows || own->tile != 1 ||
            writer->operand->image_stride != rows->image_stride || writer->operand->row_stride != rows->row_stride)
            return false;
        low = min64(low, writer->offset), high = max64(high, writer->offset + writer->operand->row_bytes);
    }
    return high - low <= rows->row_stride && (cut->images == 1 || rows->image_stride >= cut->rows * rows->row_stride);
}

/* The halo lies a little off the middle, since not every real one falls between two images. */
static void join_as_last(chain *chain, step *step) {
    join(chain, step);
    step->is_last = true;
    step->halo_begin = step->halo_end = part_start(step, step->units / 2 - step->units / 37);
    chain->footprint += step->cut.weight_bytes;
}

static bool can_end_a_chain(const step *step, const sampan_cache_plan *cache) {
    return step->units / step->cut.tile >= LEAST_TILES * cache->threads &&
           band_count(step, cache) >= max64(LEAST_BANDS, cache->threads);
}

static void dissolve(chain *chain) {
    for (int64_t slot = 0; slot < chain->step_count; slot++) chain->steps[slot]->chain = NULL;
    free(chain);
}

bool form_chains(sampan_chains *all) {
    const sampan_cache_plan *cache = &all->cache;
    for (step *step = all->steps; step < all->steps + all->step_count; step++)
        step->band = ceil_div(step->units, max64(2 * cache->threads, band_count(step, cache)));
    for (step *step = all->steps + all->step_count; step-- > all->steps;) {
        use *out = NULL, *writers;
        FOR_USES (own, step)
            if (own->writes && own->operand) out = own;
        if (step->chain || !out) continue;
        chain *chain = sole_reader(out->tensor, &writers);
        if (chain && writers == out && join_as_inner(chain, out->tensor, writers, cache)) continue;
        if (!can_end_a_chain(step, cache)) continue;
        if (!(chain = calloc(1, sizeof *chain))) return false;
        const bool together = writers == out && out->earlier && write_in_step(writers);
        for (const use *writer = out; writer; writer = together ? writer->earlier : NULL)
            join_as_last(chain, writer->step);
    }
    for (step *step = all->steps; step < all->steps + all->step_count; step++)
        if (step->chain && step->chain->inner_count == 0) dissolve(step->chain);
    return true;
}
