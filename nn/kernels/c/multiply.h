/* The one matrix product behind the forward pass, the backward pass and the gradient. */

/* The next block's rows. They are fetched one at a time between products, which hides the wait. */
typedef struct { const float *table; const int64_t *next, *end; long width; } Ahead;

INLINE void fetch_a_row(Ahead *ahead) {
    if (ahead->next == ahead->end) return;
    const float *row = ahead->table + *ahead->next++ * ahead->width;
    for (long i = 0; i < ahead->width; i += 16) __builtin_prefetch(row + i);
}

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
    vec sums[8][5];
    const long column = vector * LANES, a_row = p->a_row, a_step = p->a_step, b_row = p->b_row;
    const float *a = p->a + row * a_row, *b = p->b + column;
    _Pragma("GCC unroll 8") for (int i = 0; i < rows; i++)
        _Pragma("GCC unroll 5") for (int j = 0; j < vectors; j++)
            sums[i][j] = p->start ? AT(p->start + (row + i) * p->start_row + column + j * LANES)
                                  : splat(0);
    for (long k = p->depth; k > 0; k--, a += a_step, b += b_row) {
        vec line[5];
        _Pragma("GCC unroll 5") for (int j = 0; j < vectors; j++) line[j] = AT(b + j * LANES);
        _Pragma("GCC unroll 8") for (int i = 0; i < rows; i++)
            _Pragma("GCC unroll 5") for (int j = 0; j < vectors; j++)
                sums[i][j] += a[i * a_row] * line[j];
    }
    /* In row order: where C's rows are narrower than a vector, each mends the one before. */
    float *c = p->c + row * p->c_row + column;
    const long c_row = p->c_row;
    _Pragma("GCC unroll 8") for (int i = 0; i < rows; i++)
        _Pragma("GCC unroll 5") for (int j = 0; j < vectors; j++)
            AT(c + i * c_row + j * LANES) = sums[i][j];
}

INLINE void panel(const Product *p, Ahead *ahead, long vector, const int rows, const int vectors) {
    long row = 0;
    for (; row + rows <= p->rows; row += rows) {
        for (int r = 0; r < (rows > 2 ? 1 : 8) && p->depth >= 16; r++) fetch_a_row(ahead);
        tile(p, row, vector, rows, vectors);
    }
    for (; row + 2 <= p->rows; row += 2) {
        for (int r = 0; r < 5; r++) fetch_a_row(ahead);
        tile(p, row, vector, 2, vectors);
    }
    if (row < p->rows) tile(p, row, vector, 1, vectors);
}

static TARGET void multiply(Ahead *ahead, const Product p) {
    long vector = 0, width;
    /* With so few rows, only more vectors keep enough sums in flight. */
    for (; p.rows == 2 && vector + 5 <= p.vectors; vector += 5) panel(&p, ahead, vector, 2, 5);
    for (; vector < p.vectors; vector += width) {
        long left = p.vectors - vector;
        /* A panel of one vector is slow, so the last two share what is left. */
        width = left == MAX_VECTORS + 1 ? 2 : left < MAX_VECTORS ? left : MAX_VECTORS;
        if (width == 1) panel(&p, ahead, vector, 8, 1);
        else if (width == 2) panel(&p, ahead, vector, 6, 2);
        else if (width == 3 || MAX_VECTORS == 3) panel(&p, ahead, vector, REGISTERS == 32 ? 8 : 4, 3);
        else panel(&p, ahead, vector, 6, MAX_VECTORS);
    }
}
