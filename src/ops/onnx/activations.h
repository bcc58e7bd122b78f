// ONNX's activations by name, as its recurrent layers choose them.
#pragma once

#include "ops/onnx/onnx.h"

typedef struct Activation {
    const char *name;
    // x is not a 16-bit float, and the numbers have its dtype.
    Tensor *(*apply)(Builder *b, Tensor *x, Tensor *const *numbers);
    int number_count; // of alpha and beta
    float defaults[2];
} Activation;

// Fails if there is none.
const Activation *find_activation(const char *name);
