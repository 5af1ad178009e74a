/* The boundary between Python and C. cffi reads this very file, so it holds plain declarations only. */
#pragma once

#include <stdint.h>

/* ---- Running ------------------------------------------------------------------------------------ */

enum sampan_status { SAMPAN_DONE, SAMPAN_PAUSED, SAMPAN_NO_MEMORY, SAMPAN_BAD_INDEX, SAMPAN_STOPPED };

/* What a kernel needs from its device: a kernel set, threads, scratch memory. One for each calling thread. */
typedef struct sampan_context sampan_context;

/* Where a buffer lies: `offset` bytes past one of the plan's bases. */
typedef struct {
    int64_t base, offset;
} sampan_location;

/* Sets one argument word to a buffer's address plus a term. Buffer 0 lies at address 0, for plain sizes. */
typedef struct {
    int64_t word, buffer, term;
} sampan_patch;

typedef struct sampan_chains sampan_chains;

typedef struct {
    int64_t *words;        /* each step is a kernel number followed by that kernel's arguments */
    const int64_t *starts; /* the first word of each step */
    int64_t step_count;
    const sampan_patch *patches;
    int64_t patch_count;
    const int64_t *terms;
    const sampan_location *locations;
    void **bases;
    double *seconds;              /* null, or receives the time of each step */
    int64_t step;                 /* where a paused or failed run stands */
    int64_t bad_index, bad_limit; /* the cause of SAMPAN_BAD_INDEX */
    sampan_chains *chains;        /* null, or from sampan_band for the threads of the context */
} sampan_plan;

/* The kernel sets that this CPU can run, fastest first; null past the last. */
const char *sampan_isa_name(int64_t index);
/* Whether this kernel set multiplies bfloat16 on this CPU. */
int sampan_has_bf16(const char *isa);

/* Null if the kernel set cannot run here or memory is short. */
sampan_context *sampan_create_context(const char *isa, int64_t threads);
void sampan_destroy_context(sampan_context *context);
void sampan_release_scratch(sampan_context *context);
/* Steps end early, with SAMPAN_STOPPED, once the monotonic clock has passed these seconds. */
void sampan_set_deadline(sampan_context *context, double seconds);
/* They also do if this function says so. A long step asks it about ten times a second, on the calling thread. */
void sampan_set_interrupter(sampan_context *context, int (*is_interrupted)(void));

/* Runs from `first_step` to the end, or to the first step boundary past `seconds`. */
int sampan_run(sampan_context *context, sampan_plan *plan, int64_t first_step, double seconds);

/* ---- Memory ------------------------------------------------------------------------------------- */

/* A buffer is alive from step `first` to step `last`, both included. */
typedef struct {
    int64_t buffer, first, last, touches, size_term;
} sampan_lifetime;

enum sampan_priority { SAMPAN_LARGEST_FIRST, SAMPAN_BUSIEST_FIRST, SAMPAN_EARLIEST_FIRST };
enum sampan_base { SAMPAN_BASE_ABSOLUTE, SAMPAN_BASE_HOT, SAMPAN_BASE_COLD, SAMPAN_BASE_CALLER };

/* Places buffers in a hot region of at most `budget` bytes, and the rest in a cold one. Gives both sizes. Unless they
 * are `apart`, the two are one piece at the hot base, and cold buffers also fill the hot part's gaps. */
int sampan_place(const sampan_lifetime *lifetimes, int64_t count, const int64_t *terms, int priority, int64_t budget,
                 int apart, sampan_location *locations, int64_t *region_bytes);

/* Parts are about `band_bytes`, and a chain ends before its windows and weights exceed `chain_bytes`. */
typedef struct {
    int64_t threads, band_bytes, chain_bytes;
} sampan_cache_plan;

/* What takes the place of a plan's patches and lifetimes when it runs depth first. Size terms index `sizes`. */
typedef struct {
    sampan_chains *chains;
    int64_t chain_count, buffer_count, lifetime_count;
    sampan_patch *patches;
    sampan_lifetime *lifetimes;
    int64_t *sizes;
} sampan_banded;

/* Finds the chains of steps that can pass their tensors on in bands of rows. Null if memory is short. */
sampan_banded *sampan_band(const sampan_plan *plan, int64_t word_count, int64_t buffer_count,
                           const sampan_lifetime *lifetimes, int64_t lifetime_count, sampan_cache_plan cache);
void sampan_free_banded(sampan_banded *banded);

/* Zeroed pages, huge ones where the system has them. Null if there are none. */
void *sampan_map(int64_t bytes);
void sampan_unmap(void *memory, int64_t bytes);
/* Drops a range of a read-only file mapping from resident memory. It stays readable. */
void sampan_evict(const void *memory, int64_t bytes);

/* If a watched mapping's file is cut short, the mapping reads as zeros, and the end of the watch returns 1. */
typedef struct sampan_watch sampan_watch;
sampan_watch *sampan_start_watch(void *start, int64_t bytes); /* null if memory is short */
int sampan_end_watch(sampan_watch *watch);

/* ---- The machine -------------------------------------------------------------------------------- */

int64_t sampan_usable_cores(void);
int64_t sampan_usable_memory(void);
/* 0 where it is unknown. */
int64_t sampan_cache_bytes(int level);

/* ---- Kernels ------------------------------------------------------------------------------------
 * Each kernel's arguments are declared in its own file, as kernels/kernel.h explains. */

#define SAMPAN_RANK 8
#define SAMPAN_PANEL 16
#define SAMPAN_MAP_INPUTS 6

enum sampan_dtype {
    SAMPAN_FLOAT32,
    SAMPAN_FLOAT16,
    SAMPAN_FLOAT64,
    SAMPAN_BOOL,
    SAMPAN_INT8,
    SAMPAN_UINT8,
    SAMPAN_INT16,
    SAMPAN_UINT16,
    SAMPAN_INT32,
    SAMPAN_UINT32,
    SAMPAN_INT64
};

struct banding;

typedef struct {
    const char *name;
    void (*run)(sampan_context *context, const void *args);
    const char *access; /* for each word of a step: `r` or `w` for a pointer that is read or written, else `-` */
    int in_place;       /* its one output may take the place of any input that lies exactly as the output does */
    void (*bands)(struct banding *cut, const void *args); /* null if a step can only run whole */
} sampan_kernel;

/* The kernel with this number; null past the last. */
const sampan_kernel *sampan_kernel_at(int64_t number);
/* Whether the sources of the CUDA library have it too. */
int sampan_has_cuda_form(int64_t number);
