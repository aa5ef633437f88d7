/* The next block's rows. A processor drops requests past the few that memory serves at once, so
 * they are made a piece at a time, all through the work on this block. */

#define PIECE 128 /* floats */

typedef struct { const float **next, **end; long width, done; } Ahead;

INLINE void fetch_pieces(Ahead *ahead, int count) {
    for (; count > 0 && ahead->next < ahead->end; count--) {
        const float *piece = *ahead->next + ahead->done;
        const long left = ahead->width - ahead->done;
        if (left > PIECE) ahead->done += PIECE;
        else ahead->next++, ahead->done = 0;
        UNROLLED for (int i = 0; i < PIECE; i += 16) {
            __builtin_prefetch(piece + i, 0, 2);
            if (i % 32 && i + 16 >= left) break;
        }
    }
}
