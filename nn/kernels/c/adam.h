/* Adam's step with its penalties. training/descent.py and optimizers.py are its reference. */

typedef struct {
    double rate, momentum, decay, l1, l2, count;
    const float *is_penalised;
    float *mean, *squares;
} Adam;

/* Step number `count`, for the `size` weights from `first`. `gradient` is their downhill sum over rows
 * that weigh `rows`. The compiler vectorises the loop. */
static TARGET void take_step(const Adam *rule, long first, long size, const float *restrict gradient, double rows,
                             float *restrict weights) {
    const double count = rule->count;
    const float share = 1 / rows, l1 = rule->l1, l2 = rule->l2, momentum = rule->momentum;
    const float rate = rule->rate / (1 - pow(rule->momentum, count)), decay = rule->rate * rule->decay;
    const float unbias = 1 / (1 - pow(0.999, count));
    const float *restrict is_penalised = rule->is_penalised + first;
    float *restrict mean = rule->mean + first, *restrict squares = rule->squares + first;
    for (long i = 0; i < size; i++) {
        float weight = weights[i], sign = (weight > 0) - (weight < 0);
        float pull = gradient[i] * share - is_penalised[i] * (l1 * sign + l2 * weight);
        mean[i] = momentum * mean[i] + (1 - momentum) * pull;
        squares[i] = 0.999f * squares[i] + 0.001f * pull * pull;
        weights[i] = weight + (rate * mean[i] / (sqrtf(squares[i] * unbias) + 1e-8f) - decay * weight);
    }
}
