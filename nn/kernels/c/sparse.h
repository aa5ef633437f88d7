/* The product where A has many zeros: each row visits only the lines of B that its marks name. */

#define MARK_BITS 64
#define MARKED_ROWS 256
#define WIDEST_SPARSE (LANES == 16 ? 8 : 12)

/* Bit k of a row's marks says that its k-th float is not zero. A's rows lie along memory. */
INLINE void sparse_panel(const Product *p, Ahead *ahead, const uint64_t *marks, long vector, const int vectors) {
    vec lines[MARK_BITS * 12] __attribute__((aligned(64)));
    copy_panel(p, vector, vectors, lines);
    const long column = vector * LANES, a_row = p->a_row, c_row = p->c_row, start_row = p->start_row;
    const float *a = p->a, *start = p->start;
    float *c = p->c + column;
    for (long row = 0, rows = p->rows; row < rows; row++, a += a_row, c += c_row) {
        vec sums[12];
        UNROLLED for (int j = 0; j < vectors; j++) sums[j] = splat(0);
        UNROLLED for (int j = 0; j < vectors * LANES; j += 16) __builtin_prefetch(c + c_row + j);
        if (row % 8 == 0) fetch_rows(ahead, 1);
        for (uint64_t bits = marks[row]; bits; bits &= bits - 1) {
            const long k = __builtin_ctzll(bits);
            const vec *line = lines + k * vectors;
            __asm__("" : "+r"(line)); /* Or GCC computes each vector's address afresh. */
            UNROLLED for (int j = 0; j < vectors; j++) sums[j] += a[k] * line[j];
        }
        if (start)
            UNROLLED for (int j = 0; j < vectors; j++) sums[j] += AT(start + row * start_row + column + j * LANES);
        UNROLLED for (int j = 0; j < vectors; j++) AT(c + j * LANES) = sums[j];
    }
}

static TARGET void multiply_sparse(const Product *whole, Ahead *ahead) {
    uint64_t marks[MARKED_ROWS];
    float turned[MARKED_ROWS * MARK_BITS] __attribute__((aligned(64)));
    for (long first = 0; first < whole->rows; first += MARKED_ROWS) {
        Product p = *whole;
        p.rows = p.rows - first < MARKED_ROWS ? p.rows - first : MARKED_ROWS;
        p.a += first * p.a_row, p.c += first * p.c_row;
        if (p.start) p.start += first * p.start_row;
        if (p.a_step != 1) {
            transpose(p.a, p.a_step, turned, MARK_BITS, p.depth, p.rows);
            p.a = turned, p.a_row = MARK_BITS;
        }
        for (long row = 0; row < p.rows; row++) {
            uint64_t bits = 0;
            for (long k = 0; k < p.depth; k += LANES) bits |= lane_bits(AT(p.a + row * p.a_row + k) != 0) << k;
            marks[row] = bits & ~0ull >> (MARK_BITS - p.depth);
        }
        long vector = 0;
        for (long panels = (p.vectors + WIDEST_SPARSE - 1) / WIDEST_SPARSE; panels > 0; panels--) {
            const long width = (p.vectors - vector) / panels;
#define WIDTH(n) case n: if (n <= WIDEST_SPARSE) sparse_panel(&p, ahead, marks, vector, n); break
            switch (width) { WIDTH(4); WIDTH(5); WIDTH(6); WIDTH(7); WIDTH(8);
                             WIDTH(9); WIDTH(10); WIDTH(11); WIDTH(12); }
            vector += width;
        }
    }
}
