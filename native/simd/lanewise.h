/* Partial loads and stores for instruction sets without masks. */
INLINE void check_part(int64_t count) {
    /* Only tests build 16 portable lanes. They stand in for AVX-512, whose masks go wrong out of this range. */
    if (LANES == 16 && (count < 0 || count > LANES)) __builtin_trap();
}

INLINE vec load_part(const float *from, int64_t count) {
    check_part(count);
    vec x = {0};
    UNROLLED_FOR (int lane = 0; lane < LANES; lane++)
        if (lane < count) x[lane] = from[lane];
    return x;
}

INLINE void store_part(float *to, vec x, int64_t count) {
    check_part(count);
    UNROLLED_FOR (int lane = 0; lane < LANES; lane++)
        if (lane < count) to[lane] = x[lane];
}
