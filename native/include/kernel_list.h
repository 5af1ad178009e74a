/* Every kernel, once. A kernel's number is its position here. */
#ifndef SAMPAN_KERNEL_LIST_H
#define SAMPAN_KERNEL_LIST_H

#define FOR_EACH_KERNEL(X) \
    X(add_bytes) \
    X(arg_extreme) \
    X(arg_extreme_integers) \
    X(attention) \
    X(conv) \
    X(copy) \
    X(copy_runs) \
    X(count_nonzero) \
    X(crf) \
    X(ctc_align) \
    X(cumulate) \
    X(deform) \
    X(depthwise) \
    X(detect) \
    X(dynamic_quantize) \
    X(fourier) \
    X(gather) \
    X(gather_at) \
    X(grid_sample) \
    X(group_factors) \
    X(integer_depthwise) \
    X(integer_pack) \
    X(integer_product) \
    X(linear) \
    X(lookup) \
    X(map) \
    X(matmul) \
    X(nonzero) \
    X(normalize) \
    X(pack) \
    X(pair) \
    X(pool) \
    X(pool3d) \
    X(range) \
    X(recurrent) \
    X(reduce) \
    X(reduce_integers) \
    X(resample) \
    X(roi_pool) \
    X(rotate) \
    X(scatter_at) \
    X(sequence_context) \
    X(sequence_pool) \
    X(sequence_softmax) \
    X(softmax) \
    X(suppress) \
    X(top_k) \
    X(winograd) \
    X(winograd_line) \
    X(winograd_line_pack) \
    X(winograd_pack) \
    X(winograd_survey)

#endif
