/* Takes Muon's step for a whole network. training/descent.py is its reference. */

#define MUON_TURNS 4

typedef struct { float *first; long rows, columns, span; } Matrix;

INLINE Matrix matrix_at(float *first, long rows, long columns) { return (Matrix){first, rows, columns, span_of(columns)}; }

static TARGET void product(Block *b, Matrix left, Matrix right, Matrix to) {
    multiply_in(b, &(Product){.a = {left.first, left.span, NULL}, .a_step = 1, .b = {right.first, right.span, NULL},
                              .c = to.first, .c_row = to.span,
                              .rows = to.rows, .vectors = vectors_in(to.columns), .depth = left.columns});
}

/* Returns a matrix that brings singular values near 1, given their squares in `gram`, which it
 * overwrites. Newton and Schulz's iteration thus runs on the layer's shorter side alone. */
static TARGET Matrix whitening(Block *b, Matrix gram) {
    const long size = gram.rows, span = gram.span;
    Matrix factor = gram, total = gram, spare = gram;
    factor.first += size * span, total.first += 2 * size * span, spare.first += 3 * size * span;
    double squares = 0;
    for (long r = 0; r < size; r++)
        for (long c = 0; c < size; c++) squares += (double)gram.first[r * span + c] * gram.first[r * span + c];
    const float scale = 1 / (sqrt(squares) + 1e-30);
    for (long r = 0; r < size; r++)
        for (long c = 0; c < span; c++) gram.first[r * span + c] = c < size ? gram.first[r * span + c] * scale : 0;
    for (int turn = 0; turn < MUON_TURNS; turn++) {
        product(b, gram, gram, factor);
        for (long i = 0; i < size * span; i++) factor.first[i] = 2.0315f * factor.first[i] - 4.775f * gram.first[i];
        for (long r = 0; r < size; r++) factor.first[r * span + r] += 3.4445f;
        if (turn) product(b, factor, total, spare);
        else for (long i = 0; i < size * span; i++) spare.first[i] = factor.first[i] * sqrtf(scale);
        const Matrix last = total;
        total = spare, spare = last;
        if (turn + 1 < MUON_TURNS) product(b, factor, gram, spare), product(b, spare, factor, gram);
    }
    return total;
}

/* Returns the matrix of the same shape whose singular values are near 1. */
static TARGET Matrix orthogonal(Block *b, Matrix given) {
    const long shorter = given.rows < given.columns ? given.rows : given.columns;
    const Matrix turned = matrix_at(b->scratch + b->layout->whitened, given.columns, given.rows);
    const Matrix gram = matrix_at(b->scratch + b->layout->grams, shorter, shorter);
    const Matrix result = matrix_at(turned.first, given.rows, given.columns);
    transpose(given.first, given.span, turned.first, turned.span, given.rows, given.columns);
    if (shorter == given.rows) product(b, given, turned, gram), product(b, whitening(b, gram), given, result);
    else product(b, turned, given, gram), product(b, given, whitening(b, gram), result);
    return result;
}

/* Updates the mean of the gradient, and looks one step ahead as Nesterov does. */
static TARGET void look_forward(Pace p, long size, const float *restrict gradient, float share, const float *restrict is_penalised,
                                const float *restrict weights, float *restrict mean, float *restrict ahead) {
    for (long i = 0; i < size; i++) {
        const float pull = pull_of(p, weights[i], gradient[i] * share, is_penalised[i]);
        const float first = mean[i] = p.momentum * mean[i] + (1 - p.momentum) * pull;
        ahead[i] = p.momentum * first + (1 - p.momentum) * pull;
    }
}

/* The output layer takes Adam's step. The factor 0.2 gives the others' steps the size of Adam's. */
static TARGET void step_muon(Block *b, const Adam *rule, Learned flat, float rows_share, float share) {
    const Layout *layout = b->layout;
    const Pace pace = pace_of(rule);
    float *gradient = b->scratch + layout->gradient, *lines = b->scratch + layout->band;
    sum_table_gradients(b->net, layout, gradient);
    for (Band band = {0}; next_band(b->net, layout, &band);) {
        const Shape *s = band.s;
        const Matrix ahead = matrix_at(b->scratch + layout->ahead, s->outputs, s->flat_row);
        unpack_whole(b->net, layout, &band, gradient, lines);
        if (s == layout->shapes + b->net->depth - 1) {
            step_range(pace, flat, band.flat, band.size, lines, rows_share, share);
            continue;
        }
        for (long o = 0, at = band.flat; o < band.count && rows_share; o++, at += s->flat_row)
            look_forward(pace, s->flat_row, lines + o * s->flat_row, rows_share, flat.is_penalised + at,
                         flat.vectors[OF_WEIGHTS] + at, flat.vectors[OF_MEAN] + at, ahead.first + (band.first + o) * ahead.span);
        if (band.first + band.count < s->outputs) continue;
        if (rows_share) {
            const Matrix change = orthogonal(b, ahead);
            const float rate = rule->rate * 0.2 * sqrt(s->outputs > s->flat_row ? s->outputs : s->flat_row);
            for (long o = 0; o < s->outputs; o++) {
                float *restrict weights = flat.vectors[OF_WEIGHTS] + s->flat + o * s->flat_row;
                for (long i = 0; i < change.columns; i++) weights[i] += rate * change.first[o * change.span + i] - pace.decay * weights[i];
            }
        }
        settle_range(flat, s->flat, s->outputs * s->flat_row, share);
    }
}
