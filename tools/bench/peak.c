/* Prints one core's GFLOP/s on a loop of nothing but multiply-adds. kernels.py compiles it. */
#define _POSIX_C_SOURCE 200809L
#include <stdio.h>
#include <time.h>

#include "simd.h"

enum { CHAINS = 12, TURNS = 5000000 };

int main(int count, char **arguments) {
    (void)arguments;
    vec sums[CHAINS], factor = splat(1e-9f * (float)count), total = {0};
    UNROLLED_FOR (int i = 0; i < CHAINS; i++) sums[i] = splat((float)i);
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (int turn = 0; turn < TURNS; turn++) {
        UNROLLED_FOR (int i = 0; i < CHAINS; i++) sums[i] = fmadd(sums[i], factor, factor);
    }
    clock_gettime(CLOCK_MONOTONIC, &end);
    UNROLLED_FOR (int i = 0; i < CHAINS; i++) total += sums[i];
    double nanoseconds = 1e9 * (double)(end.tv_sec - start.tv_sec) + (double)(end.tv_nsec - start.tv_nsec);
    printf("%f %f\n", 2.0 * LANES * CHAINS * TURNS / nanoseconds, sum_lanes(total));
    return 0;
}
