/* The instructions of Intel's matrix unit, AMX: eight registers of 16 rows by 64 bytes.
 *
 * Each macro runs the instruction, or its stand-in where the caller's `stand_in` is true. GCC's own intrinsics are
 * not used: they do not tell the compiler that a load reads memory, or that a configuration is 64 bytes long, so it
 * may drop or delay the stores that fill them. */
#pragma once

#include "kernel.h"

enum { AMX_ROWS = 16, AMX_ROW_BYTES = 64, AMX_BYTES = AMX_ROWS * AMX_ROW_BYTES, AMX_REGISTERS = 8 };

typedef struct {
    _Alignas(64) uint8_t palette;
    uint8_t start_row, reserved[14];
    uint16_t row_bytes[16];
    uint8_t rows[16];
} amx_configuration;
_Static_assert(sizeof(amx_configuration) == 64 && offsetof(amx_configuration, rows) == 48, "as ldtilecfg reads it");

/* What the left side holds. The right one holds bfloat16 with the first, and signed bytes with the others. */
typedef enum { AMX_BF16, AMX_UINT8, AMX_INT8 } amx_items;

#define stand_in_configure FOR_ISA(stand_in_configure)
#define stand_in_release FOR_ISA(stand_in_release)
#define stand_in_zero FOR_ISA(stand_in_zero)
#define stand_in_load FOR_ISA(stand_in_load)
#define stand_in_store FOR_ISA(stand_in_store)
#define stand_in_dot FOR_ISA(stand_in_dot)
void stand_in_configure(const amx_configuration *configuration);
void stand_in_release(void);
void stand_in_zero(int target);
void stand_in_load(int target, const void *from, int64_t stride);
void stand_in_store(int source, void *to, int64_t stride);
void stand_in_dot(amx_items items, int sums, int left, int right);

#ifdef ASSEMBLES_AMX
#define AMX_OR(standing_in, ...) \
    do { \
        if (stand_in) \
            standing_in; \
        else \
            __asm__ volatile(__VA_ARGS__ : "memory"); \
    } while (0)
#else
#define AMX_OR(standing_in, ...) ((void)stand_in, standing_in)
#endif

#define AMX_CONFIGURE(configuration) AMX_OR(stand_in_configure(configuration), "ldtilecfg %0" : : "m"(*(configuration)))
#define AMX_RELEASE() AMX_OR(stand_in_release(), "tilerelease" : :)
#define AMX_ZERO(target) AMX_OR(stand_in_zero(target), "tilezero %%tmm" #target : :)
#define AMX_LOAD_WITH(name, target, from, stride) \
    AMX_OR(stand_in_load(target, from, stride), name " (%0,%1,1), %%tmm" #target : : "r"(from), "r"((int64_t)(stride)))
#define AMX_LOAD(target, from, stride) AMX_LOAD_WITH("tileloadd", target, from, stride)
/* A load that leaves the first-level cache to others. */
#define AMX_STREAM(target, from, stride) AMX_LOAD_WITH("tileloaddt1", target, from, stride)
#define AMX_STORE(source, to, stride) \
    AMX_OR(stand_in_store(source, to, stride), "tilestored %%tmm" #source ", (%0,%1,1)" : : "r"(to), \
           "r"((int64_t)(stride)))

#define AMX_DOT_WITH(name, items, sums, left, right) \
    AMX_OR(stand_in_dot(items, sums, left, right), name " %%tmm" #right ", %%tmm" #left ", %%tmm" #sums : :)
/* sums[row, column] += left[row, word] . right[word, column], over the items of all 16 words. */
#define AMX_DOT(items, sums, left, right) \
    do { \
        if ((items) == AMX_BF16) AMX_DOT_WITH("tdpbf16ps", AMX_BF16, sums, left, right); \
        if ((items) == AMX_UINT8) AMX_DOT_WITH("tdpbusd", AMX_UINT8, sums, left, right); \
        if ((items) == AMX_INT8) AMX_DOT_WITH("tdpbssd", AMX_INT8, sums, left, right); \
    } while (0)
