/* Forward pass, loss and backward pass, fused over a block of rows that stays in the cache.
 * Compiled once for each instruction set, with LANES, REGISTERS, TARGET and EXPORTED defined. */
#include "vector.h"
#include "multiply.h"
#include "layout.h"
#include "functions.h"

/* The rows `table[index[i]]`, for i below `count`. A row's number is `first_number + index[i]`. */
typedef struct { const float *table; const int64_t *index; int64_t count, first_number; } Rows;

typedef struct {
    const Network *net;
    const Layout *layout;
    const float *packed;
    float *scratch;
    long count;
    Ahead ahead;
    const float *rows[192];
    int64_t numbers[192];
} Block;

/* Tiny values, which saturated units make in plenty, are many times slower unless flushed. */
#if defined(__x86_64__)
#define FLUSH_TINY_VALUES unsigned mode = __builtin_ia32_stmxcsr(); __builtin_ia32_ldmxcsr(mode | 0x8040)
#define RESTORE_TINY_VALUES __builtin_ia32_ldmxcsr(mode)
#else
#define FLUSH_TINY_VALUES
#define RESTORE_TINY_VALUES
#endif

static TARGET void gather(Block *b, const Rows *rows, long first) {
    const long width = b->net->row_width, values = b->net->values, left = rows->count - first;
    b->count = left < b->layout->block ? left : b->layout->block;
    const int64_t *next = rows->index + first + b->count;
    b->ahead = (Ahead){rows->table, next, next + (left < 2 * b->count ? left - b->count : b->count), width};
    const long in_row = b->layout->shapes[0].in_row, first_number = rows->first_number;
    const int64_t *index = rows->index + first;
    const float *table = rows->table;
    float *copy = b->scratch + b->layout->inputs;
    for (long row = 0, count = b->count; row < count; row++, copy += in_row) {
        const float *source = b->rows[row] = table + index[row] * width;
        b->numbers[row] = first_number + index[row];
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

/* Four rows at a time. A block's rows past its count are scratch, and may be computed too. */
INLINE void dot_rows(const Shape *s, const float *x, const float *packed, long o, const int count, float *sums) {
    const float *weights = packed + s->by_output + o * s->in_span;
    const float *biases = packed + s->by_input + s->inputs * s->out_span;
    const long in_row = s->in_row, in_span = s->in_span, out_row = s->out_row;
    vec dots[2][4] = {{{0}}};
    for (long i = 0, end = s->inputs; i < end; i += LANES)
        for (int j = 0; j < count; j++)
            for (int r = 0; r < 4; r++) dots[j][r] += AT(x + r * in_row + i) * AT(weights + j * in_span + i);
    for (int j = 0; j < count; j++) {
        quad four = totals(dots[j]) + biases[o + j];
        for (int r = 0; r < 4; r++) sums[r * out_row + o + j] = four[r];
    }
}

static TARGET void narrow_sums(Block *b, const Shape *s, const float *inputs, float *sums) {
    for (long row = 0; row < b->count && s->wide < s->outputs; row += 4) {
        const float *x = inputs + row * s->in_row;
        long o = s->wide;
        for (; o + 2 <= s->outputs; o += 2) dot_rows(s, x, b->packed, o, 2, sums + row * s->out_row);
        if (o < s->outputs) dot_rows(s, x, b->packed, o, 1, sums + row * s->out_row);
        for (int r = 0; r < 2 && !b->layout->shapes[0].wide; r++) fetch_a_row(&b->ahead);
    }
}

/* Leaves the output layer's sums, before its activation. */
static TARGET void forward(Block *b, int is_training, uint32_t seed) {
    for (int l = 0; l < b->net->depth; l++) {
        const Shape *s = &b->layout->shapes[l];
        const Layer *layer = &b->net->layers[l];
        const float *weights = b->packed + s->by_input;
        float *values = b->scratch + s->activations, *slopes = b->scratch + s->slopes;
        multiply(&b->ahead, (Product){inputs_of(b, l), s->in_row, 1, weights, s->out_span,
                                      weights + s->inputs * s->out_span, 0, values, s->out_row,
                                      b->count, vectors_in(s->wide), s->inputs});
        narrow_sums(b, s, inputs_of(b, l), values);
        if (l == 0) visit_lookups(b, (float *)b->packed + b->layout->table, values, 0);
        if (l == b->net->depth - 1) break;
        activate(layer->activation, s, b->count, values, slopes);
        if (is_training && layer->dropout > 0)
            drop_out(layer->dropout, seed + (l + 1) * 0x632BE5ABu, b->numbers, s, b->count, values, slopes);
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
    static const float one = 1;
    float *gradient = b->scratch + b->layout->gradient;
    for (int l = b->net->depth - 1; l >= 0; l--) {
        const Shape *s = &b->layout->shapes[l];
        float *inputs = inputs_of(b, l), *deltas = b->scratch + s->slopes;
        float *by_input = gradient + s->by_input, *narrow = gradient + s->by_output + s->wide * s->in_span;
        float *biases = by_input + s->inputs * s->out_span;
        multiply(&b->ahead, (Product){inputs, 1, s->in_row, deltas, s->out_row, by_input, s->out_span,
                                      by_input, s->out_span, s->inputs, vectors_in(s->wide), b->count});
        multiply(&b->ahead, (Product){deltas + s->wide, 1, s->out_row, inputs, s->in_row,
                                      narrow, s->in_span, narrow, s->in_span,
                                      s->outputs - s->wide, vectors_in(s->inputs), b->count});
        multiply(&b->ahead, (Product){&one, 0, 0, deltas, s->out_row, biases, 0, biases, 0,
                                      1, vectors_in(s->outputs), b->count});
        if (l == 0) {
            visit_lookups(b, gradient + b->layout->table, deltas, 1);
            break;
        }
        /* The layer below no longer needs its activations, so they make room for its errors. */
        multiply(&b->ahead, (Product){deltas, s->out_row, 1, b->packed + s->by_output, s->in_span, NULL, 0,
                                      inputs, s->in_row, b->count, vectors_in(s->inputs), s->outputs});
        float *slopes = b->scratch + (s - 1)->slopes;
        EACH_VECTOR(s - 1, b->count, at) AT(slopes + at) *= AT(inputs + at);
    }
}

/* The floats that `packed` and `scratch` must hold. */
TARGET void EXPORTED(measure)(const Network *net, int64_t sizes[2]) {
    Layout layout;
    lay_out(net, &layout);
    sizes[0] = layout.packed_size, sizes[1] = layout.scratch_size;
}

TARGET void EXPORTED(pack)(const Network *net, const double *weights, float *packed) {
    Layout layout;
    lay_out(net, &layout);
    pack(net, &layout, weights, packed);
}

/* `sums` gets the downhill gradient, then the loss, then the rows' weight. */
TARGET void EXPORTED(gradient)(const Network *net, const float *packed, const Rows *rows,
                               float *scratch, double *sums, uint32_t seed) {
    Layout layout;
    lay_out(net, &layout);
    Block block = {.net = net, .layout = &layout, .packed = packed, .scratch = scratch};
    double *totals = sums + layout.flat_size;
    totals[0] = totals[1] = 0;
    memset(scratch, 0, layout.scratch_size * sizeof(float));
    FLUSH_TINY_VALUES;
    for (long first = 0; first < rows->count; first += layout.block) {
        gather(&block, rows, first);
        forward(&block, 1, seed);
        score(&block, totals);
        backward(&block);
    }
    RESTORE_TINY_VALUES;
    unpack(net, &layout, scratch + layout.gradient, sums);
}

/* `sums` gets each row's output sums, before the activation. */
TARGET void EXPORTED(forward)(const Network *net, const float *packed, const Rows *rows,
                              float *scratch, double *sums) {
    Layout layout;
    lay_out(net, &layout);
    Block block = {.net = net, .layout = &layout, .packed = packed, .scratch = scratch};
    const Shape *s = &layout.shapes[net->depth - 1];
    FLUSH_TINY_VALUES;
    for (long first = 0; first < rows->count; first += layout.block) {
        gather(&block, rows, first);
        forward(&block, 0, 0);
        for (long row = 0; row < block.count; row++)
            for (long o = 0; o < s->outputs; o++) *sums++ = scratch[s->activations + row * s->out_row + o];
    }
    RESTORE_TINY_VALUES;
}
