// A packed sequence is a batch of sequences without their padding. The sequences are in order of
// falling length. `data` has the first step of each, then the second step of each that has one, and
// so on, and `batch_sizes` says how many rows each step has:
//
//     a0 a1 a2
//     b0 b1        data: a0 b0 c0  a1 b1  a2        batch_sizes: 3 2 1
//     c0
#pragma once

#include "ops/table/table.h"

// The row of `data` at which each step starts, and then the row after the last step. These are
// decisions, so other lengths get another plan.
Ints starts_of_steps(Builder *b, const Tensor *data, Tensor *batch_sizes);
