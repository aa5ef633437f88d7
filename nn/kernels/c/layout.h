/* A layered network, and how its weights are laid out for the products. */
#include <string.h>

/* These mirror the declarations in fused.py. */
enum { LINEAR, SIGMOID, TANH, RELU, LEAKY_RELU, SWISH, SOFTMAX };
enum { SQUARED, ABSOLUTE, HUBER, LOGISTIC, CROSS_ENTROPY };
typedef struct { int32_t size, activation; float dropout; } Layer;
typedef struct { int32_t size, is_ramp; float gain; } Lookup;
typedef struct {
    int32_t depth, values, lookup_count, loss, target_is_class, target_column, row_width;
    const Layer *layers;
    const Lookup *lookups;
} Network;

#define MAX_DEPTH 64
#define MAX_BLOCK 256

/* Offsets count floats. The gradient is laid out as the packed weights, up to `by_input`. */
typedef struct {
    long inputs, outputs;
    long row_step, unit_step; /* the strides of the activations: see `is_turned` */
    long in_span, out_span; /* whole vectors */
    long wide;             /* outputs across the lanes; a few left over take dot products */
    long by_output;        /* [outputs][in_span] */
    long biases;           /* [out_span] */
    long by_input;         /* panels of [inputs][PANEL], or [inputs][out_span] if `skips_zeros` */
    int skips_zeros;       /* of the inputs, in the forward pass */
    long flat, flat_row;   /* the matrix in Encog's order */
    long activations, slopes; /* in the scratch space; the slopes turn into deltas */
} Shape;

typedef struct {
    Shape shapes[MAX_DEPTH];
    long block;            /* rows at a time */
    long table;            /* [size + 1][out_span] for each lookup: what a position adds */
    long gradient_size, packed_size, flat_size;
    long last_rows, targets, row_weights, gradient, flat_gradient, room, scratch_size; /* in the scratch space */
} Layout;

/* Strides that are multiples of 512 bytes would crowd a few sets of the cache. */
INLINE long span_of(long count) {
    long span = vectors_in(count) * LANES;
    return span % 128 == 0 && span ? span + 16 : span;
}

/* A network's last layers, if they are narrow, keep their rows across the lanes: a line for each unit. */
INLINE int is_turned(const Shape *s) { return s->row_step == 1; }

INLINE long claim(long *used, long count) {
    long start = *used;
    *used += (count + 15) / 16 * 16;
    return start;
}

static TARGET void lay_out(const Network *net, Layout *layout) {
    long expanded = 0, packed = 0, flat = 0, scratch = 0;
    for (int i = 0; i < net->lookup_count; i++) expanded += net->lookups[i].size;
    int may_turn = 1;
    for (int l = net->depth - 1; l >= 0; l--) {
        Shape *s = &layout->shapes[l];
        s->inputs = l ? net->layers[l - 1].size : net->values;
        s->outputs = net->layers[l].size;
        s->in_span = span_of(s->inputs);
        s->out_span = span_of(s->outputs);
        long spare = s->outputs % LANES;
        s->wide = s->outputs - (2 * spare <= LANES && s->inputs ? spare : 0);
        may_turn &= !s->wide && !net->layers[l].dropout && (l || !net->lookup_count);
        s->row_step = may_turn ? 1 : s->out_span;
        s->skips_zeros = l && net->layers[l - 1].activation == RELU && is_worth_skipping(s->inputs, s->wide);
        s->by_output = claim(&packed, s->outputs * s->in_span);
        s->biases = claim(&packed, s->out_span);
        s->flat = flat;
        s->flat_row = s->inputs + (l ? 0 : expanded) + 1;
        flat += s->outputs * s->flat_row;
    }
    layout->table = claim(&packed, (expanded + net->lookup_count) * layout->shapes[0].out_span);
    layout->gradient_size = packed;
    for (Shape *s = layout->shapes; s < layout->shapes + net->depth; s++)
        s->by_input = claim(&packed, s->inputs * (s->out_span + PANEL * LANES));
    layout->packed_size = packed;
    layout->flat_size = flat;
    /* A narrow network waits for memory, and short blocks spread its requests most evenly. A small
     * one's block stays near the first cache, and a large one's pays for its weights. */
    long block = layout->block = may_turn ? 16 : flat < 8192 ? 96 : MAX_BLOCK;
    layout->last_rows = claim(&scratch, net->row_width + 2 * LANES);
    for (int l = 0; l < net->depth; l++) {
        Shape *s = &layout->shapes[l];
        s->unit_step = is_turned(s) ? block : 1;
        s->activations = claim(&scratch, block * s->out_span);
        s->slopes = claim(&scratch, block * s->out_span);
    }
    long last_row = layout->shapes[net->depth - 1].out_span;
    layout->targets = claim(&scratch, block * last_row);
    layout->row_weights = claim(&scratch, block * last_row);
    layout->gradient = claim(&scratch, layout->gradient_size);
    layout->flat_gradient = claim(&scratch, flat);
    layout->room = claim(&scratch, ROOM * LANES);
    layout->scratch_size = scratch;
}

