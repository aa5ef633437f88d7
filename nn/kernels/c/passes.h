/* Forward pass, loss and backward pass, fused over a block of rows that stays in the cache. */

/* The rows `table[index[i]]`, for i below `count`. A row's number is `first_number + index[i]`. */
typedef struct { const float *table; const int64_t *index; int64_t count, first_number; } Rows;

typedef struct {
    const Network *net;
    const Layout *layout;
    const float *packed;
    float *scratch;
    long count;
    Ahead ahead;
    const float *rows[2 * MAX_BLOCK]; /* The next block's follow. */
    const int64_t *index;
    int64_t first_number;
} Block;

static TARGET void gather(Block *b, const Rows *rows, long first) {
    const long width = b->net->row_width, values = b->net->values, left = rows->count - first;
    const long count = b->count = left < b->layout->block ? left : b->layout->block;
    const long known = left < 2 * count ? left : 2 * count, in_row = b->layout->shapes[0].in_row;
    const int64_t *index = b->index = rows->index + first;
    const float *table = rows->table;
    for (long row = 0; row < known; row++) b->rows[row] = table + index[row] * width;
    b->ahead = (Ahead){b->rows + count, b->rows + known, width};
    b->first_number = rows->first_number;
    float *copy = b->scratch + b->layout->inputs;
    for (long row = 0; row < count && b->layout->shapes[0].wide; row++, copy += in_row) {
        const float *source = b->rows[row];
        if (values < LANES) {
            memcpy(copy, source, values * sizeof(float));
            continue;
        }
        _Pragma("GCC unroll 4") for (long i = 0; i + LANES < values; i += LANES) AT(copy + i) = AT(source + i);
        AT(copy + values - LANES) = AT(source + values - LANES);
    }
}

/* One-hot and binned inputs never become columns: each picks two neighbouring table entries. */
INLINE void visit_lookups(const Block *b, float *table, float *sums, const int is_backward) {
    const Shape *s = &b->layout->shapes[0];
    for (int i = 0; i < b->net->lookup_count; i++) {
        const int size = b->net->lookups[i].size;
        for (long row = 0; row < b->count; row++) {
            float position = b->rows[row][b->net->values + i];
            position = position > 0 ? position < size ? position : size : 0;
            long entry = (long)position;
            float share = position - entry, *low = table + entry * s->out_span;
            float *high = low + s->out_span, *line = sums + row * s->out_row;
            for (long o = 0; o < s->outputs; o += LANES)
                if (is_backward) AT(low + o) += (1 - share) * AT(line + o);
                else AT(line + o) += (1 - share) * AT(low + o);
            for (long o = 0; share > 0 && o < s->outputs; o += LANES)
                if (is_backward) AT(high + o) += share * AT(line + o);
                else AT(line + o) += share * AT(high + o);
        }
        table += (size + 1) * s->out_span;
    }
}

INLINE float *inputs_of(const Block *b, int l) {
    return b->scratch + (l ? b->layout->shapes[l - 1].activations : b->layout->inputs);
}

/* The outputs past the wide ones. The last row stands in for any that the last four lack. */
INLINE void visit_narrow(Block *b, int l, float *weights, float *lines, const int is_backward) {
    const Shape s = b->layout->shapes[l];
    const int is_in_place = l == 0 && !s.wide;
    const float *inputs = inputs_of(b, l);
    for (long row = 0, count = b->count; row < count && s.wide < s.outputs; row += 4, lines += 4 * s.out_row) {
        const float *x[4];
        for (int r = 0; r < 4; r++) {
            long at = row + r < count ? row + r : count - 1;
            x[r] = is_in_place ? b->rows[at] : inputs + at * s.in_row;
        }
        if (is_in_place) fetch_rows(&b->ahead, 2);
        long o = s.wide;
        for (; o + 2 <= s.outputs; o += 2)
            if (is_backward) add_rows(&s, x, weights, o, 2, lines);
            else dot_rows(&s, x, weights, o, 2, lines);
        if (o < s.outputs && is_backward) add_rows(&s, x, weights, o, 1, lines);
        else if (o < s.outputs) dot_rows(&s, x, weights, o, 1, lines);
    }
}

