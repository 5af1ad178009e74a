/* The matrix unit in plain C, after Intel's pseudocode, so that its kernels can be tested on any CPU with AVX-512.
 * It touches the same bytes, and it traps where the processor would. Only a SAMPAN_ISA that names it leads here. */
#include "bf16.h"
#include "bytes.h"
#include "instructions.h"

#if LANES == 16
typedef struct {
    int rows, row_bytes; /* 0 until it is configured */
    uint8_t data[AMX_ROWS][AMX_ROW_BYTES];
} amx_register;

static _Thread_local amx_register registers[AMX_REGISTERS];

static void require(bool condition) {
    if (!condition) __builtin_trap();
}

static amx_register *configured(int number) {
    require(number < AMX_REGISTERS && registers[number].rows > 0 && registers[number].row_bytes % 4 == 0);
    return &registers[number];
}

void stand_in_release(void) { memset(registers, 0, sizeof registers); }

void stand_in_configure(const amx_configuration *configuration) {
    require(configuration->palette == 1 && configuration->start_row == 0);
    for (size_t i = 0; i < sizeof configuration->reserved; i++) require(configuration->reserved[i] == 0);
    stand_in_release();
    for (int number = 0; number < 16; number++) {
        const int rows = configuration->rows[number], row_bytes = configuration->row_bytes[number];
        require(rows <= AMX_ROWS && row_bytes <= AMX_ROW_BYTES && !rows == !row_bytes);
        if (!rows) continue;
        require(number < AMX_REGISTERS);
        registers[number].rows = rows, registers[number].row_bytes = row_bytes;
    }
}

void stand_in_zero(int target) { memset(configured(target)->data, 0, AMX_BYTES); }

void stand_in_load(int target, const void *from, int64_t stride) {
    amx_register *to = configured(target);
    stand_in_zero(target);
    for (int row = 0; row < to->rows; row++)
        memcpy(to->data[row], (const char *)from + row * stride, (size_t)to->row_bytes);
}

void stand_in_store(int source, void *to, int64_t stride) {
    const amx_register *from = configured(source);
    for (int row = 0; row < from->rows; row++)
        memcpy((char *)to + row * stride, from->data[row], (size_t)from->row_bytes);
}

/* The even and the odd products are summed apart, and only then added to the row. */
static uvec dot_floats(uvec sums, const uint8_t *left, const amx_register *right) {
    vec even = splat(0), odd = splat(0);
    for (int word = 0; word < right->rows; word++) {
        const vec x = (vec)repeat_word(left + 4 * word), w = (vec)load_words(right->data[word]);
        even = fmadd(even_bf16(x), even_bf16(w), even), odd = fmadd(odd_bf16(x), odd_bf16(w), odd);
    }
    return (uvec)((vec)sums + (even + odd));
}

static uvec dot_bytes(bool is_signed, uvec sums, const uint8_t *left, const amx_register *right) {
    for (int word = 0; word < right->rows; word++) {
        for (int byte = 0; byte < 4; byte++) {
            const int x = is_signed ? (int8_t)left[4 * word + byte] : left[4 * word + byte];
            sums += (uvec)(x * ((ivec)(load_words(right->data[word]) << (24 - 8 * byte)) >> 24));
        }
    }
    return sums;
}

void stand_in_dot(amx_items items, int sums, int left, int right) {
    amx_register *c = configured(sums);
    const amx_register *a = configured(left), *b = configured(right);
    require(a != b && a != c && b != c);
    require(a->rows == c->rows && b->row_bytes == c->row_bytes && a->row_bytes == 4 * b->rows);
    /* Whatever the thread's mode, the unit rounds to nearest and takes denormals as zero. */
    const uint64_t mode = swap_float_mode(PRODUCT_FLOAT_MODE);
    for (int row = 0; row < c->rows; row++) {
        const uvec before = load_words(c->data[row]);
        const uvec after = items == AMX_BF16 ? dot_floats(before, a->data[row], b)
                                             : dot_bytes(items == AMX_INT8, before, a->data[row], b);
        store_words(c->data[row], after & (uvec)first_lanes(c->row_bytes / 4));
    }
    swap_float_mode(mode);
}
#endif
