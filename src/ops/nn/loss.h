// What the losses share with their backward passes.
#ifndef TENON_OPS_LOSS_H
#define TENON_OPS_LOSS_H

#include "ops/tensor/selection.h"

// Numbered as in PyTorch.
enum { REDUCTION_NONE, REDUCTION_MEAN, REDUCTION_SUM };

typedef struct Targets {
    Tensor *classes; // in range
    Tensor *weights; // of those classes, widened
    Tensor *ignored;
} Targets;

// These read `self, target, weight, reduction, ignore_index`. The first checks the sizes.
int class_dim(Builder *b, const Call *c);
Targets read_targets(Builder *b, const Call *c, int dim);

#endif
