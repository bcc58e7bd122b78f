// What resampling shares with its gradient: where in the input each element of the output lies.
#pragma once

#include "ops/table/table.h"

enum { MAX_RESAMPLED = 3, MAX_TAPS = 4 };

typedef struct Axis {
    int dim;
    int64_t input;
    int64_t output;
    double factor; // that the caller gave, or else zero
} Axis;

// An element of the output is the sum of the input's elements at these positions, by these weights.
typedef struct Taps {
    int count;
    Tensor *positions[MAX_TAPS];
    Tensor *weights[MAX_TAPS];
} Taps;

// The scale factor of the i-th resampled dimension, from the parameters that FACTORS_1 and the
// others declare. Zero if there is none.
double factor_argument(Builder *b, const Call *c, int i);

// Whether no dimension changes its size.
bool keeps_sizes(const Axis *axes, int count);

// The CPU has a second kernel for nearest neighbours, which goes "by pixel", as all of CUDA's do.
// This is the axis as such a kernel sees it, since it ignores some factors.
Axis axis_by_pixel(const Builder *b, const Call *c, Axis axis);
// Whether each element comes the same number of times.
bool only_repeats(const Axis *axis, bool is_exact);
Tensor *nearest_positions(Builder *b, const Axis *axis, DType dtype, bool is_exact, bool by_pixel);

// Both have the dtype and the rank of x, which is not a 16-bit float.
Taps linear_taps(Builder *b, const Tensor *x, const Axis *axis, bool aligns_corners);
Taps cubic_taps(Builder *b, const Tensor *x, const Axis *axis, bool aligns_corners);
// Only the weights, for a place that lies `fraction` of the way from the second tap to the third.
Taps cubic_weights(Builder *b, Tensor *fraction);
// Linear interpolation that keeps the size, on the CPU. Eager still adds a neighbour times zero,
// which turns an infinity into NaN.
Tensor *linear_in_same_size(Builder *b, Tensor *x);

#define FACTORS_1 "float? scales=None)"
#define FACTORS_2 "float? scales_h=None, float? scales_w=None)"
#define FACTORS_3 "float? scales_d=None, " FACTORS_2
