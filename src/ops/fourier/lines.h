// The fast Fourier transform of each line of a tensor along one dimension, as a builtin.
//
// Several lines are transformed at once, one in each lane of a vector. So the butterflies are those
// of the textbook, with no shuffles in them, and any mix of radices is as fast as any other. The
// lengths that do not suit this are reduced to some that do in transform.c.
#pragma once

#include "base/inlined.h"
#include "ops/builtin/builtin.h"

// A butterfly takes time in the square of its radix.
enum { LARGEST_RADIX = 127, MOST_PASSES = 48 };

typedef enum LineForm { COMPLEX_TO_COMPLEX, REAL_TO_HALF, HALF_TO_REAL } LineForm;

// The *half* of a spectrum is its first n / 2 + 1 frequencies, from which the others follow if the
// signal is real. For the two real forms n is even, and the direction is the obvious one.
//
// The operands are the tensor, the n roots of unity exp(-2 pi i k / n), a float by which to
// multiply the result, and the dense weights of a Job (transform.c) or None. The result is
// row-major.
enum { LINES_DIM, LINES_FORM, LINES_IS_INVERSE };
void run_lines(const BuiltinCall *call);

// Whether the length has no prime factor above LARGEST_RADIX.
bool has_small_factors(int64_t length);

// ---- Between lines.c and the two copies of butterflies.h ----

// Where the numbers of each line are, counted in real numbers. A real line is taken as half as many
// complex elements.
typedef struct Lines {
    void *data;
    Layout starts;
    int64_t step;  // from one element to the next
    int64_t gap;   // from a real part to the imaginary one
    int64_t count; // of elements
} Lines;

typedef struct Transform {
    LineForm form;
    Lines from;
    Lines to;
    int64_t line_count;
    int64_t length; // of the complex transform: n, or n / 2 for a real form
    int radices[MOST_PASSES];
    int pass_count;
    const void *roots;
    int64_t root_step;    // between those for `length`
    const int64_t *order; // where each element of the result is after the passes
    double scale;
    const void *before; // weights, or NULL
    const void *after;
} Transform;

// Each task is as many lines as a vector has lanes. An element of the scratch memory is two
// vectors.
enum { VECTOR_BYTES = 32 };
void transform_float32(int64_t first, int64_t last, char *scratch, const void *transform);
void transform_float64(int64_t first, int64_t last, char *scratch, const void *transform);

#define UNROLLED _Pragma("GCC unroll 8")
