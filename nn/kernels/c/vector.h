/* Vectors of LANES floats, in the compiler's own notation, and the functions we need of them. */
#include <stdint.h>

#define INLINE static inline __attribute__((always_inline)) TARGET

typedef float vec __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t ivec __attribute__((vector_size(4 * LANES)));
typedef uint32_t uvec __attribute__((vector_size(4 * LANES)));
typedef float quad __attribute__((vector_size(16)));

#define AT(pointer) (*(vec *)(pointer))

INLINE vec splat(float x) { return x - (vec){0}; }
INLINE vec pick(ivec mask, vec yes, vec no) { return (vec)((mask & (ivec)yes) | (~mask & (ivec)no)); }
INLINE vec magnitude(vec x) { return (vec)((ivec)x & INT32_MAX); }

/* A NaN passes through, so that divergence reaches the loss. */
INLINE vec clamp(vec x, float limit) {
    return pick(x > limit, splat(limit), pick(x < -limit, splat(-limit), x));
}

INLINE ivec lane_numbers(void) {
    ivec numbers;
    for (int i = 0; i < LANES; i++) numbers[i] = i;
    return numbers;
}

INLINE float total(vec x) {
    union { vec whole; quad parts[LANES / 4]; } split = {x};
    quad sum = split.parts[0];
    for (int i = 1; i < LANES / 4; i++) sum += split.parts[i];
    return (sum[0] + sum[2]) + (sum[1] + sum[3]);
}

/* e^x = 2^n e^r with |r| <= ln(2) / 2, where six terms of the series reach float precision. */
INLINE vec exponential(vec x) {
    const float rounder = 12582912.0f; /* 1.5 * 2^23: adding it leaves n in the low bits. */
    x = clamp(x, 80);
    vec shifted = x * 1.44269504f + rounder, n = shifted - rounder;
    vec r = x - n * 0.693359375f + n * 2.12194440e-4f;
    vec series = r * (1.0f / 720) + 1.0f / 120;
    series = ((((series * r + 1.0f / 24) * r + 1.0f / 6) * r + 0.5f) * r + 1) * r + 1;
    return (vec)((uvec)series + ((uvec)shifted << 23)) + 0 * x;
}

/* ln(1 + x) for x in [0, 1], as 2 artanh(x / (2 + x)). */
INLINE vec log_one_plus(vec x) {
    vec s = x / (2 + x), square = s * s, series = splat(1.0f / 13);
    for (int odd = 11; odd > 0; odd -= 2) series = series * square + 1.0f / odd;
    return 2 * s * series;
}

INLINE vec sigmoid(vec z) { return 1 / (1 + exponential(-z)); }
