/* The gradient of a 41-70-34-1 network, for an emulated CPU: weights and rows in, sums out. */
#include <stdio.h>
#include <stdlib.h>

#include "portable.c"

enum { WEIGHTS = 42 * 70 + 71 * 34 + 35, ROWS = 99, WIDTH = 43 };

int main(void) {
    static float given[WEIGHTS + ROWS * WIDTH];
    static double sums[WEIGHTS + 2];
    const Layer layers[] = {{70, RELU, 0}, {34, RELU, 0}, {1, SIGMOID, 0}};
    const Network net = {3, 41, 0, LOGISTIC, 0, 41, WIDTH, layers, NULL};
    int64_t index[ROWS], sizes[2];
    for (int row = 0; row < ROWS; row++) index[row] = row;
    if (!fread(given, sizeof given, 1, stdin)) return 1;
    measure_portable(&net, sizes);
    float *packed = calloc(sizes[0], sizeof(float)), *scratch = calloc(sizes[1], sizeof(float));
    pack_portable(&net, given, packed);
    const Rows rows = {given + WEIGHTS, index, ROWS, 0, ROWS};
    gradients_portable(&net, packed, &rows, 1, scratch, sums, 0);
    return !fwrite(sums, sizeof sums, 1, stdout);
}
