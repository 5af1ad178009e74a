/* From a flat index to offsets, and the widest accesses that a layout allows. */
#pragma once

#include "launch.cuh"

/* Division by multiplication, for dividends below 2^63. A GPU takes about a hundred instructions to divide. */
struct Divisor {
    int64_t value = 1;
    uint64_t multiplier = 1;
    int64_t shift = 0;

    Divisor() = default;
    explicit Divisor(int64_t divisor) : value(max64(divisor, 1)) {
        while ((uint64_t)1 << shift < (uint64_t)value) shift++;
        const unsigned __int128 excess = ((uint64_t)1 << shift) - (uint64_t)value;
        multiplier = (uint64_t)((excess << 64) / (uint64_t)value) + 1;
    }

    /* Returns the remainder, and leaves the quotient in `index`. */
    DEVICE int64_t split(int64_t &index) const {
        const int64_t whole = index;
        index = (int64_t)((__umul64hi((uint64_t)whole, multiplier) + (uint64_t)whole) >> shift);
        return whole - index * value;
    }
};

/* Loops over some tensors, innermost first. There is always one loop. */
template <int TENSORS> struct Nest {
    int64_t rank = 1;
    Divisor sizes[SAMPAN_RANK + 1]; /* gather_at has a loop within its rows */
    int64_t strides[SAMPAN_RANK + 1][TENSORS] = {};

    /* Adds a loop around the others, or lengthens the outermost one where all tensors continue evenly. */
    void wrap(int64_t size, const int64_t (&steps)[TENSORS]) {
        if (size == 1) return;
        Divisor &outermost = sizes[rank - 1];
        bool continues = true;
        for (int t = 0; t < TENSORS; t++) continues &= steps[t] == strides[rank - 1][t] * outermost.value;
        if (outermost.value > 1 && continues) {
            outermost = Divisor(outermost.value * size);
            return;
        }
        if (outermost.value > 1) rank++;
        sizes[rank - 1] = Divisor(size);
        std::copy_n(steps, TENSORS, strides[rank - 1]);
    }

    int64_t count() const {
        int64_t total = 1;
        for (int64_t axis = 0; axis < rank; axis++) total *= sizes[axis].value;
        return total;
    }

    /* Whether each run of `width` along the innermost loop starts at a multiple of `width` in this tensor. */
    bool has_runs(int tensor, int64_t width) const {
        bool even = strides[0][tensor] == 1 && sizes[0].value % width == 0;
        for (int64_t axis = 1; axis < rank; axis++) even &= strides[axis][tensor] % width == 0;
        return even;
    }

    DEVICE void locate(int64_t index, int64_t (&offsets)[TENSORS]) const {
        UNROLLED_FOR (int t = 0; t < TENSORS; t++) offsets[t] = 0;
        for (int64_t axis = 0; axis < rank; axis++) {
            const int64_t position = axis + 1 < rank ? sizes[axis].split(index) : index;
            UNROLLED_FOR (int t = 0; t < TENSORS; t++) offsets[t] += position * strides[axis][t];
        }
    }
};

/* Neighbouring floats that one instruction loads or stores. */
template <int WIDTH> struct alignas(WIDTH * sizeof(float)) Floats {
    float at[WIDTH];
};

constexpr int WIDE = 4;

template <int WIDTH> DEVICE Floats<WIDTH> load(const float *from) { return *(const Floats<WIDTH> *)from; }
template <int WIDTH> DEVICE void store(float *to, const Floats<WIDTH> &floats) { *(Floats<WIDTH> *)to = floats; }

/* The largest power of two, up to `most`, that divides all these addresses and sizes in bytes. */
template <class... Numbers> int64_t alignment(int64_t most, Numbers... numbers) {
    const int64_t bits = (most | ... | (int64_t)numbers);
    return bits & -bits;
}

/* Whether these pointers, and these counts of floats, all allow wide accesses. */
inline bool allow_wide(std::initializer_list<const void *> pointers, std::initializer_list<int64_t> counts) {
    return std::all_of(pointers.begin(), pointers.end(),
                       [](auto at) { return (intptr_t)at % sizeof(Floats<WIDE>) == 0; }) &&
           std::all_of(counts.begin(), counts.end(), [](int64_t count) { return count % WIDE == 0; });
}

/* Calls `body` with a value of the unsigned type that has this many bytes, up to 16. */
template <class Body> void with_word(int64_t bytes, Body body) {
    if (bytes == 16) return body(uint4{});
    if (bytes == 8) return body(uint64_t{});
    if (bytes == 4) return body(uint32_t{});
    bytes == 2 ? body(uint16_t{}) : body(uint8_t{});
}
