/* One-hot and binned inputs never become columns: each picks two neighbouring entries of a table.
 * So a column costs two vector additions, however many levels or bins it has. */

/* Adds each row's entries to its sums or, backward, its deltas to its entries. A row at the last
 * entry gives a share of 0 to the line after the table, so there must be one. */
INLINE void visit(const Block *b, const Lookup *lookup, float *table, float *sums, const int is_backward) {
    const long outputs = b->layout->shapes[0].outputs, span = b->layout->shapes[0].out_span, count = b->count;
    const int size = lookup->size, column = lookup->column;
    int32_t entries[MAX_BLOCK], is_between = 0;
    float shares[MAX_BLOCK];
    for (long row = 0; row < count; row++) {
        float position = b->rows[row][column];
        position = position > 0 ? position < size ? position : size : 0;
        entries[row] = (int32_t)position * span;
        is_between |= (shares[row] = position - (int32_t)position) > 0;
    }
    for (long row = 0; row < count && is_between; row++) {
        float *low = table + entries[row], *high = low + span, *line = sums + row * span, share = shares[row];
        for (long o = 0; o < outputs; o += LANES) {
            const vec part = AT(line + o);
            if (is_backward) AT(low + o) += (1 - share) * part, AT(high + o) += share * part;
            else AT(line + o) = part + (1 - share) * AT(low + o) + share * AT(high + o);
        }
    }
    for (long row = 0; row < count && !is_between; row++) {
        float *entry = table + entries[row], *line = sums + row * span;
        for (long o = 0; o < outputs; o += LANES)
            if (is_backward) AT(entry + o) += AT(line + o);
            else AT(line + o) += AT(entry + o);
    }
}

INLINE void visit_lookups(const Block *b, float *tables, float *sums, const int is_backward) {
    const long span = b->layout->shapes[0].out_span;
    for (long i = 0, first = 0; i < b->net->lookup_count; first += (b->net->lookups[i++].size + 1) * span) {
        const Lookup *lookup = b->net->lookups + i;
        if (!lookup->levels) visit(b, lookup, tables + first, sums, is_backward);
        else if (is_backward) embed_backward(b, lookup, b->packed + b->layout->table + first, sums, tables + first);
        else embed(b, lookup, tables + first, sums);
    }
}
