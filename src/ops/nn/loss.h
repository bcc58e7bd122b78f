// What the losses share with their backward passes.
#pragma once

#include "ops/tensor/selection.h"

// Numbered as in PyTorch.
enum { REDUCTION_NONE, REDUCTION_MEAN, REDUCTION_SUM };

typedef struct Targets {
    Tensor *classes; // in range
    Tensor *weights; // of those classes, widened
    Tensor *ignored;
} Targets;

// `nll_loss` takes rows and `nll_loss2d` images. Fails if `self` has the wrong rank for the name.
void check_likelihood_rank(const Call *c);
// Checks `self`, `target` and `weight`, and gives the dimension that runs over the classes.
int class_dim(Builder *b, const Call *c);
Targets read_targets(Builder *b, const Call *c, int dim);
