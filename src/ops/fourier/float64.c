// The butterflies for complex128: four lines at a time.
#include "ops/fourier/lines.h"

#define TRANSFORM transform_float64
enum { LANES = 4 };
typedef double Real;
typedef Real Vector __attribute__((vector_size(VECTOR_BYTES)));
typedef Vector Unaligned __attribute__((aligned(sizeof(Real)), may_alias));

// Lanes from 4 on are those of y.
#define PICK __builtin_shufflevector
#define EVENS(x, y) PICK(x, y, 0, 2, 4, 6)
#define ODDS(x, y) PICK(x, y, 1, 3, 5, 7)
#define FIRST_PAIRS(x, y) PICK(x, y, 0, 4, 1, 5)
#define LAST_PAIRS(x, y) PICK(x, y, 2, 6, 3, 7)

// Exchanges single numbers between rows, and then pairs of them.
INLINED void transpose_square(Vector *rows) {
    Vector ones[LANES];
    UNROLLED for (int i = 0; i < LANES; i += 2) {
        ones[i] = PICK(rows[i], rows[i + 1], 0, 4, 2, 6);
        ones[i + 1] = PICK(rows[i], rows[i + 1], 1, 5, 3, 7);
    }
    UNROLLED for (int i = 0; i < LANES / 2; i++) {
        rows[i] = PICK(ones[i], ones[i + 2], 0, 1, 4, 5);
        rows[i + 2] = PICK(ones[i], ones[i + 2], 2, 3, 6, 7);
    }
}

#include "ops/fourier/butterflies.h"
