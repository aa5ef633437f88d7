/* Describes a layered network, and lays its weights out for the products. */

/* These mirror the declarations in fused.py. */
enum { LINEAR, SIGMOID, TANH, RELU, LEAKY_RELU, SWISH, SOFTMAX, EXP };
enum { SQUARED, ABSOLUTE, HUBER, LOGISTIC, CROSS_ENTROPY, POISSON, TWEEDIE, QUANTILE };
typedef struct { int32_t size, activation; float dropout; } Layer;
/* A lookup with `levels` is an embedding. Its vectors follow the layers' weights, from `first_weight`. */
typedef struct { int32_t size, is_ramp; float gain; int32_t column, levels, first_level, first_weight; } Lookup;
typedef struct {
    int32_t depth, values, lookup_count, loss, target_is_class, target_column, row_width;
    const Layer *layers;
    const Lookup *lookups;
    const float *loss_parameters; /* These are a deviance's power, or each output's quantile. */
} Network;

#define MAX_DEPTH 64
#define MIN_BLOCK 16
#define MAX_BLOCK 256
#define BAND (PANEL * LANES) /* A band holds this many outputs. */

/* Offsets count floats. The gradient is laid out as the packed weights, up to `by_input`. */
typedef struct {
    long inputs, outputs;
    long row_step, unit_step; /* These are the activations' strides: see `is_turned`. */
    long in_span, out_span; /* These are the sizes, padded to whole vectors. */
    long wide;             /* So many outputs lie across the lanes. The rest take dot products. */
    long whole;            /* So many inputs lie across the gradient's lanes. The rest are spare. */
    long by_output;        /* It holds [outputs][in_span]. */
    long spare, biases;    /* They hold [inputs - whole][out_span], in the gradient alone, and [out_span]. */
    long by_input;         /* It holds panels of [inputs][BAND], or [inputs][out_span] if `skips_zeros` */
    int skips_zeros;       /* The forward pass skips the inputs that are zero. */
    long flat, flat_row;   /* These locate the matrix in Encog's order. */
    long activations, slopes; /* They lie in the scratch space. The slopes turn into deltas. */
} Shape;

typedef struct {
    Shape shapes[MAX_DEPTH];
    long block;            /* A block holds this many rows. */
    long table;            /* It holds [size + 1][out_span] for each lookup: what a position adds. */
    long vectors, vectors_size; /* These are the embeddings, as they are in the flat weights. */
    long gradient_size, packed_size, flat_size;
    long last_rows, targets, row_weights, gradient, band, room, turned, vector_errors, scratch_size; /* In the scratch space. */
    long ahead, whitened, grams; /* Muon's matrices lie there too. */
} Layout;

/* Strides that are multiples of 512 bytes would crowd a few sets of the cache. */
INLINE long span_of(long count) {
    long span = vectors_in(count) * LANES;
    return span % 128 == 0 && span ? span + 16 : span;
}

/* Leaves out a remainder that would waste half a vector. */
INLINE long fill_lanes(long count) { return 2 * (count % LANES) <= LANES ? count - count % LANES : count; }

/* A network's last layers, if they are narrow, are turned: each unit has a line, with the rows
 * across the lanes. One or two units would otherwise leave most of each vector empty. */
INLINE int is_turned(const Shape *s) { return s->row_step == 1; }

INLINE long claim(long *used, long count) {
    long start = *used;
    *used += (count + 15) / 16 * 16;
    return start;
}

static TARGET void lay_out(const Network *net, Layout *layout) {
    long expanded = 0, packed = 0, flat = 0, longest = 0, scratch = 0;
    layout->vectors_size = 0;
    for (const Lookup *at = net->lookups; at < net->lookups + net->lookup_count; at++)
        expanded += at->size, layout->vectors_size += at->levels * at->size;
    int may_turn = 1;
    for (int l = net->depth - 1; l >= 0; l--) {
        Shape *s = &layout->shapes[l];
        s->inputs = l ? net->layers[l - 1].size : net->values;
        s->outputs = net->layers[l].size;
        s->in_span = span_of(s->inputs);
        s->out_span = span_of(s->outputs);
        s->wide = s->inputs ? fill_lanes(s->outputs) : s->outputs;
        may_turn &= !s->wide && !net->layers[l].dropout && (l || !net->lookup_count);
        s->row_step = may_turn ? 1 : s->out_span;
        s->skips_zeros = l && net->layers[l - 1].activation == RELU && is_worth_skipping(s->inputs, s->wide);
        s->by_output = claim(&packed, s->outputs * s->in_span);
        s->whole = s->wide ? fill_lanes(s->inputs) : s->inputs;
        s->spare = claim(&packed, (s->inputs - s->whole + 1) * s->out_span);
        s->biases = s->spare + (s->inputs - s->whole) * s->out_span;
        s->flat = flat;
        s->flat_row = s->inputs + (l ? 0 : expanded) + 1;
        flat += s->outputs * s->flat_row;
        longest = s->flat_row > longest ? s->flat_row : longest;
    }
    layout->table = claim(&packed, (expanded + net->lookup_count + 1) * layout->shapes[0].out_span);
    layout->gradient_size = packed;
    for (Shape *s = layout->shapes; s < layout->shapes + net->depth; s++)
        s->by_input = claim(&packed, s->inputs * (s->out_span + BAND));
    layout->vectors = claim(&packed, layout->vectors_size);
    layout->packed_size = packed;
    layout->flat_size = flat;
    /* A narrow network waits for memory, and short blocks spread its requests most evenly. A small
     * one's block stays near the first cache, and a large one's pays for its weights. */
    long block = layout->block = may_turn ? MIN_BLOCK : flat < 8192 ? 96 : MAX_BLOCK;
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
    layout->band = claim(&scratch, BAND * longest);
    layout->room = claim(&scratch, ROOM * LANES);
    layout->turned = claim(&scratch, 5 * (layout->gradient_size - layout->table));
    layout->vector_errors = claim(&scratch, layout->vectors_size);
    long largest = 0, shorter = 0;
    for (const Shape *s = layout->shapes; s < layout->shapes + net->depth - 1; s++) {
        const long size = span_of(s->outputs) * span_of(s->flat_row), side = s->outputs < s->flat_row ? s->outputs : s->flat_row;
        largest = size > largest ? size : largest, shorter = side > shorter ? side : shorter;
    }
    layout->ahead = claim(&scratch, largest), layout->whitened = claim(&scratch, largest);
    layout->grams = claim(&scratch, 4 * shorter * span_of(shorter));
    layout->scratch_size = scratch;
}
