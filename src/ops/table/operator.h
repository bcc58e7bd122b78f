// Operators: how the tracer finds one by name and applies it to values.
#pragma once

#include "ops/table/effects.h"
#include "value/value.h"

typedef struct Overloads Overloads;

// The table's rows for a name such as "aten::add" or "aten::add_", or NULL if it has none.
const Overloads *operator_find(RowFinder *finder, const char *name);
bool operator_exists(const char *name);

// Applies the first overload that accepts the arguments, and gives a value for each of the node's
// outputs. It fails with TENON_ERROR_TYPE if none does, with TENON_ERROR_UNSUPPORTED if the
// lowering gives up, and otherwise as eager would. A failure changes no value.
// `declared` is the type of the first output.
Values operator_apply(Builder *b, const Overloads *overloads, const Node *node, TypeKind declared,
                      Values arguments);
