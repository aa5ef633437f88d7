/* Takes Adam's steps for a whole network. Most of a table's weights are those of its lookups. While
 * steps are taken, these lie as the packed tables do, which spares two transpositions in each. */

enum { OF_WEIGHTS, OF_MEAN, OF_SQUARES, OF_AVERAGE, OF_SIGNS, VECTORS };
typedef struct { float *vectors[VECTORS]; const float *is_penalised; } Learned; /* The last two vectors may be NULL. */

INLINE void settle_range(Learned at, long first, long size, float share) {
    if (at.vectors[OF_SIGNS]) keep_signs(size, at.vectors[OF_SIGNS] + first, at.vectors[OF_WEIGHTS] + first);
    if (at.vectors[OF_AVERAGE] && share) add_to_average(size, at.vectors[OF_WEIGHTS] + first, share, at.vectors[OF_AVERAGE] + first);
}

INLINE void step_range(Pace pace, Learned at, long first, long size, const float *gradient, float rows_share, float share) {
    if (rows_share)
        take_step(pace, size, gradient, rows_share, at.is_penalised ? at.is_penalised + first : NULL,
                  at.vectors[OF_WEIGHTS] + first, at.vectors[OF_MEAN] + first, at.vectors[OF_SQUARES] + first);
    settle_range(at, first, size, share);
}

/* Copies the lookups' part of each vector from Encog's order to the tables' or, if `is_back`, the other way. */
static TARGET void turn_lookups(const Block *b, Learned flat, Learned turned, int is_back) {
    const Shape *s = b->layout->shapes;
    for (int v = 0; v < (is_back ? OF_SIGNS : VECTORS); v++)
        if (!flat.vectors[v]) continue;
        else if (is_back) gather_lookups(b->net, s, s->outputs, turned.vectors[v], flat.vectors[v] + s->flat + s->inputs);
        else spread_lookups(b->net, s, s->outputs, flat.vectors[v] + s->flat + s->inputs, turned.vectors[v]);
}

static TARGET void step_lookups(const Block *b, Pace pace, Learned turned, float *tables, float rows_share, float share) {
    const long span = b->layout->shapes[0].out_span, outputs = b->layout->shapes[0].outputs;
    float *gradient = b->scratch + b->layout->gradient + b->layout->table;
    for (long i = 0, first = 0; i < b->net->lookup_count; first += (b->net->lookups[i++].size + 1) * span) {
        const Lookup *lookup = b->net->lookups + i;
        sum_gradients(lookup, span, outputs, gradient + first);
        for (long entry = 0, at = first; entry <= lookup->size; entry++, at += span)
            if (entry != zero_entry(lookup)) step_range(pace, turned, at, outputs, gradient + at, rows_share, share);
        sum_weights(lookup, span, outputs, turned.vectors[OF_WEIGHTS] + first, tables + first);
    }
}

/* Goes a band at a time, from the gradient to the packed weights, within the cache. */
static TARGET void step_layers(const Block *b, Pace pace, Learned flat, float *packed, float rows_share, float share) {
    float *lines = b->scratch + b->layout->band;
    for (Band band = {0}; next_band(b->net, b->layout, &band);) {
        const long inputs = band.s->inputs, bias = band.s->flat_row - 1;
        unpack(&band, b->scratch + b->layout->gradient, lines);
        if (inputs == bias) step_range(pace, flat, band.flat, band.size, lines, rows_share, share);
        for (long at = 0; at < band.size && inputs < bias; at += bias + 1) { /* The lookups lie between. */
            step_range(pace, flat, band.flat + at, inputs, lines + at, rows_share, share);
            step_range(pace, flat, band.flat + at + bias, 1, lines + at + bias, rows_share, share);
        }
        pack(b->layout, &band, flat.vectors[OF_WEIGHTS] + band.flat, packed);
    }
}
