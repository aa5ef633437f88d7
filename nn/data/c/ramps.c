// Places numbers between the edges of their bins, with the bits that `np.interp` gives.
// Its search branches at every step, and so takes over twice as long on shuffled rows.

#include <stdint.h>

// There are at least two edges. A missing cell gets the position `middle`.
void ramps(double *cells, int64_t count, const double *edges, int64_t edge_count, double middle) {
    const double first = edges[0], last = edges[edge_count - 1];
    for (double *cell = cells; cell < cells + count; cell++) {
        const double x = *cell < first ? first : *cell;
        int64_t below = 0;
        for (int64_t left = edge_count - 1; left > 1; left -= left / 2) below += (edges[below + left / 2] <= x) * (left / 2);
        // The product must be rounded before the sum, even where one instruction could do both.
        volatile const double share = 1 / (edges[below + 1] - edges[below]) * (x - edges[below]);
        *cell = x != x ? middle : x >= last ? edge_count - 1 : share + below;
    }
}