/* `packed` starts as zeros, and its padding stays so. */
static TARGET void pack(const Network *net, const Layout *layout, const float *flat, float *packed) {
    for (const Shape *s = layout->shapes; s < layout->shapes + net->depth; s++) {
        for (long o = 0; o < s->outputs; o++) {
            const float *line = flat + s->flat + o * s->flat_row;
            memcpy(packed + s->by_output + o * s->in_span, line, s->inputs * sizeof(float));
            packed[s->biases + o] = line[s->flat_row - 1];
        }
        const long across = s->skips_zeros ? s->out_span : PANEL * LANES;
        for (long o = 0; o < s->wide; o += across)
            transpose(packed + s->by_output + o * s->in_span, s->in_span, packed + s->by_input + o * s->inputs, across,
                      s->wide - o < across ? s->wide - o : across, s->inputs);
    }
    const Shape *s = &layout->shapes[0];
    for (long o = 0; o < s->outputs; o++) {
        const float *weight = flat + s->flat + o * s->flat_row + s->inputs;
        float *entry = packed + layout->table + o;
        for (const Lookup *at = net->lookups; at < net->lookups + net->lookup_count; at++) {
            double sum = 0; /* A ramp's entries are running sums, zero at its middle. */
            for (int k = 0; at->is_ramp && k < at->size / 2; k++) sum -= weight[k];
            for (int k = 0; k < at->size; k++, entry += s->out_span) {
                *entry = at->gain * (at->is_ramp ? sum : weight[k]);
                sum += weight[k];
            }
            *entry = at->is_ramp ? at->gain * sum : 0;
            entry += s->out_span;
            weight += at->size;
        }
    }
}

static TARGET void unpack(const Network *net, const Layout *layout, const float *packed, float *flat) {
    for (const Shape *s = layout->shapes; s < layout->shapes + net->depth; s++)
        for (long o = 0; o < s->outputs; o++) {
            float *line = flat + s->flat + o * s->flat_row;
            memcpy(line, packed + s->by_output + o * s->in_span, s->inputs * sizeof(float));
            line[s->flat_row - 1] = packed[s->biases + o];
        }
    const Shape *s = &layout->shapes[0];
    for (long o = 0; o < s->outputs; o++) {
        float *weight = flat + s->flat + o * s->flat_row + s->inputs;
        const float *entry = packed + layout->table + o;
        for (const Lookup *at = net->lookups; at < net->lookups + net->lookup_count; at++) {
            double below = 0, above = 0;
            if (!at->is_ramp)
                for (int k = 0; k < at->size; k++) weight[k] = at->gain * entry[k * s->out_span];
            for (int k = 0; at->is_ramp && k < at->size / 2; k++)
                weight[k] = at->gain * (below -= entry[k * s->out_span]);
            for (int k = at->size - 1; at->is_ramp && k >= at->size / 2; k--)
                weight[k] = at->gain * (above += entry[(k + 1) * s->out_span]);
            entry += (at->size + 1) * s->out_span;
            weight += at->size;
        }
    }
}
