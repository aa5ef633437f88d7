/* The one matrix product behind the forward pass, the backward pass and the gradient. */

/* C = start + A B. A is read a float at a time, so it may be transposed; B and C by vectors. */
typedef struct {
    const float *a; long a_row, a_step;
    const float *b; long b_row;
    const float *start; long start_row; /* C itself, one row of biases, or NULL for zero */
    float *c; long c_row;
    long rows, vectors, depth;
} Product;

#define MAX_VECTORS (REGISTERS == 32 ? 4 : 3)

/* With constant sizes the compiler keeps the whole tile in registers. */
INLINE void tile(const Product *p, long row, long vector, const int rows, const int vectors) {
    vec sums[8][MAX_VECTORS];
    const long column = vector * LANES, a_row = p->a_row, a_step = p->a_step, b_row = p->b_row;
    const float *a = p->a + row * a_row, *b = p->b + column;
    _Pragma("GCC unroll 8") for (int i = 0; i < rows; i++)
        _Pragma("GCC unroll 4") for (int j = 0; j < vectors; j++)
            sums[i][j] = p->start ? AT(p->start + (row + i) * p->start_row + column + j * LANES)
                                  : splat(0);
    for (long k = p->depth; k > 0; k--, a += a_step, b += b_row) {
        vec line[MAX_VECTORS];
        _Pragma("GCC unroll 4") for (int j = 0; j < vectors; j++) line[j] = AT(b + j * LANES);
        _Pragma("GCC unroll 8") for (int i = 0; i < rows; i++)
            _Pragma("GCC unroll 4") for (int j = 0; j < vectors; j++)
                sums[i][j] += a[i * a_row] * line[j];
    }
    /* In row order: where C's rows are narrower than a vector, each mends the one before. */
    float *c = p->c + row * p->c_row + column;
    const long c_row = p->c_row;
    _Pragma("GCC unroll 8") for (int i = 0; i < rows; i++)
        _Pragma("GCC unroll 4") for (int j = 0; j < vectors; j++)
            AT(c + i * c_row + j * LANES) = sums[i][j];
}

INLINE void panel(const Product *p, long vector, const int rows, const int vectors) {
    long row = 0;
    for (; row + rows <= p->rows; row += rows) tile(p, row, vector, rows, vectors);
    for (; row + 2 <= p->rows; row += 2) tile(p, row, vector, 2, vectors);
    if (row < p->rows) tile(p, row, vector, 1, vectors);
}

static TARGET void multiply(Product p) {
    for (long vector = 0, width; vector < p.vectors; vector += width) {
        long left = p.vectors - vector;
        /* A panel of one vector is slow, so the last two share what is left. */
        width = left == MAX_VECTORS + 1 ? 2 : left < MAX_VECTORS ? left : MAX_VECTORS;
        if (width == 1) panel(&p, vector, 8, 1);
        else if (width == 2) panel(&p, vector, 6, 2);
        else if (width == 3 || MAX_VECTORS == 3) panel(&p, vector, REGISTERS == 32 ? 8 : 4, 3);
        else panel(&p, vector, 6, MAX_VECTORS);
    }
}
