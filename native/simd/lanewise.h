/* Partial loads and stores for instruction sets without masks. */
INLINE vec load_part(const float *from, int64_t count) {
    vec x = {0};
    UNROLLED_FOR (int lane = 0; lane < LANES; lane++)
        if (lane < count) x[lane] = from[lane];
    return x;
}

INLINE void store_part(float *to, vec x, int64_t count) {
    UNROLLED_FOR (int lane = 0; lane < LANES; lane++)
        if (lane < count) to[lane] = x[lane];
}
