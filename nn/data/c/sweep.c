// Takes a column's statistics in one sweep. `_swept_by_numpy` in profile/numbers.py is the reference.

#include <math.h>
#include <stdint.h>
#include <string.h>

enum { MOST_BUCKETS = 1024, SLOT_BITS = 13, SLOTS = 1 << SLOT_BITS, HEADS = 512 };

// Python declares the same fields, as `_SWEPT`.
typedef struct {
    uint64_t shift, buckets;
    double low, high;
    uint64_t sums[HEADS][2];  // Of the mantissas and their squares, for each sign and exponent.
    uint64_t keys[MOST_BUCKETS + 1], counts[MOST_BUCKETS + 1];
} Swept;

// A slot holds the number of a bucket plus one, or 0 if it is free.
static inline void count(Swept *swept, uint16_t *slots, uint64_t key, uint64_t rows) {
    uint64_t slot = key * 0x9E3779B97F4A7C15 >> (64 - SLOT_BITS);
    for (; slots[slot]; slot = (slot + 1) % SLOTS) {
        if (swept->keys[slots[slot] - 1] == key) {
            swept->counts[slots[slot] - 1] += rows;
            return;
        }
    }
    swept->keys[swept->buckets] = key;
    swept->counts[swept->buckets] = rows;
    slots[slot] = ++swept->buckets;
}

static void coarsen(Swept *swept, uint16_t *slots) {
    while (swept->buckets > MOST_BUCKETS) {
        // The last 29 bits of a widened float tell no two values apart.
        uint64_t buckets = swept->buckets, lost = swept->shift < 30 ? 30 - swept->shift : 1;
        memset(slots, 0, SLOTS * sizeof *slots);
        swept->buckets = 0;
        swept->shift += lost;
        for (uint64_t n = 0; n < buckets; n++)
            count(swept, slots, swept->keys[n] >> lost, swept->counts[n]);
    }
}

// Takes at most 65,536 cells, whose squares then add up within 64 bits.
void sweep(const float *restrict cells, int64_t rows, Swept *restrict swept) {
    uint16_t slots[SLOTS] = {0};
    float low = INFINITY, high = -INFINITY;
    for (int64_t row = 0; row < rows; row++) {
        float value = cells[row] + 0.0f;  // This turns -0 into 0.
        if (isnan(value)) continue;
        low = value < low ? value : low;
        high = value > high ? value : high;

        uint32_t bits;
        memcpy(&bits, &value, sizeof bits);
        uint64_t mantissa = (bits & 0x7FFFFF) | (uint32_t)((bits & 0x7F800000) != 0) << 23;
        swept->sums[bits >> 23][0] += mantissa;
        swept->sums[bits >> 23][1] += mantissa * mantissa;

        double widened = value;
        uint64_t key;
        memcpy(&key, &widened, sizeof key);
        key ^= -(key >> 63) | 1ULL << 63;
        count(swept, slots, key >> swept->shift, 1);
        if (swept->buckets > MOST_BUCKETS) coarsen(swept, slots);
    }
    swept->low = low;
    swept->high = high;
}
