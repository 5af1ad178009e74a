/* Elementary functions of vectors. NaN gives NaN. tools/fit_coefficients.py fits the coefficients. */
#ifndef SAMPAN_VECTOR_MATH_H
#define SAMPAN_VECTOR_MATH_H

#include <math.h>
#include <stdbool.h>

#include "simd.h"

#define POLYNOMIAL(x, ...) polynomial(x, (const float[]){__VA_ARGS__}, sizeof((float[]){__VA_ARGS__}) / sizeof(float))

/* Highest power first. */
INLINE vec polynomial(vec x, const float *coefficients, int count) {
    vec sum = splat(coefficients[0]);
    UNROLLED_FOR (int i = 1; i < count; i++) sum = fmadd(sum, x, splat(coefficients[i]));
    return sum;
}

INLINE vec vclamp(vec x, float low, float high) { return vmin(splat(high), vmax(splat(low), x)); }
INLINE vec vabs(vec x) { return (vec)((ivec)x & INT32_MAX); }
INLINE vec with_sign_of(vec magnitude, vec x) { return (vec)((ivec)magnitude | ((ivec)x & INT32_MIN)); }
INLINE vec truth(ivec mask) { return (vec)(mask & (ivec)splat(1)); }

/* NaN if either is. */
INLINE vec strict_min(vec a, vec b) { return choose(a != a, a, vmin(a, b)); }
INLINE vec strict_max(vec a, vec b) { return choose(a != a, a, vmax(a, b)); }

/* Halves go to the even neighbour. */
INLINE vec vround(vec x) {
    vec size = vabs(x);
    return choose(size < 0x1p23f, with_sign_of(size + 0x1p23f - 0x1p23f, x), x);
}

INLINE vec vfloor(vec x) {
    vec nearest = vround(x);
    return nearest - truth(nearest > x);
}

/* Relative error under 2e-7. Results under 2e-38 become 0. */
INLINE vec vexp(vec x) {
    const float rounder = 0x1.8p23f + 126; /* adding it leaves n + 126 in the low bits */
    x = vclamp(x, -87.3f, 89.0f);
    vec rounded = fmadd(x, splat(1.44269504f), splat(rounder)), n = rounded - rounder;
    vec r = fmadd(n, splat(2.12194440e-4f), fmadd(n, splat(-0.693359375f), x));
    /* 2 exp(r) times 2^(n - 1), since 2^128 is no float. */
    vec twice = POLYNOMIAL(r, 2 * 1.38888728e-03f, 2 * 8.36906856e-03f, 2 * 4.16671362e-02f, 2 * 1.66665062e-01f,
                           2 * 4.99999981e-01f, 2, 2);
    return twice * (vec)((uvec)rounded << 23);
}

/* 2^(x * factor), from -127 up to 0, in three quarters of vexp's steps. The error is under 3e-7 of 2^0. */
INLINE vec power_of_two(vec x, float factor) {
    const float rounder = 0x1.8p23f + 127;
    vec rounded = fmadd(x, splat(factor), splat(rounder)), r = fmadd(x, splat(factor), rounder - rounded);
    return POLYNOMIAL(r, 1.33335385e-03f, 9.66624542e-03f, 5.55050021e-02f, 2.40223513e-01f, 6.93147144e-01f, 1) *
           (vec)((uvec)rounded << 23);
}

INLINE vec vexp_of_negative(vec x) { return power_of_two(vmax(splat(-88), x), 1.44269504f); }

/* Through the normal distribution's tail, since 1 + erf(x) cancels for negative x. */
INLINE vec vgelu(vec x) {
    vec size = vabs(x),
        tail = power_of_two(POLYNOMIAL(size, 6.11713274e-06f, -3.24598063e-05f, -4.94772088e-04f, 7.50838161e-03f,
                                       -5.27847680e-02f, -4.59120267e-01f, -1.15111497e+00f, -9.99999822e-01f),
                            1);
    tail = choose(size < 6, tail, splat(0));
    return x * choose(x > 0, 1 - tail, tail);
}

/* Relative error under 3e-7. */
INLINE vec vlog(vec x) {
    ivec exponent = (ivec)((uvec)x - (uvec)splat(0.70710678f)) >> 23;
    vec mantissa = (vec)((uvec)x - ((uvec)exponent << 23)), s = (mantissa - 1) / (mantissa + 1);
    vec rest = s * POLYNOMIAL(s * s, 2.99256141e-01f, 3.99747968e-01f, 6.66668159e-01f, 2);
    vec result = fmadd(__builtin_convertvector(exponent, vec), splat(0.69314718f), rest);
    result = choose(x < INFINITY, result, x);
    return choose(x == 0, splat(-INFINITY), choose(x < 0, splat(NAN), result));
}

/* Relative error under 5e-7, and exactly 1 for large arguments. */
INLINE vec verf(vec x) {
    vec square = x * x;
    vec p = POLYNOMIAL(square, 2.05009217e-06f, 2.84881274e-04f, 3.76556445e-03f, 5.27485565e-02f, 1.90405285e-01f,
                       1.12837915e+00f);
    vec q = POLYNOMIAL(square, 3.80916914e-05f, 1.16252236e-03f, 1.49691103e-02f, 1.14108614e-01f, 5.02075031e-01f, 1);
    return with_sign_of(choose(square > 3.92f * 3.92f, splat(1), vmin(splat(1), vabs(x) * p / q)), x);
}

/* Relative error under 5e-7, and exactly 1 for large arguments. */
INLINE vec vtanh(vec x) {
    vec square = x * x;
    vec p = POLYNOMIAL(square, 1.33543966e-08f, 2.06088861e-05f, 3.49557614e-03f, 1.33810156e-01f, 1);
    vec q = POLYNOMIAL(square, 7.77644818e-07f, 3.28561523e-04f, 2.58769367e-02f, 4.67143312e-01f, 1);
    return with_sign_of(choose(square > 81, splat(1), vmin(splat(1), vabs(x) * p / q)), x);
}

/* sin(x), or cos(x). Absolute error under 2e-7. The first three parts of pi have 11 bits, so that their multiples
 * are exact up to 4096 half turns; larger arguments go to the C library. */
INLINE vec vsine(vec x, const bool cosine) {
    const float rounder = 0x1.8p23f;
    const vec rounded = fmadd(x, splat(0.318309886f), splat(cosine ? 0.5f : 0)) + rounder;
    const vec turns = rounded - rounder - (cosine ? 0.5f : 0);
    vec r = fmadd(turns, splat(-0x1.fb4p-11f), fmadd(turns, splat(-0x1.92p+1f), x));
    r = fmadd(turns, splat(-0x1.68c234p-38f), fmadd(turns, splat(-0x1.444p-23f), r));
    r *= POLYNOMIAL(r * r, 2.60171034e-06f, -1.98073331e-04f, 8.33302397e-03f, -1.66666566e-01f, 1);
    r = (vec)((uvec)vclamp(r, -1, 1) ^ (uvec)rounded << 31);
    if (sum_lanes(truth(vabs(x) > 12000)) > 0)
        for (int lane = 0; lane < LANES; lane++)
            if (fabsf(x[lane]) > 12000) r[lane] = cosine ? cosf(x[lane]) : sinf(x[lane]);
    return r;
}

INLINE vec vsigmoid(vec x) { return 1 / (1 + vexp(-x)); }

INLINE vec vsoftplus(vec x) {
    /* log(1 + t), corrected for the rounding of 1 + t. */
    vec t = vexp(-vabs(x)), sum = 1 + t;
    return vmax(splat(0), x) + choose(sum == 1, t, vlog(sum) * t / (sum - 1));
}

#endif
