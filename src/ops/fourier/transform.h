// Discrete Fourier transforms of any length along one dimension. Each result is row-major, and is
// multiplied by `scale`. Operands have float32 or float64 parts, and the length is at least 1.
#pragma once

#include "ops/table/table.h"

typedef enum Direction { FORWARD, INVERSE } Direction;

Tensor *transform_complex(Builder *b, Tensor *x, int dim, Direction direction, double scale);
// The first n / 2 + 1 frequencies of a real signal.
Tensor *transform_real(Builder *b, Tensor *x, int dim, double scale);
// The inverse transform: a real signal of `length` elements from that many frequencies.
Tensor *transform_to_real(Builder *b, Tensor *half, int dim, int64_t length, double scale);

// x cut short along `dim`, or continued with zeros.
Tensor *with_length(Builder *b, Tensor *x, int dim, int64_t length);
