#include "convert.h"

#include "bytes.h"
#include "half.h"

/* Towards zero. C leaves the result undefined out of range; this gives what x86 does. */
INLINE int64_t truncated(double x) { return x > -0x1p63 && x < 0x1p63 ? (int64_t)x : INT64_MIN; }

#define AS_IS(x) (x)
#define IS_TRUE(x) ((x) != 0)
#define AS_HALF(x) to_half((float)(x))
#define AS_INTEGER(x) _Generic(x, int64_t: x, default: truncated((double)(x)))

/* Each dtype with its C type, and how it is read and written. */
#define FOR_DTYPES(X, wide) \
    X(wide, SAMPAN_FLOAT32, float, AS_IS, AS_IS) \
    X(wide, SAMPAN_FLOAT16, uint16_t, from_half, AS_HALF) \
    X(wide, SAMPAN_FLOAT64, double, AS_IS, AS_IS) \
    X(wide, SAMPAN_BOOL, uint8_t, IS_TRUE, IS_TRUE) \
    X(wide, SAMPAN_INT8, int8_t, AS_IS, AS_INTEGER) \
    X(wide, SAMPAN_UINT8, uint8_t, AS_IS, AS_INTEGER) \
    X(wide, SAMPAN_INT16, int16_t, AS_IS, AS_INTEGER) \
    X(wide, SAMPAN_UINT16, uint16_t, AS_IS, AS_INTEGER) \
    X(wide, SAMPAN_INT32, int32_t, AS_IS, AS_INTEGER) \
    X(wide, SAMPAN_UINT32, uint32_t, AS_IS, AS_INTEGER) \
    X(wide, SAMPAN_INT64, int64_t, AS_IS, AS_INTEGER)

#define READ(wide, dtype, type, read, write) \
    case dtype: \
        for (int64_t i = 0; i < b.columns; i++) \
            ((wide *)dense)[first + i] = (wide)read(((const type *)b.data)[start + i * b.column_stride]); \
        break;

#define WRITE(wide, dtype, type, read, write) \
    case dtype: \
        for (int64_t i = 0; i < b.columns; i++) \
            ((type *)b.data)[start + i * b.column_stride] = (type)write(((const wide *)dense)[first + i]); \
        break;

#define CONVERT_ROWS(X) \
    for (int64_t row = 0; row < b.rows; row++) { \
        const int64_t start = b.offset + row * b.row_stride, first = row * b.columns; \
        if (domain == SAMPAN_FLOAT32) { \
            switch (b.dtype) { FOR_DTYPES(X, float) } \
        } else if (domain == SAMPAN_FLOAT64) { \
            switch (b.dtype) { FOR_DTYPES(X, double) } \
        } else { \
            switch (b.dtype) { FOR_DTYPES(X, int64_t) } \
        } \
    }

/* Quantised tensors pass this way all the time. */
static bool has_byte_rows(const tensor_block *b, int64_t domain) {
    return domain == SAMPAN_FLOAT32 && b->column_stride == 1 && (b->dtype == SAMPAN_INT8 || b->dtype == SAMPAN_UINT8);
}

static void read_byte_rows(const tensor_block b, float *dense) {
    const uint32_t sign = b.dtype == SAMPAN_INT8 ? 0x80 : 0;
    for (int64_t row = 0; row < b.rows; row++, dense += b.columns) {
        const uint8_t *in = (const uint8_t *)b.data + b.offset + row * b.row_stride;
        for (int64_t i = 0, left = b.columns; left > 0; i += LANES, left -= LANES)
            store_some(dense + i, as_floats((load_some_bytes(in + i, left) ^ sign) - sign), left);
    }
}

/* Towards zero. A float too large for a lane is a multiple of 256, so 0 is its right low byte. */
INLINE uvec low_bytes(vec x) { return (uvec) __builtin_convertvector(choose(vabs(x) < 0x1p31f, x, splat(0)), ivec); }

static void write_byte_rows(const tensor_block b, const float *dense) {
    for (int64_t row = 0; row < b.rows; row++, dense += b.columns) {
        uint8_t *out = (uint8_t *)b.data + b.offset + row * b.row_stride;
        for (int64_t i = 0, left = b.columns; left > 0; i += LANES, left -= LANES)
            store_some_bytes(out + i, low_bytes(load_some(dense + i, left)), left);
    }
}

void read_block(const tensor_block *from, int64_t domain, void *restrict dense) {
    const tensor_block b = *from;
    if (has_byte_rows(&b, domain))
        read_byte_rows(b, dense);
    else
        CONVERT_ROWS(READ)
}

void write_block(const tensor_block *to, int64_t domain, const void *restrict dense) {
    const tensor_block b = *to;
    if (has_byte_rows(&b, domain))
        write_byte_rows(b, dense);
    else
        CONVERT_ROWS(WRITE)
}
