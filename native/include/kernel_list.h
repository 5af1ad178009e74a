/* Every kernel, once. A kernel's number is its position here. */
#ifndef SAMPAN_KERNEL_LIST_H
#define SAMPAN_KERNEL_LIST_H

#define FOR_EACH_KERNEL(X) \
    X(arg_extreme) \
    X(attention) \
    X(conv) \
    X(copy) \
    X(depthwise) \
    X(gather) \
    X(linear) \
    X(map) \
    X(matmul) \
    X(normalize) \
    X(pack) \
    X(pool) \
    X(range) \
    X(recurrent) \
    X(reduce) \
    X(resample) \
    X(softmax) \
    X(winograd) \
    X(winograd_pack)

#endif
