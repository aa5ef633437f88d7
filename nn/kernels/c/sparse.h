/* The product where A has many zeros: each row visits only the lines of B that its marks name. */

#define MARK_BITS 64
#define MARKED_ROWS 192
#define WIDEST_SPARSE (LANES == 16 ? 8 : 12)

/* Bit k of a row's marks says that its k-th float is not zero. Vectors run along A's memory. */
INLINE void mark(const Product *p, const float *a, long rows, uint64_t *marks) {
    const uint64_t within_depth = ~0ull >> (MARK_BITS - p->depth);
    for (long row = 0; p->a_step == 1 && row < rows; row++) {
        uint64_t bits = 0;
        for (long k = 0; k < p->depth; k += LANES) bits |= lane_bits(AT(a + row * p->a_row + k) != 0) << k;
        marks[row] = bits & within_depth;
    }
    for (long row = 0; p->a_step != 1 && row < rows; row += LANES) {
        uvec low = {0}, high = {0}; /* A true comparison is -1. */
        for (long k = p->depth - 1; k >= 32; k--) high += high - (uvec)(AT(a + k * p->a_step + row) != 0);
        for (long k = p->depth > 32 ? 31 : p->depth - 1; k >= 0; k--)
            low += low - (uvec)(AT(a + k * p->a_step + row) != 0);
        for (int i = 0; i < LANES; i++) marks[row + i] = (uint64_t)high[i] << 32 | low[i];
    }
}

INLINE void sparse_panel(const Product *p, Ahead *ahead, const uint64_t *marks, long first, long rows,
                         long vector, const int vectors) {
    const long column = vector * LANES, a_step = p->a_step, b_row = p->b_row;
    for (long row = first; row < first + rows; row++) {
        const float *a = p->a + row * p->a_row, *b = p->b + column;
        float *c = p->c + row * p->c_row + column;
        vec sums[12];
        UNROLLED for (int j = 0; j < vectors; j++) sums[j] = splat(0);
        UNROLLED for (int j = 0; j < vectors * LANES; j += 16) __builtin_prefetch(c + j);
        if (row % 8 == 0) fetch_rows(ahead, 1);
        for (uint64_t bits = marks[row - first]; bits; bits &= bits - 1) {
            const long k = __builtin_ctzll(bits);
            const float *line = b + k * b_row;
            __asm__("" : "+r"(line)); /* Or GCC computes each vector's address afresh. */
            UNROLLED for (int j = 0; j < vectors; j++) sums[j] += a[k * a_step] * AT(line + j * LANES);
        }
        if (p->start)
            UNROLLED for (int j = 0; j < vectors; j++) sums[j] += AT(p->start + row * p->start_row + column + j * LANES);
        UNROLLED for (int j = 0; j < vectors; j++) AT(c + j * LANES) = sums[j];
    }
}

static TARGET void multiply_sparse(const Product *p, Ahead *ahead) {
    uint64_t marks[MARKED_ROWS];
    for (long first = 0; first < p->rows; first += MARKED_ROWS) {
        const long rows = p->rows - first < MARKED_ROWS ? p->rows - first : MARKED_ROWS;
        mark(p, p->a + first * p->a_row, rows, marks);
        long vector = 0;
        for (long panels = (p->vectors + WIDEST_SPARSE - 1) / WIDEST_SPARSE; panels > 0; panels--) {
            const long width = (p->vectors - vector) / panels;
#define WIDTH(n) case n: if (n <= WIDEST_SPARSE) sparse_panel(p, ahead, marks, first, rows, vector, n); break
            switch (width) { WIDTH(4); WIDTH(5); WIDTH(6); WIDTH(7); WIDTH(8); WIDTH(9); WIDTH(10); WIDTH(11); WIDTH(12); }
            vector += width;
        }
    }
}
