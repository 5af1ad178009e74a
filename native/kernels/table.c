#include "kernel.h"
#include "kernel_list.h"

#define DECLARE(name) void FOR_ISA(kernel_##name)(sampan_context * context, const void *args);
FOR_EACH_KERNEL(DECLARE)

#define LIST(name) FOR_ISA(kernel_##name),
const kernel_function FOR_ISA(kernel_table)[] = {FOR_EACH_KERNEL(LIST)};
