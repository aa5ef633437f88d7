/* One-hot and binned inputs never become columns: each picks two neighbouring entries of a table.
 * So a column costs two vector additions, however many levels or bins it has. */

#define MOST_TOGETHER 4

typedef struct { float *entries; float size; int32_t column, is_ramp; } Table;
/* A row visits these neighbours while its sums stay in registers. */
typedef struct { int count; Table tables[MOST_TOGETHER]; } Group;

/* Adds a row's entries to its sums or, backward, its deltas to its entries. A row at the last
 * entry gives a share of 0 to the line after the table, so there must be one. */
INLINE void visit_part(const Group *group, const float *row, long span, long first, float *line,
                       const int vectors, const int is_backward) {
    vec parts[4];
    UNROLLED for (int j = 0; j < vectors; j++) parts[j] = AT(line + first + j * LANES);
    for (const Table *table = group->tables; table < group->tables + group->count; table++) {
        float position = row[table->column];
        position = position > 0 ? position : 0;
        position = position < table->size ? position : table->size;
        float *low = table->entries + (int32_t)position * span + first, *high = low + span;
        const float share = position - (int32_t)position;
        if (!table->is_ramp)
            UNROLLED for (int j = 0; j < vectors; j++)
                if (is_backward) AT(low + j * LANES) += parts[j];
                else parts[j] += AT(low + j * LANES);
        else
            UNROLLED for (int j = 0; j < vectors; j++)
                if (is_backward) AT(low + j * LANES) += (1 - share) * parts[j], AT(high + j * LANES) += share * parts[j];
                else parts[j] = parts[j] + (1 - share) * AT(low + j * LANES) + share * AT(high + j * LANES);
    }
    if (!is_backward) UNROLLED for (int j = 0; j < vectors; j++) AT(line + first + j * LANES) = parts[j];
}

/* Takes every row through the group, and empties it. */
INLINE void visit(const Block *b, Group *group, float *sums, const int is_backward) {
    const long outputs = b->layout->shapes[0].outputs, span = b->layout->shapes[0].out_span, count = b->count;
    for (long first = 0; first < outputs && group->count;) {
        const int is_wide = first + 3 * LANES < outputs;
        for (long row = 0; row < count; row++)
            if (is_wide) visit_part(group, b->rows[row], span, first, sums + row * span, 4, is_backward);
            else visit_part(group, b->rows[row], span, first, sums + row * span, 1, is_backward);
        first += (is_wide ? 4 : 1) * LANES;
    }
    group->count = 0;
}

INLINE void visit_lookups(const Block *b, float *tables, float *sums, const int is_backward) {
    const long span = b->layout->shapes[0].out_span, count = b->net->lookup_count;
    Group group;
    group.count = 0;
    for (long i = 0, first = 0; i < count; first += (b->net->lookups[i++].size + 1) * span) {
        const Lookup *lookup = b->net->lookups + i;
        if (!lookup->levels)
            group.tables[group.count++] = (Table){tables + first, lookup->size, lookup->column, lookup->is_ramp};
        if (lookup->levels || group.count == MOST_TOGETHER || i + 1 == count) visit(b, &group, sums, is_backward);
        if (!lookup->levels) continue;
        if (is_backward) embed_backward(b, lookup, b->packed + b->layout->table + first, sums, tables + first);
        else embed(b, lookup, tables + first, sums);
    }
}
