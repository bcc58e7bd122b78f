// ONNX's operators, as rows of the table. Their specification is ONNX's, and most are a few of
// PyTorch's, by APPLY.
//
// A row has the operator's inputs, and after a `*` its attributes, with the specification's names
// and defaults. What is an attribute in one opset and an input in another is one parameter, before
// the `*`, of a type that takes both: `Ints`, `Floats` or `Operand`. A call with an attribute that
// the row lacks is refused, so nothing is ever ignored by accident.
//
// No ONNX operator writes an operand, and strides mean nothing to it. Where there are several
// outputs, the row is SOME, and the lowering gives a tuple of at least those that the node has.
// Names that start with `_` are the loader's own (src/format/onnx).
#pragma once

#include "ops/builtin/builtin.h"
#include "ops/onnx/dtypes.h"
#include "value/known.h"

// The version of the node's domain that the model imports.
int64_t opset_of(const Call *c);
// Whether the node has the output at this place, counted from 0.
static inline bool wants_output(const Call *c, int place) {
    return place < c->node->outputs.count;
}
// Whether the node is this operator, such as "Conv". `name_has` would take "ConvInteger" too.
bool is_operator(const Call *c, const char *type);

// An attribute that names a type. Gives up on one that Tenon lacks.
DType type_argument(Builder *b, const Call *c, const char *name, DType otherwise);

typedef struct Floats {
    double *items;
    int count;
} Floats;

// Like ints_argument, these are decisions. They take a number, a list or a tensor.
Floats floats_argument(Builder *b, const Call *c, const char *name);
double float_argument(Builder *b, const Call *c, const char *name);
// A dimension of x, which fails if x has none.
int axis_of(Builder *b, const Call *c, const char *name, const Tensor *x);
// The place of a string attribute among these words, which spaces separate. Fails for any other.
int choice_argument(const Call *c, const char *name, const char *choices);

// A list of ints that came from shapes, as an operand for APPLY.
Value ints_value(Builder *b, const int64_t *items, int count);
// The only element of x as a number, if it is known now. Otherwise x, without its dimensions.
Tensor *as_single(Builder *b, Tensor *x);
// A vector of int64 that came from shapes.
Tensor *vector_of_sizes(Builder *b, const int64_t *sizes, int count);
// Fails unless x has these sizes, with a message that calls it `name`. A NULL passes.
void require_sizes(Builder *b, const char *name, const Tensor *x, Layout sizes);
