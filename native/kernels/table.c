/* One instruction set's kernels, by their numbers. */
#include "kernel.h"
#include "kernel_list.h"

#define DECLARE(name, access) extern const sampan_kernel FOR_ISA(kernel_##name);
FOR_EACH_KERNEL(DECLARE)

#define LIST(name, access) &FOR_ISA(kernel_##name),
const sampan_kernel *const FOR_ISA(kernel_table)[] = {FOR_EACH_KERNEL(LIST)};
