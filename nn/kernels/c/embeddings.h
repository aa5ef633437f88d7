/* Runs embeddings, whose cost follows the rows of a batch and not the levels of a column.
 * The embedding's part of the first layer lies among the lookups' tables, a line for each unit. */

INLINE long level_of(const Lookup *lookup, const float *row) {
    const float position = row[lookup->column];
    return position > 0 ? position < lookup->levels ? (long)position : lookup->levels - 1 : 0;
}

INLINE long vector_of(const Lookup *lookup, const float *row) {
    return lookup->first_weight + level_of(lookup, row) * lookup->size;
}

/* Adds each row's vector, times the `lines` of weights, to its sums. */
APART void embed(const Block *b, const Lookup *lookup, const float *lines, float *sums) {
    const Shape *s = &b->layout->shapes[0];
    for (long row = 0; row < b->count; row++) __builtin_prefetch(b->vectors + vector_of(lookup, b->rows[row]));
    for (long row = 0; row < b->count; row++, sums += s->row_step) {
        const float *vector = b->vectors + vector_of(lookup, b->rows[row]);
        for (long o = 0; o < s->outputs; o += LANES) {
            vec sum = AT(sums + o);
            for (long unit = 0; unit < lookup->size; unit++) sum += vector[unit] * AT(lines + unit * s->out_span + o);
            AT(sums + o) = sum;
        }
    }
}

/* Adds the gradient of the `lines` to `sums`, and that of each row's vector to the scratch space. */
APART void embed_backward(const Block *b, const Lookup *lookup, const float *lines, const float *deltas, float *sums) {
    const Shape *s = &b->layout->shapes[0];
    float *errors = b->scratch + b->layout->vector_errors;
    for (long row = 0; row < b->count; row++) __builtin_prefetch(errors + vector_of(lookup, b->rows[row]));
    for (long row = 0; row < b->count; row++, deltas += s->row_step)
        for (long unit = 0, at = vector_of(lookup, b->rows[row]); unit < lookup->size; unit++, at++) {
            const vec value = splat(b->vectors[at]);
            vec error = splat(0);
            for (long o = 0, line = unit * s->out_span; o < s->outputs; o += LANES) {
                const vec delta = only(lane_numbers() < (int32_t)(s->outputs - o), AT(deltas + o));
                error += delta * AT(lines + line + o);
                AT(sums + line + o) += value * delta;
            }
            errors[at] += total(error);
        }
}

/* Takes AdaGrad's step for the vectors of these rows, and clears their gradient. A vector's units share
 * one sum of squares. `scale` gives the rows a mean weight of 1. descent.py is the reference. */
static TARGET void step_vectors(const Block *b, const Rows *rows, float rate, float scale, float *vectors, float *squares) {
    const Network *net = b->net;
    float *errors = b->scratch + b->layout->vector_errors;
    for (const Lookup *lookup = net->lookups; lookup < net->lookups + net->lookup_count; lookup++)
        for (long row = 0; row < rows->count && lookup->levels; row++) {
            const float *line = rows->table + rows->index[row] * net->row_width;
            const long first = vector_of(lookup, line), end = first + lookup->size;
            float *level = squares + lookup->first_level + level_of(lookup, line), sum = 0;
            for (long at = first; at < end; at++) sum += errors[at] * errors[at];
            const float factor = rate * scale / sqrtf(*level += sum * scale * scale / lookup->size);
            for (long at = first; at < end; at++) vectors[at] += factor * errors[at], errors[at] = 0;
        }
}
