/* Non-maximum suppression. Each candidate is compared with a vector of kept boxes at a time. */
#include "top_k.h"

/* Selects from boxes[batch, length, 4] by scores[batch, classes, length], keeping `most` of a class.
 * `selected` receives `*count` triples of batch, class and box. A null `score_threshold` lets every box take part. */
typedef struct {
    const float *boxes, *scores, *iou_threshold, *score_threshold;
    int64_t *selected, *count;
    int64_t batch, classes, length, most, centered;
} sampan_nms_args;

enum { LOW_0, LOW_1, HIGH_0, HIGH_1, AREA, FIELDS };

typedef struct {
    const sampan_nms_args *args;
    int64_t *lists; /* for each class of each image: a count, and room for `most` boxes */
} nms_job;

static void measure(const float *given, bool centered, float box[FIELDS]) {
    for (int axis = 0; axis < 2; axis++) {
        const float a = given[axis], b = given[axis + 2];
        box[LOW_0 + axis] = centered ? a - b / 2 : a < b ? a : b;
        box[HIGH_0 + axis] = centered ? a + b / 2 : a < b ? b : a;
    }
    box[AREA] = (box[HIGH_0] - box[LOW_0]) * (box[HIGH_1] - box[LOW_1]);
}

/* `kept` holds each field of all boxes, `pitch` apart. */
static bool is_suppressed(const float box[FIELDS], const float *kept, int64_t pitch, int64_t count,
                          float iou_threshold) {
    for (int64_t i = 0; i < count; i += LANES) {
        vec other[FIELDS];
        UNROLLED_FOR (int field = 0; field < FIELDS; field++)
            other[field] = load_some(kept + field * pitch + i, count - i);
        const vec a = vmin(other[HIGH_0], splat(box[HIGH_0])) - vmax(other[LOW_0], splat(box[LOW_0]));
        const vec b = vmin(other[HIGH_1], splat(box[HIGH_1])) - vmax(other[LOW_1], splat(box[LOW_1]));
        const ivec covers = (a > 0) & (b > 0) & (a * b / (box[AREA] + other[AREA] - a * b) > iou_threshold);
        if (sum_lanes(truth(covers & first_lanes(min64(count - i, LANES)))) > 0) return true;
    }
    return false;
}

RANGE(suppress_classes, nms_job) {
    const sampan_nms_args *args = job->args;
    const int64_t length = args->length, most = args->most;
    indexed_key *memory = thread_scratch(context, thread, top_k_bytes(length) + FIELDS * most * (int64_t)sizeof(float));
    if (!memory) return;
    float *kept = (float *)((char *)memory + top_k_bytes(length));
    for (int64_t index = begin; index < end; index++) {
        const float *scores = args->scores + index * length, *boxes = args->boxes + index / args->classes * length * 4;
        int64_t tried = 0, held = 0, *list = job->lists + index * (most + 1);
        /* The best few boxes are often enough, so more are sorted only when those run out. */
        for (int64_t k = min64(2 * most, length);; k = min64(8 * k, length)) {
            top_k_list best = start_top_k(memory, k);
            push_floats(&best, scores, length, 1, args->score_threshold);
            trim_top_k(&best);
            for (; tried < best.held && held < most; tried++) {
                if (tried % 256 == 255 && must_stop(context, 256 * (double)held)) return;
                float box[FIELDS];
                measure(boxes + best.entries[tried].index * 4, args->centered, box);
                if (is_suppressed(box, kept, most, held, *args->iou_threshold)) continue;
                for (int field = 0; field < FIELDS; field++) kept[field * most + held] = box[field];
                list[++held] = best.entries[tried].index;
            }
            if (held == most || best.held < k || k == length) break;
        }
        list[0] = held;
    }
}

KERNEL(nms) {
    const int64_t lists = args->batch * args->classes, pitch = args->most + 1;
    *args->count = 0;
    if (lists == 0 || args->most == 0) return;
    nms_job job = {args, shared_scratch(context, lists * pitch * (int64_t)sizeof(int64_t))};
    if (!job.lists) return;
    parallel_for(context, lists, 4 * (double)args->length, suppress_classes, &job);
    if (context->status != SAMPAN_DONE) return;
    for (int64_t index = 0; index < lists; index++)
        for (int64_t i = 1; i <= job.lists[index * pitch]; i++) {
            int64_t *triple = args->selected + 3 * (*args->count)++;
            triple[0] = index / args->classes, triple[1] = index % args->classes,
            triple[2] = job.lists[index * pitch + i];
        }
}
