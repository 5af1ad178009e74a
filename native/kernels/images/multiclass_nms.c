/* Greedy or matrix NMS in each class, then the best of each image. A box meets a vector of others at a time. */
#include "movement/top_k.h"

enum sampan_nms_method { SAMPAN_NMS_GREEDY, SAMPAN_NMS_LINEAR, SAMPAN_NMS_GAUSSIAN };

/* Boxes [batch, length, 4] and scores [batch, classes, length] to rows of label, score and corners. With
 * `box_counts`, the images share boxes [length, classes, 4] and scores [classes, length]. */
typedef struct {
    const float *boxes, *scores;
    const int64_t *box_counts;
    float *rows;
    int64_t *indices, *counts, *total;
    int64_t batch, classes, length, candidates, kept, background, method;
    double score_threshold, border, iou_threshold, eta, post_threshold, sigma;
} sampan_multiclass_nms_args;

enum { LEFT, TOP, RIGHT, BOTTOM, AREA, COVER, FIELDS }; /* COVER is the largest overlap with a better box */

typedef struct {
    int64_t box;
    float score;
} detection;

typedef struct {
    const sampan_multiclass_nms_args *args;
    int64_t *starts, *counts; /* of each image's boxes, and of each list's detections */
    detection *lists;         /* room for `candidates`, for each class of each image */
} nms_job;

/* Each field of some boxes, `pitch` apart. */
typedef struct {
    float *fields;
    int64_t pitch, count;
} box_table;

INLINE int64_t box_number(const sampan_multiclass_nms_args *args, int64_t box, int64_t label) {
    return args->box_counts ? box * args->classes + label : box;
}

INLINE vec field(const box_table *table, int which, int64_t first) {
    return load_some(table->fields + which * table->pitch + first, table->count - first);
}

INLINE vec iou(const float box[FIELDS], const box_table *table, int64_t first, float border) {
    const vec left = field(table, LEFT, first), right = field(table, RIGHT, first);
    const vec top = field(table, TOP, first), bottom = field(table, BOTTOM, first);
    const ivec apart = (left > box[RIGHT]) | (right < box[LEFT]) | (top > box[BOTTOM]) | (bottom < box[TOP]);
    const vec width = vmin(right, splat(box[RIGHT])) - vmax(left, splat(box[LEFT])) + border;
    const vec height = vmin(bottom, splat(box[BOTTOM])) - vmax(top, splat(box[TOP])) + border;
    const vec shared = width * height, ratio = shared / (box[AREA] + field(table, AREA, first) - shared);
    return choose(~apart & first_lanes(min64(table->count - first, LANES)), ratio, splat(0));
}

static bool is_suppressed(const float box[FIELDS], const box_table *kept, float border, float iou_threshold) {
    for (int64_t i = 0; i < kept->count; i += LANES)
        if (sum_lanes(truth(~(iou(box, kept, i, border) <= iou_threshold))) > 0) return true;
    return false;
}

/* The factor by which better boxes lower this one's score, each the less the more it is covered itself. */
static float decay(const sampan_multiclass_nms_args *args, float box[FIELDS], const box_table *better) {
    const bool gaussian = args->method == SAMPAN_NMS_GAUSSIAN;
    vec least = splat(gaussian ? 0 : 1), cover = splat(0);
    for (int64_t i = 0; i < better->count; i += LANES) {
        const vec overlap = iou(box, better, i, (float)args->border), own = field(better, COVER, i);
        const vec term = gaussian ? (own * own - overlap * overlap) * (float)args->sigma : (1 - overlap) / (1 - own);
        least = choose(term < least, term, least);
        cover = choose(overlap > cover, overlap, cover);
    }
    box[COVER] = max_lanes(cover);
    const vec lowest = splat(-max_lanes(-least));
    return (gaussian ? vexp(lowest) : lowest)[0];
}

static int64_t suppress(sampan_context *context, const sampan_multiclass_nms_args *args, int64_t label, detection *list,
                        int64_t count, box_table *table) {
    const bool greedy = args->method == SAMPAN_NMS_GREEDY;
    const float border = (float)args->border;
    float iou_threshold = (float)args->iou_threshold;
    int64_t held = 0;
    for (int64_t i = 0; i < count && !(greedy && held == args->kept); i++) {
        if (i % 256 == 255 && must_stop(context, 256 * (double)table->count)) break;
        detection found = list[i];
        float box[FIELDS] = {0};
        memcpy(box, args->boxes + box_number(args, found.box, label) * 4, 4 * sizeof(float));
        if (box[RIGHT] >= box[LEFT] && box[BOTTOM] >= box[TOP])
            box[AREA] = (box[RIGHT] - box[LEFT] + border) * (box[BOTTOM] - box[TOP] + border);
        if (greedy && is_suppressed(box, table, border, iou_threshold)) continue;
        if (greedy && args->eta < 1 && iou_threshold > 0.5f) iou_threshold *= (float)args->eta;
        if (!greedy) found.score *= decay(args, box, table);
        if (greedy || found.score > (float)args->post_threshold) list[held++] = found;
        for (int which = 0; which < FIELDS; which++) table->fields[which * table->pitch + table->count] = box[which];
        table->count++;
    }
    return held;
}

