/* Outputs too few to fill a vector. Here the inputs lie across the lanes, and four rows at a time
 * are read wherever they are. The last vector overlaps the one before, so none passes a row's end. */

/* The sums of outputs `o` and, if `count` is 2, the next. */
INLINE void dot_rows(const Shape *s, const float *const x[4], const float *packed, long o, const int count,
                     float *sums) {
    const long in_span = s->in_span, out_row = s->out_row, last = s->inputs - LANES;
    const float *weights = packed + s->by_output + o * in_span;
    const ivec is_new = lane_numbers() >= (int32_t)(-s->inputs & (LANES - 1));
    vec dots[2][4];
    for (int j = 0; j < count; j++) {
        vec line = pick(is_new, AT(weights + j * in_span + last), splat(0));
        for (int r = 0; r < 4; r++) dots[j][r] = AT(x[r] + last) * line;
    }
    for (long i = 0; i < last; i += LANES) {
        vec lines[2];
        for (int j = 0; j < count; j++) lines[j] = AT(weights + j * in_span + i);
        for (int r = 0; r < 4; r++) {
            vec input = AT(x[r] + i);
            for (int j = 0; j < count; j++) dots[j][r] = add_product(dots[j][r], input, lines[j]);
        }
    }
    for (int j = 0; j < count; j++) {
        quad four = totals(dots[j]) + packed[s->biases + o + j];
        for (int r = 0; r < 4; r++) sums[r * out_row + o + j] = four[r];
    }
}

INLINE void add_column(const float *const x[4], long i, vec deltas[2][4], const int count, vec sums[2]) {
    for (int r = 0; r < 4; r++) {
        vec input = AT(x[r] + i);
        for (int j = 0; j < count; j++) sums[j] = add_product(sums[j], input, deltas[j][r]);
    }
}

/* The gradient of the same outputs. */
INLINE void add_rows(const Shape *s, const float *const x[4], float *gradient, long o, const int count,
                     const float *all_deltas) {
    const long in_span = s->in_span, last = s->inputs - LANES;
    float *weights = gradient + s->by_output + o * in_span;
    vec deltas[2][4], ends[2], sums[2];
    for (int j = 0; j < count; j++) {
        for (int r = 0; r < 4; r++) deltas[j][r] = splat(all_deltas[r * s->out_row + o + j]);
        ends[j] = AT(weights + j * in_span + last);
    }
    for (long i = 0; i < last; i += LANES) {
        for (int j = 0; j < count; j++) sums[j] = AT(weights + j * in_span + i);
        add_column(x, i, deltas, count, sums);
        for (int j = 0; j < count; j++) AT(weights + j * in_span + i) = sums[j];
    }
    add_column(x, last, deltas, count, ends);
    for (int j = 0; j < count; j++) AT(weights + j * in_span + last) = ends[j];
}
