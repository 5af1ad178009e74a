/* Writes the parts of a depth-first order as an ordinary program, with copies that slide the windows. */
#include <stdlib.h>
#include <string.h>

#include "bands.h"

enum { NOT_NULL = CACHE_LINE, COPY_WORDS = 1 + sizeof(sampan_copy_args) / sizeof(int64_t) };

/* ---- Reading the plan --------------------------------------------------------------------------- */

static bool is_written(const banding *bands, int64_t buffer) {
    return bands->buffers[buffer].life || bands->plan->locations[buffer].base >= SAMPAN_BASE_CALLER;
}

static const operand *find_operand(const banding *bands, const banded_step *step, const sampan_patch *patch) {
    const geometry *shape = &step->geometry;
    for (const operand *tensor = shape->operands; tensor < shape->operands + shape->operand_count; tensor++)
        if (tensor->word == patch->word - bands->plan->starts[step - bands->steps]) return tensor;
    return NULL;
}

static void read_steps(banding *bands, int64_t *words, int64_t word_count, tensor_use *uses) {
    const sampan_plan *plan = bands->plan;
    const sampan_patch *patch = plan->patches, *const end = patch + plan->patch_count;
    memcpy(words, plan->words, (size_t)word_count * sizeof *words);
    for (int64_t index = 0; index < plan->step_count; index++) {
        banded_step *step = &bands->steps[index];
        const int64_t next = index + 1 < plan->step_count ? plan->starts[index + 1] : word_count;
        *step = (banded_step){.patches = patch, .uses = uses, .word_count = next - plan->starts[index]};
        for (; patch < end && patch->word < next; patch++, step->patch_count++)
            words[patch->word] = is_written(bands, patch->buffer)
                                     ? NOT_NULL
                                     : plan->locations[patch->buffer].offset + plan->terms[patch->term];
        describe_step(words + plan->starts[index], &step->geometry);
        step->units = step->geometry.images * step->geometry.rows;
        for (const sampan_patch *own = step->patches; own < patch; own++) {
            if (!is_written(bands, own->buffer)) continue;
            banded_buffer *buffer = &bands->buffers[own->buffer];
            const operand *tensor = find_operand(bands, step, own);
            const bool writes = tensor ? tensor->writes : step->geometry.operand_count == 0;
            *uses = (tensor_use){step, buffer, buffer->last_use, tensor, plan->terms[own->term], writes};
            buffer->last_use = uses++, step->use_count++;
        }
    }
}

/* ---- Windows ------------------------------------------------------------------------------------ */

static bool lives_in_one_chain(const banding *bands, const banded_buffer *buffer) {
    return buffer->life && bands->steps[buffer->life->first].chain == bands->steps[buffer->life->last].chain;
}

/* The lowest offset that any step will still touch. */
static int64_t lowest_alive(const banded_buffer *buffer) {
    int64_t lowest = INT64_MAX;
    for (const tensor_use *use = buffer->last_use; use; use = use->earlier)
        lowest = min64(lowest, use_begin(use, use->step->done));
    return lowest / CACHE_LINE * CACHE_LINE;
}

/* The first of several steps that fill the same rows makes room for all of them. */
static int64_t room_needed(const tensor_use *use, int64_t end) {
    int64_t byte = use_end(use, end);
    if (use->operand && use->writes) {
        const bool whole_images = use->step->geometry.images > 1 && end % use->step->geometry.rows == 0;
        byte = round_up(byte, max64(1, whole_images ? use->operand->image_stride : use->operand->row_stride));
    }
    return round_up(min64(byte, use->buffer->bytes), CACHE_LINE);
}

static void measure_part(banding *bands, banded_step *step, int64_t end) {
    for (const tensor_use *use = step->uses; use < step->uses + step->use_count; use++) {
        banded_buffer *buffer = use->buffer;
        const int64_t needed = room_needed(use, end);
        if (needed <= buffer->reached || !lives_in_one_chain(bands, buffer)) continue;
        const int64_t lowest = lowest_alive(buffer);
        buffer->most_alive = max64(buffer->most_alive, needed - lowest);
        buffer->most_carried = max64(buffer->most_carried, buffer->reached - lowest);
        buffer->reached = needed;
    }
}

/* The spare room keeps a slide's source and target apart, and makes slides rare where much is carried along. */
static int64_t size_windows(banding *bands) {
    int64_t count = 0;
    for (banded_buffer *buffer = bands->buffers; buffer < bands->buffers + bands->buffer_count; buffer++) {
        if (!lives_in_one_chain(bands, buffer) || buffer->most_alive > buffer->bytes / 2) continue;
        const int64_t window = buffer->most_alive + 2 * buffer->most_carried;
        if (window < buffer->bytes) buffer->window = window, count++;
    }
    return count;
}

/* ---- Writing. Until the result has arrays, it only counts. --------------------------------------- */

static int64_t *add_step(banding *bands, const banded_step *origin, const void *words, int64_t count) {
    sampan_banded *result = bands->result;
    const int64_t index = result->step_count++, start = result->word_count;
    result->word_count += count;
    if (!result->words) return NULL;
    result->starts[index] = start, result->origins[index] = origin - bands->steps;
    return memcpy(result->words + start, words, (size_t)count * sizeof(int64_t));
}

