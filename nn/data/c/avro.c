// Finds the cells in a block of Avro records. fastavro is the reference, and names what is wrong.

#include <stdint.h>
#include <string.h>

// A type is a run of numbers: its kind, the run's length, and then its size or its inner types.
enum { NOTHING, BOOLEAN, LONG, FLOAT, DOUBLE, BYTES, FIXED, ENUM, UNION, RECORD, ARRAY };

typedef struct {
    const uint8_t *start, *next, *end;
} Block;

// The size is -1 for a null. Bytes have as their value the offset of the first, from `start`.
typedef struct {
    int64_t value, size;
} Cell;

static inline int read_long(Block *block, int64_t *value) {
    uint64_t bits = 0;
    for (int shift = 0; shift < 64 && block->next < block->end; shift += 7) {
        uint8_t byte = *block->next++;
        bits |= (uint64_t)(byte & 0x7F) << shift;
        if (byte < 0x80) {
            *value = (int64_t)(bits >> 1 ^ -(bits & 1));
            return 1;
        }
    }
    return 0;
}

static inline int read_bytes(Block *block, int64_t size, Cell *cell) {
    if (size < 0 || size > block->end - block->next) return 0;
    *cell = (Cell){block->next - block->start, size};
    block->next += size;
    return 1;
}

static int read_nested(Block *block, const int64_t *type);

// Returns 0 if the block holds no value of this type here.
static inline int read_cell(Block *block, const int64_t *type, Cell *cell) {
    int64_t number;
    if (type[0] == UNION) {
        const int64_t *last = type + type[1];
        if (!read_long(block, &number) || number < 0) return 0;
        for (type += 2; number-- && type < last;) type += type[1];
        if (type == last) return 0;
    }
    *cell = (Cell){0, 0};
    switch (type[0]) {
        case NOTHING: return cell->size = -1, 1;
        case LONG: return read_long(block, &cell->value);
        case ENUM: return read_long(block, &cell->value) && (uint64_t)cell->value < (uint64_t)type[2];
        case BYTES: return read_long(block, &number) && read_bytes(block, number, cell);
        case FIXED: return read_bytes(block, type[2], cell);
        case BOOLEAN:
            if (!read_bytes(block, 1, cell)) return 0;
            return cell->value = block->next[-1] != 0, 1;
        case FLOAT:
            if (!read_bytes(block, 4, cell)) return 0;
            return memcpy(&cell->value, block->next - 4, 4), 1;
        case DOUBLE:
            if (!read_bytes(block, 8, cell)) return 0;
            return memcpy(&cell->value, block->next - 8, 8), 1;
        default: return read_nested(block, type);
    }
}

// Passes over a record, or an array of records. A map is an array of keys and values.
static int read_nested(Block *block, const int64_t *type) {
    Cell cell;
    int64_t items = 1, size;
    if (type[0] == UNION) return 0;
    do {
        if (type[0] == ARRAY) {
            if (!read_long(block, &items) || items == INT64_MIN) return 0;
            if (items < 0 && (items = -items, !read_long(block, &size))) return 0;
        }
        const uint8_t *before = NULL;  // Items without bytes, such as nulls, may be countless.
        for (int64_t item = 0; item < items && before != block->next; item++) {
            before = block->next;
            for (const int64_t *inner = type + 2; inner < type + type[1]; inner += inner[1])
                if (!read_cell(block, inner, &cell)) return 0;
        }
    } while (type[0] == ARRAY && items);
    return 1;
}

// Puts a field's cells in `cells` from its entry in `places` on, unless that is -1.
// Returns the offset after these records, or -1 if they are damaged.
int64_t find_cells(const uint8_t *data, int64_t offset, int64_t size, int64_t rows,
                   const int64_t *record, const int64_t *places, Cell *cells) {
    Block block = {data + offset, data + offset, data + size};
    Cell unwanted;
    for (int64_t row = 0; row < rows; row++) {
        const int64_t *place = places;
        for (const int64_t *type = record + 2; type < record + record[1]; type += type[1], place++)
            if (!read_cell(&block, type, *place < 0 ? &unwanted : cells + *place + row)) return -1;
    }
    return block.next - data;
}
