// A contraction as a batch of matrix products, in a nest with one tile (target/nest.h). A factor
// that is a matrix where it lies is used there. Any other, such as the windows of an image, is
// first copied to scratch memory by a slice of the kernel. Likewise the sums go straight to their
// buffer, or else a slice runs the epilogue on them.
#pragma once

#include "target/code.h"

// NULL if the contraction is better left a reduction.
Code *product_schedule(Scheduling *scheduling, const Kernel *k);