RANGE(suppress_classes, nms_job) {
    const sampan_multiclass_nms_args *args = job->args;
    const int64_t length = args->length, most = args->candidates;
    indexed_key *entries = thread_scratch(
        context, thread, 2 * length * (int64_t)sizeof(indexed_key) + FIELDS * most * (int64_t)sizeof(float));
    if (!entries) return;
    for (int64_t index = begin; index < end; index++) {
        const int64_t image = index / args->classes, label = index % args->classes;
        const float *scores = args->scores + (args->box_counts ? label : index - image) * length;
        int64_t count = 0;
        for (int64_t i = job->starts[image]; i < job->starts[image + 1] && label != args->background; i++)
            if (scores[i] > (float)args->score_threshold) entries[count++] = (indexed_key){ordered_key(scores[i]), i};
        const indexed_key *sorted = merge_sort(entries, entries + length, count);
        detection *list = job->lists + index * most;
        for (int64_t i = 0; i < min64(count, most); i++)
            list[i] = (detection){sorted[i].index, scores[sorted[i].index]};
        box_table table = {(float *)(entries + 2 * length), most, 0};
        job->counts[index] = suppress(context, args, label, list, min64(count, most), &table);
    }
}

/* Decayed detections come best first. The others come by class, and within it by score or, if counted, by box. */
static void write_image(const nms_job *job, int64_t image, indexed_key *entries, indexed_key *spare) {
    const sampan_multiclass_nms_args *args = job->args;
    const bool greedy = args->method == SAMPAN_NMS_GREEDY;
    const detection *lists = job->lists + image * args->classes * args->candidates;
    int64_t count = 0;
    for (int64_t label = 0; label < args->classes; label++)
        for (int64_t i = 0; i < job->counts[image * args->classes + label]; i++) {
            const int64_t place = label * args->candidates + i;
            entries[count++] = (indexed_key){ordered_key(lists[place].score), place};
        }
    indexed_key *chosen = merge_sort(entries, spare, count);
    count = args->counts[image] = min64(count, args->kept);
    if (greedy) {
        for (int64_t i = 0; i < count; i++) {
            const int64_t place = chosen[i].index;
            chosen[i].key = -(args->box_counts ? place / args->candidates * args->length + lists[place].box : place);
        }
        chosen = merge_sort(chosen, chosen == entries ? spare : entries, count);
    }
    for (int64_t i = 0; i < count; i++, ++*args->total) {
        const int64_t label = chosen[i].index / args->candidates;
        const detection found = lists[chosen[i].index];
        float *row = args->rows + *args->total * 6;
        row[0] = (float)label, row[1] = found.score;
        args->indices[*args->total] = box_number(args, found.box, label);
        memcpy(row + 2, args->boxes + args->indices[*args->total] * 4, 4 * sizeof(float));
    }
}

KERNEL(multiclass_nms) {
    const int64_t lists = args->batch * args->classes, room = args->classes * args->candidates;
    const int64_t bytes = 2 * room * (int64_t)sizeof(indexed_key) + args->batch * room * (int64_t)sizeof(detection) +
                          (args->batch + 1 + lists) * (int64_t)sizeof(int64_t);
    indexed_key *entries = shared_scratch(context, bytes);
    if (!entries) return;
    nms_job job = {.args = args, .lists = (detection *)(entries + 2 * room)};
    job.starts = (int64_t *)(job.lists + args->batch * room), job.counts = job.starts + args->batch + 1;
    job.starts[0] = *args->total = 0;
    for (int64_t image = 0; image < args->batch; image++) {
        const int64_t count = args->box_counts ? args->box_counts[image] : args->length;
        if (args->box_counts && (count < 0 || count > args->length - job.starts[image])) {
            fail_on_index(context, count < 0 ? count : count - 1, args->length - job.starts[image]);
            return;
        }
        job.starts[image + 1] = job.starts[image] + count;
    }
    parallel_for(context, lists, 20 * (double)args->length, suppress_classes, &job);
    for (int64_t image = 0; image < args->batch && context->status == SAMPAN_DONE; image++)
        write_image(&job, image, entries, entries + room);
}
