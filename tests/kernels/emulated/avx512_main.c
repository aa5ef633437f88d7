/* The AVX-512 kernel on a bare emulated PC. `cases.h` describes some networks, whose weights and rows
 * are in `given`. Their gradients leave in hex through the emulator's console. */
#include "avx512.c"

#define FREE 0x3000000

typedef struct { Network net; long weights, rows; } Case;
#include "cases.h"
extern const float GIVEN[];
__asm__(".pushsection .rodata; .balign 4; GIVEN: .incbin \"given\"; .popsection");

/* All that the kernel needs of a C library. */
void *memset(void *to, int byte, size_t size) {
    void *at = to;
    __asm__ volatile("rep stosb" : "+D"(at), "+c"(size) : "a"(byte) : "memory");
    return to;
}

void *memcpy(void *to, const void *from, size_t size) {
    void *at = to;
    __asm__ volatile("rep movsb" : "+D"(at), "+S"(from), "+c"(size) : : "memory");
    return to;
}

float logf(float x) {
    __asm__("fldln2; fxch; fyl2x" : "+t"(x) : : "st(7)");
    return x;
}

static void put(char letter) { __asm__ volatile("outb %0, $0xE9" : : "a"(letter)); }

__attribute__((section(".entry"))) void start(void) {
    const float *given = GIVEN;
    for (const Case *c = CASES; c < CASES + sizeof CASES / sizeof *c; c++) {
        int64_t sizes[2], index[c->rows];
        for (long row = 0; row < c->rows; row++) index[row] = row;
        measure_avx512(&c->net, sizes);
        float *packed = memset((void *)FREE, 0, 4 * sizes[0]), *scratch = packed + sizes[0];
        double *sums = (double *)(scratch + sizes[1]);
        pack_avx512(&c->net, given, packed);
        const Rows rows = {given + c->weights, index, c->rows, 0, c->rows};
        gradients_avx512(&c->net, packed, &rows, 1, scratch, sums, 0);
        given += c->weights + c->rows * c->net.row_width;
        put('\n'), put('=');
        for (long i = 0; i < c->weights + 2; i++) {
            const union { float number; uint32_t bits; } sum = {sums[i]};
            for (int shift = 28; shift >= 0; shift -= 4) put("0123456789abcdef"[sum.bits >> shift & 15]);
        }
        put('\n');
    }
}