/* Leaves the output layer's sums, before its activation. */
static TARGET void forward(Block *b, int is_training, uint32_t seed) {
    for (int l = 0; l < b->net->depth; l++) {
        const Shape *s = &b->layout->shapes[l];
        const Layer *layer = &b->net->layers[l];
        float *values = b->scratch + s->activations, *slopes = b->scratch + s->slopes;
        multiply(&b->ahead, (Product){inputs_of(b, l), s->in_row, 1, b->packed + s->by_input, s->out_span,
                                      b->packed + s->biases, 0, values, s->out_row,
                                      b->count, vectors_in(s->wide), s->inputs, l && layer[-1].activation == RELU});
        visit_narrow(b, l, (float *)b->packed, values, 0);
        if (l == 0) visit_lookups(b, (float *)b->packed + b->layout->table, values, 0);
        if (l == b->net->depth - 1) break;
        activate(layer->activation, s, b->count, values, slopes);
        if (is_training && layer->dropout > 0)
            drop_out(layer->dropout, seed + (l + 1) * 0x632BE5ABu, b->index, b->first_number,
                     s, b->count, values, slopes);
    }
}

/* Adds the block's loss and row weight to `totals`, and leaves the output layer's deltas. */
static TARGET void score(Block *b, double totals[2]) {
    const Network *net = b->net;
    const Shape *s = &b->layout->shapes[net->depth - 1];
    float *targets = b->scratch + b->layout->targets, *weights = b->scratch + b->layout->row_weights;
    const long outputs = s->outputs, out_row = s->out_row, column = net->target_column;
    const long last = net->row_width - 1, is_class = net->target_is_class;
    double weight_sum = 0;
    for (long o = 0; o < outputs; o++)
        for (long row = 0, count = b->count; row < count; row++) {
            const float given = b->rows[row][column + (is_class ? 0 : o)], weight = b->rows[row][last];
            targets[row * out_row + o] = is_class ? given == o : isnan(given) ? 0 : given;
            weights[row * out_row + o] = isnan(given) ? 0 : weight;
            if (o == 0) weight_sum += weight;
        }
    AT(weights + b->count * s->out_row) = splat(0);
    totals[0] += apply_loss(net->loss, net->layers[net->depth - 1].activation, s, b->count,
                            b->scratch + s->activations, b->scratch + s->slopes, targets, weights);
    totals[1] += weight_sum;
}

static TARGET void backward(Block *b) {
    float *gradient = b->scratch + b->layout->gradient;
    for (int l = b->net->depth - 1; l >= 0; l--) {
        const Shape *s = &b->layout->shapes[l];
        float *inputs = inputs_of(b, l), *deltas = b->scratch + s->slopes;
        float *weights = gradient + s->by_output, *biases = gradient + s->biases;
        const int is_sparse = b->net->layers[l].activation == RELU && s->outputs >= LANES;
        multiply(&b->ahead, (Product){deltas, 1, s->out_row, inputs, s->in_row,
                                      weights, s->in_span, weights, s->in_span,
                                      s->wide, vectors_in(s->inputs), b->count, is_sparse});
        memset(deltas + b->count * s->out_row, 0, (-b->count & 3) * s->out_row * sizeof(float));
        visit_narrow(b, l, gradient, deltas, 1);
        for (long o = 0, out_row = s->out_row; o < s->outputs; o += LANES) {
            vec sums[4] = {{0}};
            for (long row = 0; row < b->count; row += 4)
                for (int r = 0; r < 4; r++) sums[r] += AT(deltas + (row + r) * out_row + o);
            AT(biases + o) += (sums[0] + sums[1]) + (sums[2] + sums[3]);
        }
        if (l == 0) {
            visit_lookups(b, gradient + b->layout->table, deltas, 1);
            break;
        }
        /* The layer below no longer needs its activations, so they make room for its errors. */
        multiply(&b->ahead, (Product){deltas, s->out_row, 1, b->packed + s->by_output, s->in_span, NULL, 0,
                                      inputs, s->in_row, b->count, vectors_in(s->inputs), s->outputs, is_sparse});
        float *slopes = b->scratch + (s - 1)->slopes;
        EACH_VECTOR(s - 1, b->count, at) AT(slopes + at) *= AT(inputs + at);
    }
}

/* Leaves the flat gradient in the scratch space, and the loss and the rows' weight in `totals`. */
static TARGET void sum_gradient(Block *b, const Rows *rows, uint32_t seed, double totals[2]) {
    float *gradient = b->scratch + b->layout->gradient;
    memset(gradient, 0, b->layout->gradient_size * sizeof(float));
    totals[0] = totals[1] = 0;
    for (long first = 0; first < rows->count; first += b->layout->block) {
        gather(b, rows, first);
        forward(b, 1, seed);
        score(b, totals);
        backward(b);
    }
    unpack(b->net, b->layout, gradient, b->scratch + b->layout->flat_gradient);
}