static void add_pointer(banding *bands, int64_t word, const banded_buffer *buffer, int64_t offset) {
    sampan_banded *result = bands->result;
    const int64_t index = result->patch_count++, step = result->step_count - 1, term = bands->lifetime_count + index;
    if (!result->words) return;
    result->patches[index] = (sampan_patch){result->starts[step] + word, buffer - bands->buffers, term};
    result->terms[term] = offset - buffer->start;
    if (!buffer->life) return;
    sampan_lifetime *life = &result->lifetimes[buffer->life - bands->lifetimes];
    if (life->touches++ == 0) life->first = step;
    life->last = step;
}

static void slide(banding *bands, const tensor_use *use) {
    banded_buffer *buffer = use->buffer;
    const int64_t lowest = lowest_alive(buffer), items = (buffer->reached - lowest) / (int64_t)sizeof(float);
    if (items > 0) {
        const struct {
            int64_t kernel;
            sampan_copy_args args;
        } copy = {KERNEL_copy, {.item_bytes = sizeof(float), .rank = 1, {items}, {1}, {1}}};
        add_step(bands, use->step, &copy, COPY_WORDS);
        add_pointer(bands, 1 + offsetof(sampan_copy_args, in) / sizeof(int64_t), buffer, lowest);
        add_pointer(bands, 1 + offsetof(sampan_copy_args, out) / sizeof(int64_t), buffer, buffer->start);
    }
    buffer->start = lowest;
}

static void write_part(banding *bands, banded_step *step, int64_t end) {
    for (const tensor_use *use = step->uses; use < step->uses + step->use_count; use++) {
        banded_buffer *buffer = use->buffer;
        if (!buffer->window) continue;
        const int64_t needed = room_needed(use, end);
        if (needed > buffer->start + buffer->window) slide(bands, use);
        buffer->reached = max64(buffer->reached, needed);
    }
    int64_t *words = add_step(bands, step, step->geometry.words, step->word_count);
    if (words) narrow_step(&step->geometry, step->done, end, words);
    for (const sampan_patch *patch = step->patches; patch < step->patches + step->patch_count; patch++) {
        if (patch->buffer == 0) continue;
        const operand *tensor = find_operand(bands, step, patch);
        const int64_t moved = tensor ? part_offset(&step->geometry, tensor, step->done) : 0;
        add_pointer(bands, patch->word - bands->plan->starts[step - bands->steps], &bands->buffers[patch->buffer],
                    bands->plan->terms[patch->term] + moved);
    }
}

static sampan_banded *allocate_result(const banding *bands, const sampan_banded *counts) {
    const int64_t lives = bands->lifetime_count, terms = lives + counts->patch_count;
    sampan_banded *result =
        malloc(sizeof *result + (size_t)(counts->word_count + 2 * counts->step_count + terms) * sizeof(int64_t) +
               (size_t)counts->patch_count * sizeof(sampan_patch) + (size_t)lives * sizeof(sampan_lifetime));
    if (!result) return NULL;
    *result = (sampan_banded){.windows = counts->windows, .words = (int64_t *)(result + 1)};
    result->starts = result->words + counts->word_count;
    result->origins = result->starts + counts->step_count;
    result->terms = result->origins + counts->step_count;
    result->patches = (sampan_patch *)(result->terms + terms);
    result->lifetimes = (sampan_lifetime *)(result->patches + counts->patch_count);
    for (int64_t i = 0; i < lives; i++) {
        const banded_buffer *buffer = &bands->buffers[bands->lifetimes[i].buffer];
        result->lifetimes[i] = (sampan_lifetime){.buffer = bands->lifetimes[i].buffer, .size_term = i};
        result->terms[i] = buffer->window ? buffer->window : buffer->bytes;
    }
    return result;
}

static sampan_banded *write_program(banding *bands) {
    bands->visit = measure_part;
    visit_parts(bands);
    sampan_banded counts = {.windows = size_windows(bands)};
    bands->visit = write_part, bands->result = &counts;
    visit_parts(bands);
    if ((bands->result = allocate_result(bands, &counts))) visit_parts(bands);
    return bands->result;
}

EXPORT sampan_banded *sampan_band(const sampan_plan *plan, int64_t word_count, int64_t buffer_count,
                                  const sampan_lifetime *lifetimes, int64_t lifetime_count, int64_t band_bytes,
                                  int64_t chain_bytes) {
    banding bands = {plan, lifetimes, .lifetime_count = lifetime_count, .buffer_count = buffer_count};
    bands.steps = calloc((size_t)plan->step_count + 1, sizeof *bands.steps);
    bands.buffers = calloc((size_t)buffer_count, sizeof *bands.buffers);
    tensor_use *uses = calloc((size_t)plan->patch_count + 1, sizeof *uses);
    int64_t *words = calloc((size_t)(word_count + plan->step_count + 1), sizeof *words);
    sampan_banded *result = NULL;
    if (bands.steps && bands.buffers && uses && words) {
        for (int64_t i = 0; i < buffer_count; i++) bands.buffers[i].bytes = INT64_MAX / 2;
        for (const sampan_lifetime *life = lifetimes; life < lifetimes + lifetime_count; life++)
            bands.buffers[life->buffer] = (banded_buffer){.life = life, .bytes = plan->terms[life->size_term]};
        read_steps(&bands, words, word_count, uses);
        form_chains(&bands, max64(band_bytes, CACHE_LINE), chain_bytes, words + word_count);
        result = write_program(&bands);
    }
    free(bands.steps), free(bands.buffers), free(uses), free(words);
    return result;
}

EXPORT void sampan_free_banded(sampan_banded *banded) { free(banded); }
