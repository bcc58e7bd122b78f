// What the special functions share.
#pragma once

#include "ops/table/table.h"

enum { MOST_TERMS = 24 };

typedef struct FitTerms {
    double centre;
    int count;
    double terms[MOST_TERMS]; // of the powers of v - centre, lowest first
} FitTerms;

// A function of v as a polynomial, with as many terms as each dtype needs. coefficients.h has them.
typedef struct Fit {
    FitTerms float32;
    FitTerms float64;
} Fit;

Tensor *evaluate_fit(Builder *b, const Fit *fit, Tensor *v);
// Eager has many of these functions only for float32 and float64.
void refuse_narrow_floats(const Call *c);
