/* Takes Adam's step with its penalties. training/descent.py is its reference. */

typedef struct {
    double rate, momentum, decay, l1, l2, is_muon, count;
    const float *is_penalised;
    float *mean, *squares;
} Adam;

/* Holds what differs from step to step. `share` is the new weights' part in their running average. */
typedef struct { double rate; float vector_rate, share; uint32_t seed; } Step;

/* Holds the factors that all weights share in step number `count`. */
typedef struct { float l1, l2, momentum, rate, decay, unbias; } Pace;

INLINE Pace pace_of(const Adam *rule) {
    return (Pace){rule->l1, rule->l2, rule->momentum, rule->rate / (1 - pow(rule->momentum, rule->count)),
                  rule->rate * rule->decay, 1 / (1 - pow(0.999, rule->count))};
}

/* `gradient` is the downhill mean over the rows. The compiler vectorises the loops around these two. */
INLINE float pull_of(Pace p, float weight, float gradient, float is_penalised) {
    const float sign = (weight > 0) - (weight < 0);
    return gradient - is_penalised * (p.l1 * sign + p.l2 * weight);
}

INLINE float change_of(Pace p, float weight, float gradient, float is_penalised, float *mean, float *squares) {
    const float pull = pull_of(p, weight, gradient, is_penalised);
    /* Read back from memory, these would wait for stores that straddle cache lines. */
    const float first = *mean = p.momentum * *mean + (1 - p.momentum) * pull;
    const float second = *squares = 0.999f * *squares + 0.001f * pull * pull;
    return p.rate * first / (sqrtf(second * p.unbias) + 1e-8f) - p.decay * weight;
}

/* Steps `size` weights in place. `gradient` times `share` is the mean. Without a mask, all are penalised. */
static TARGET void take_step(Pace pace, long size, const float *restrict gradient, float share, const float *restrict is_penalised,
                             float *restrict weights, float *restrict mean, float *restrict squares) {
    for (long i = 0; i < size; i++)
        weights[i] += change_of(pace, weights[i], gradient[i] * share, is_penalised ? is_penalised[i] : 1, mean + i, squares + i);
}

static TARGET void keep_signs(long size, const float *restrict signs, float *restrict weights) {
    for (long i = 0; i < size; i++) weights[i] = weights[i] * signs[i] < 0 ? 0 : weights[i];
}

static TARGET void add_to_average(long size, const float *restrict weights, float share, float *restrict average) {
    for (long i = 0; i < size; i++) average[i] += share * (weights[i] - average[i]);
}
