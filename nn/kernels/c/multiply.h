/* The one matrix product behind the forward pass, the backward pass and the gradient. */

/* The next block's rows. They are fetched a few at a time between products, which hides the wait. */
typedef struct { const float **next, **end; long width; } Ahead;

INLINE void fetch_rows(Ahead *ahead, long count) {
    const float **next = ahead->next, **end = ahead->end - next < count ? ahead->end : next + count;
    for (const long width = ahead->width; next < end; next++)
        for (long i = 0; i < width; i += 32)
            __builtin_prefetch(*next + i, 0, 2), __builtin_prefetch(*next + i + 16, 0, 2);
    ahead->next = end;
}

/* C = start + A B. A is read a float at a time, so it may be transposed; B and C by vectors. */
typedef struct {
    const float *a; long a_row, a_step;
    const float *b; long b_row;
    const float *start; long start_row; /* C itself, one row of biases, or NULL for zero */
    float *c; long c_row;
    long rows, vectors, depth;
    int is_sparse; /* Half of A or more is likely to be zero, as behind a ReLU. */
} Product;

#define UNROLLED _Pragma("GCC unroll 12")
#define MAX_VECTORS (REGISTERS == 32 ? 4 : 3)
#define DENSE_SLICE 128
#define NEAR_LINES 112 /* Floats. A panel whose lines lie no further apart needs no copy. */

/* B's lines may lie pages apart. Side by side, they stay in the first cache while A's rows pass. */
INLINE void copy_panel(const Product *p, long vector, const int vectors, vec *lines) {
    const float *b = p->b + vector * LANES;
    for (long k = p->depth, b_row = p->b_row; k > 0; k--, b += b_row)
        UNROLLED for (int j = 0; j < vectors; j++) *lines++ = AT(b + j * LANES);
}

/* With constant sizes the compiler keeps the whole tile in registers. */
INLINE void tile(const Product *p, const float *b, long b_row, long row, long vector,
                 const int rows, const int vectors) {
    vec sums[8][MAX_VECTORS];
    const long column = vector * LANES, a_row = p->a_row, a_step = p->a_step;
    const float *a = p->a + row * a_row;
    UNROLLED for (int i = 0; i < rows; i++)
        UNROLLED for (int j = 0; j < vectors; j++)
            sums[i][j] = p->start ? AT(p->start + (row + i) * p->start_row + column + j * LANES)
                                  : splat(0);
    _Pragma("GCC unroll 2") for (long k = p->depth; k > 0; k--, a += a_step, b += b_row) {
        vec line[MAX_VECTORS];
        UNROLLED for (int j = 0; j < vectors; j++) line[j] = AT(b + j * LANES);
        UNROLLED for (int i = 0; i < rows; i++)
            UNROLLED for (int j = 0; j < vectors; j++)
                sums[i][j] = add_product(sums[i][j], splat(a[i * a_row]), line[j]);
    }
    /* In row order: where C's rows are narrower than a vector, each mends the one before. */
    float *c = p->c + row * p->c_row + column;
    const long c_row = p->c_row;
    UNROLLED for (int i = 0; i < rows; i++)
        UNROLLED for (int j = 0; j < vectors; j++) AT(c + i * c_row + j * LANES) = sums[i][j];
}

INLINE void panel(const Product *p, Ahead *ahead, long vector, const int rows, const int vectors) {
    vec lines[DENSE_SLICE * MAX_VECTORS] __attribute__((aligned(64)));
    const float *b = p->b + vector * LANES;
    long b_row = p->b_row;
    if (b_row > NEAR_LINES) copy_panel(p, vector, vectors, lines), b = (float *)lines, b_row = vectors * LANES;
    long row = 0;
    for (; row + rows <= p->rows; row += rows) {
        if (p->depth >= 16) fetch_rows(ahead, 1);
        tile(p, b, b_row, row, vector, rows, vectors);
    }
    for (; row + 2 <= p->rows; row += 2) tile(p, b, b_row, row, vector, 2, vectors);
    if (row < p->rows) tile(p, b, b_row, row, vector, 1, vectors);
}

INLINE void multiply_dense(const Product *p, Ahead *ahead) {
    for (long vector = 0, width; vector < p->vectors; vector += width) {
        long left = p->vectors - vector;
        /* A panel of one vector is slow, so none is left over. */
        width = left <= MAX_VECTORS ? left : REGISTERS == 32 && left != 5 ? 4 : 2;
        if (width == 1) panel(p, ahead, vector, 8, 1);
        else if (width == 2) panel(p, ahead, vector, 6, 2);
        else if (width == 3 || MAX_VECTORS == 3) panel(p, ahead, vector, REGISTERS == 32 ? 8 : 4, 3);
        else panel(p, ahead, vector, 6, MAX_VECTORS);
    }
}

#include "sparse.h"

/* The depth goes in slices, so that a panel of B stays in the first cache while A's rows pass. */
static TARGET void multiply(Ahead *ahead, Product p) {
    const int is_sparse = p.is_sparse && p.vectors >= 8;
    const long slice = is_sparse ? MARK_BITS : DENSE_SLICE;
    long left = p.depth;
    if (!p.rows || !p.vectors) return;
    do {
        p.depth = left < slice ? left : slice;
        if (is_sparse) multiply_sparse(&p, ahead);
        else multiply_dense(&p, ahead);
        p.a += slice * p.a_step, p.b += slice * p.b_row, p.start = p.c, p.start_row = p.c_row;
    } while ((left -= slice) > 0);
}
