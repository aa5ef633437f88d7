/* Defines the functions that fused.py calls. It is compiled once for each instruction set, with
 * LANES, REGISTERS, TARGET and EXPORTED defined. */
#include "vector.h"
#include "ahead.h"
#include "product.h"
#include "layout.h"
#include "packing.h"
#include "narrow.h"
#include "functions.h"
#include "block.h"
#include "embeddings.h"
#include "lookups.h"
#include "passes.h"
#include "adam.h"
#include "descent.h"
#include "muon.h"

/* Tiny values, which saturated units make in plenty, are many times slower unless flushed. */
#if defined(__x86_64__)
#define FLUSH_TINY_VALUES unsigned mode = __builtin_ia32_stmxcsr(); __builtin_ia32_ldmxcsr(mode | 0x8040)
#define RESTORE_TINY_VALUES __builtin_ia32_ldmxcsr(mode)
#else
#define FLUSH_TINY_VALUES
#define RESTORE_TINY_VALUES
#endif

/* Counts the floats that `packed` and `scratch` must hold. */
TARGET void EXPORTED(measure)(const Network *net, int64_t sizes[2]) {
    Layout layout;
    lay_out(net, &layout);
    sizes[0] = layout.packed_size, sizes[1] = layout.scratch_size;
}

TARGET void EXPORTED(pack)(const Network *net, const float *weights, float *packed) {
    Layout layout;
    lay_out(net, &layout);
    pack_all(net, &layout, weights, packed);
    memcpy(packed + layout.vectors, weights + layout.flat_size, layout.vectors_size * sizeof(float));
}

/* For each of `count` units, `sums` gets the downhill gradient, then the loss, then the rows' weight. */
TARGET void EXPORTED(gradients)(const Network *net, const float *packed, const Rows *units, int64_t count,
                                float *scratch, double *sums, uint32_t seed) {
    Layout layout;
    lay_out(net, &layout);
    Block block = {net, &layout, packed, scratch, packed + layout.vectors, .parts = units, .end = units + count};
    const long size = layout.flat_size + layout.vectors_size;
    float *errors = scratch + layout.vector_errors;
    FLUSH_TINY_VALUES;
    for (const Rows *unit = units; unit < units + count; unit++, sums += size + 2) {
        memset(scratch, 0, layout.gradient * sizeof(float)); /* No earlier NaN may linger. */
        sum_gradient(&block, unit, seed, sums + size);
        for (long i = 0; i < layout.vectors_size; i++) sums[layout.flat_size + i] = errors[i], errors[i] = 0;
        unpack_all(net, &layout, scratch + layout.gradient, scratch + layout.band, sums);
    }
    RESTORE_TINY_VALUES;
}

/* Takes one step for each batch, in place. `totals` gets the loss and the rows' weight. `average`,
 * which may be NULL, and Adam's state cover the layers, and `level_squares` the embeddings. `signs`
 * is NULL, or has 1 or -1 for each weight that must keep that sign. */
TARGET void EXPORTED(descend)(const Network *net, float *packed, const Rows *batches, int64_t count, float *scratch,
                              const Step *steps, Adam *rule, float *weights, float *average, float *level_squares,
                              float *signs, double totals[2]) {
    Layout layout;
    lay_out(net, &layout);
    Block block = {net, &layout, packed, scratch, weights + layout.flat_size, .parts = batches, .end = batches + count};
    memset(scratch, 0, layout.gradient * sizeof(float));
    FLUSH_TINY_VALUES;
    pack_all(net, &layout, weights, packed);
    Learned flat = {{weights, rule->mean, rule->squares, average, signs}, rule->is_penalised}, turned = {{0}};
    for (int v = 0; v < VECTORS; v++)
        if (flat.vectors[v]) turned.vectors[v] = scratch + layout.turned + v * (layout.gradient_size - layout.table);
    if (!rule->is_muon) turn_lookups(&block, flat, turned, 0);
    for (const Step *step = steps; step < steps + count; step++, batches++) {
        double sums[2];
        sum_gradient(&block, batches, step->seed, sums);
        totals[0] += sums[0], totals[1] += sums[1];
        rule->count += sums[1] != 0, rule->rate = step->rate;
        const float rows_share = sums[1] ? 1 / sums[1] : 0; /* Rows of no weight make no step. */
        if (rule->is_muon) {
            step_muon(&block, rule, flat, rows_share, step->share);
            pack_all(net, &layout, weights, packed);
        } else {
            step_layers(&block, pace_of(rule), flat, packed, rows_share, step->share);
            step_lookups(&block, pace_of(rule), turned, packed + layout.table, rows_share, step->share);
        }
        if (sums[1])
            step_vectors(&block, batches, step->vector_rate, batches->count / sums[1], weights + layout.flat_size, level_squares);
    }
    if (!rule->is_muon) turn_lookups(&block, flat, turned, 1);
    RESTORE_TINY_VALUES;
}

/* `sums` gets each row's output sums, before the activation. */
TARGET void EXPORTED(forward)(const Network *net, const float *packed, const Rows *rows,
                              float *scratch, double *sums) {
    Layout layout;
    lay_out(net, &layout);
    Block block = {net, &layout, packed, scratch, packed + layout.vectors, .parts = rows, .end = rows + 1};
    const Shape *s = &layout.shapes[net->depth - 1];
    FLUSH_TINY_VALUES;
    for (long first = 0; first < rows->count; first += layout.block) {
        gather(&block, rows, first);
        forward(&block, 0, 0);
        for (long row = 0; row < block.count; row++)
            for (long o = 0; o < s->outputs; o++)
                *sums++ = scratch[s->activations + row * s->row_step + o * s->unit_step];
    }
    RESTORE_TINY_VALUES;
}
