// Functions of single elements that loop for as long as their values need, which a kernel cannot.
#pragma once

#include "ops/builtin/builtin.h"

// Arrays of float64 or of int64, side by side.
typedef struct Elements {
    const Scalar *x;
    const Scalar *y; // NULL for a function of one operand
    Scalar *results;
    const BuiltinCall *call;
} Elements;

// Sets the results from `first` up to `last`.
typedef void ElementLoop(Elements elements, int64_t first, int64_t last);

// For a lowering. Calls the builtin on x and y, which may be NULL, after broadcasting them and
// making them float64 or int64. So is the result.
Tensor *call_on_elements(Builder *b, Builtin builtin, const char *reason, Tensor *x, Tensor *y);
// For that builtin's `run`. Shares the elements among the threads.
void run_on_elements(const BuiltinCall *call, ElementLoop *loop);
