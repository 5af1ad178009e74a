/* The kernels that the build has found, and the instruction sets that it has compiled them for. */
#include <string.h>

#include "kernel_list.h"
#include "runtime.h"
#include "system.h"

#define DEFINE_ACCESS(name, access) const char access_of_##name[] = access;
FOR_EACH_KERNEL(DEFINE_ACCESS)

/* The build defines FOR_EACH_ISA, fastest first. */
#define DECLARE_TABLE(isa) extern const sampan_kernel *const kernel_table_##isa[];
FOR_EACH_ISA(DECLARE_TABLE)

static const struct {
    const char *name;
    kernel_table kernels;
} kernel_sets[] = {
#define LIST_TABLE(isa) {#isa, kernel_table_##isa},
    FOR_EACH_ISA(LIST_TABLE){NULL, NULL}};

EXPORT const char *sampan_isa_name(int64_t index) {
    for (int set = 0; kernel_sets[set].name; set++)
        if (system_supports(kernel_sets[set].name) && index-- == 0) return kernel_sets[set].name;
    return NULL;
}

kernel_table find_kernels(const char *isa) {
    for (int set = 0; kernel_sets[set].name; set++)
        if ((!isa || strcmp(kernel_sets[set].name, isa) == 0) && system_supports(kernel_sets[set].name))
            return kernel_sets[set].kernels;
    return NULL;
}

EXPORT const sampan_kernel *sampan_kernel_at(int64_t number) {
    const kernel_table kernels = find_kernels(NULL);
    return kernels && number >= 0 && number < KERNEL_COUNT ? kernels[number] : NULL;
}

EXPORT int sampan_has_cuda_form(int64_t number) {
#define IS_NUMBER(name, own) || number == own
    return 0 FOR_EACH_CUDA_KERNEL(IS_NUMBER);
}
