// The butterflies for complex64: eight lines at a time.
#include "ops/fourier/lines.h"

#define TRANSFORM transform_float32
enum { LANES = 8 };
typedef float Real;
typedef Real Vector __attribute__((vector_size(VECTOR_BYTES)));
typedef Vector Unaligned __attribute__((aligned(sizeof(Real)), may_alias));

// Lanes from 8 on are those of y.
#define PICK __builtin_shufflevector
#define EVENS(x, y) PICK(x, y, 0, 2, 4, 6, 8, 10, 12, 14)
#define ODDS(x, y) PICK(x, y, 1, 3, 5, 7, 9, 11, 13, 15)
#define FIRST_PAIRS(x, y) PICK(x, y, 0, 8, 1, 9, 2, 10, 3, 11)
#define LAST_PAIRS(x, y) PICK(x, y, 4, 12, 5, 13, 6, 14, 7, 15)

// Exchanges single numbers between rows, then pairs of them, and then fours.
INLINED void transpose_square(Vector *rows) {
    Vector ones[LANES];
    Vector twos[LANES];
    UNROLLED for (int i = 0; i < LANES; i += 2) {
        ones[i] = PICK(rows[i], rows[i + 1], 0, 8, 1, 9, 4, 12, 5, 13);
        ones[i + 1] = PICK(rows[i], rows[i + 1], 2, 10, 3, 11, 6, 14, 7, 15);
    }
    UNROLLED for (int i = 0; i < LANES; i += 2) {
        int upper = i / 4 * 4 + i % 4 / 2;
        twos[i] = PICK(ones[upper], ones[upper + 2], 0, 1, 8, 9, 4, 5, 12, 13);
        twos[i + 1] = PICK(ones[upper], ones[upper + 2], 2, 3, 10, 11, 6, 7, 14, 15);
    }
    UNROLLED for (int i = 0; i < LANES / 2; i++) {
        rows[i] = PICK(twos[i], twos[i + 4], 0, 1, 2, 3, 8, 9, 10, 11);
        rows[i + 4] = PICK(twos[i], twos[i + 4], 4, 5, 6, 7, 12, 13, 14, 15);
    }
}

#include "ops/fourier/butterflies.h"
