// Elements of a tensor that the trace can tell without running anything. An ONNX file computes its
// shapes as small tensors. Reading those here leaves their primitives dead, so no kernel is made
// for them and no region ends.
#pragma once

#include "value/tensor.h"

// FIXED_ONLY takes elements that are the same in every call of the plan. The other takes those of
// small inputs too, as run-time scalars.
typedef enum Knowledge { FIXED_ONLY, FROM_INPUTS } Knowledge;

// x's elements in row-major order, as uniform primitives. NULL if one is not known, or if finding
// it would take long.
const Prim *known_elements(Builder *b, const Tensor *x, Knowledge knowledge);
// The same from inputs too. If they are not known, the region ends, and they are in the next.
const Prim *needed_elements(Builder *b, const Tensor *x);
// A row-major tensor of these uniform primitives.
Tensor *tensor_of_elements(Builder *b, const Prim *elements, const Layout *layout);
// If x may be a shape, because it is small and its elements are fixed, a tensor that is made of
// just those elements. Otherwise x. Every operator's results and every check pass through this.
//
// Only an ONNX graph has shapes in tensors. In any other, folding would just give short inputs
// other kernels than long ones, so nothing is folded.
Tensor *folded(Builder *b, Tensor *x);
