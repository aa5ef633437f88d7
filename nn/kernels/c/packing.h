/* Converts between Encog's order and the packed one, a band of outputs at a time, so that a step
 * can go from the gradient to the packed weights within the cache. */

/* A band is `count` outputs of a layer from `first`, or `size` floats from `flat` in Encog's order. */
typedef struct { const Shape *s; long first, count, flat, size; } Band;

/* Advances to the next band, or from a zeroed one to the first. Returns 0 after the last. */
INLINE int next_band(const Network *net, const Layout *layout, Band *band) {
    const Shape *s = band->s ? band->s : layout->shapes;
    long first = band->first + band->count;
    if (first == s->outputs) s++, first = 0;
    if (s == layout->shapes + net->depth) return 0;
    const long count = s->outputs - first < BAND ? s->outputs - first : BAND;
    *band = (Band){s, first, count, s->flat + first * s->flat_row, count * s->flat_row};
    return 1;
}

#define SWEPT 16 /* A sweep takes so many vectors of an entry at once. */

/* A lookup has one entry that is zero: a ramp's middle, or else the last. A ramp's other entries are
 * sums of the weights between them and that one. */
INLINE long zero_entry(const Lookup *lookup) { return lookup->is_ramp ? lookup->size / 2 : lookup->size; }

/* Scales `count` entries, and with `is_running` adds each to the next. */
INLINE void sweep(const float *from, float *to, long step, long count, long outputs, float gain, int is_running) {
    vec sums[SWEPT];
    for (long first = 0; first < outputs; first += SWEPT * LANES) {
        const long vectors = vectors_in(outputs - first) < SWEPT ? vectors_in(outputs - first) : SWEPT;
        for (long k = 0; k < count; k++)
            for (long j = 0, at = k * step + first; j < vectors; j++, at += LANES) {
                sums[j] = (is_running && k ? sums[j] : splat(0)) + AT(from + at);
                AT(to + at) = gain * sums[j];
            }
    }
}

/* Turns a lookup's weights, an entry for each, into what its entries add. It may work in place. */
static TARGET void sum_weights(const Lookup *at, long span, long outputs, const float *weights, float *table) {
    const long below = zero_entry(at), before = (below - 1) * span, after = (below + 1) * span;
    sweep(weights + before, table + before, -span, below, outputs, at->is_ramp ? -at->gain : at->gain, at->is_ramp);
    sweep(weights + after, table + after, span, at->size - below, outputs, at->gain, 1);
}

/* Turns the gradient of a lookup's entries into that of its weights, in place. */
static TARGET void sum_gradients(const Lookup *at, long span, long outputs, float *table) {
    float *last = table + at->size * span;
    sweep(table, table, span, zero_entry(at), outputs, at->is_ramp ? -at->gain : at->gain, at->is_ramp);
    sweep(last, last, -span, at->size - zero_entry(at), outputs, at->gain, 1);
}

/* Gives each weight of the lookups, for `count` outputs, its entry in the tables. */
static TARGET void spread_lookups(const Network *net, const Shape *s, long count, const float *weights, float *table) {
    for (const Lookup *at = net->lookups; at < net->lookups + net->lookup_count; at++) {
        const long below = zero_entry(at), span = s->out_span;
        transpose(weights, s->flat_row, table, span, count, below);
        transpose(weights + below, s->flat_row, table + (below + 1) * span, span, count, at->size - below);
        table += (at->size + 1) * span, weights += at->size;
    }
}

static TARGET void gather_lookups(const Network *net, const Shape *s, long count, const float *table, float *weights) {
    for (const Lookup *at = net->lookups; at < net->lookups + net->lookup_count; at++) {
        const long below = zero_entry(at), span = s->out_span;
        transpose(table, span, weights, s->flat_row, below, count);
        transpose(table + (below + 1) * span, span, weights + below, s->flat_row, at->size - below, count);
        table += (at->size + 1) * span, weights += at->size;
    }
}

/* `packed` starts as zeros, and its padding stays so. The lookups are left out. */
static TARGET void pack(const Layout *layout, const Band *band, const float *lines, float *packed) {
    const Shape *s = band->s;
    const long first = band->first, is_bottom = s == layout->shapes;
    for (long o = first; o < first + band->count; o++) {
        const float *line = lines + (o - first) * s->flat_row;
        if (!is_bottom || o >= s->wide) memcpy(packed + s->by_output + o * s->in_span, line, s->inputs * sizeof(float));
        packed[s->biases + o] = line[s->flat_row - 1];
    }
    transpose(lines, s->flat_row, packed + s->by_input + first * (s->skips_zeros ? 1 : s->inputs),
              s->skips_zeros ? s->out_span : BAND, s->wide - first < BAND ? s->wide - first : BAND, s->inputs);
}

/* It leaves the lookups out too. */
static TARGET void unpack(const Band *band, const float *gradient, float *lines) {
    const Shape *s = band->s;
    const long first = band->first;
    for (long o = first; o < first + band->count; o++) {
        float *line = lines + (o - first) * s->flat_row;
        memcpy(line, gradient + s->by_output + o * s->in_span, s->whole * sizeof(float));
        line[s->flat_row - 1] = gradient[s->biases + o];
    }
    transpose(gradient + s->spare + first, s->out_span, lines + s->whole, s->flat_row,
              s->inputs - s->whole, band->count);
}

static TARGET void pack_all(const Network *net, const Layout *layout, const float *flat, float *packed) {
    const Shape *s = layout->shapes;
    float *table = packed + layout->table;
    for (Band band = {0}; next_band(net, layout, &band);) pack(layout, &band, flat + band.flat, packed);
    spread_lookups(net, s, s->outputs, flat + s->flat + s->inputs, table);
    for (const Lookup *at = net->lookups; at < net->lookups + net->lookup_count; table += (at++->size + 1) * s->out_span)
        sum_weights(at, s->out_span, s->outputs, table, table);
}

static TARGET void sum_table_gradients(const Network *net, const Layout *layout, float *gradient) {
    const Shape *s = layout->shapes;
    float *table = gradient + layout->table;
    for (const Lookup *at = net->lookups; at < net->lookups + net->lookup_count; table += (at++->size + 1) * s->out_span)
        sum_gradients(at, s->out_span, s->outputs, table);
}

/* Unpacks a band with its lookups, once `sum_table_gradients` has run. */
static TARGET void unpack_whole(const Network *net, const Layout *layout, const Band *band, const float *gradient, float *lines) {
    const Shape *s = layout->shapes;
    unpack(band, gradient, lines);
    if (band->s == s) gather_lookups(net, s, band->count, gradient + layout->table + band->first, lines + s->inputs);
}

/* Writes the gradient as doubles in Encog's order, by way of `lines`. It overwrites `gradient`. */
static TARGET void unpack_all(const Network *net, const Layout *layout, float *gradient, float *lines, double *flat) {
    sum_table_gradients(net, layout, gradient);
    for (Band band = {0}; next_band(net, layout, &band);) {
        unpack_whole(net, layout, &band, gradient, lines);
        for (long i = 0; i < band.size; i++) flat[band.flat + i] = lines[i];
    }
}
