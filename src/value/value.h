// Values as the tracer sees them. Strings and the structure of lists are simply known; numbers and
// tensors are primitives, whose values only a run will give.
#pragma once

#include "value/tensor.h"

// A loop of fixed length is unrolled up to this. A list up to this long is read whole, so that a
// loop over it can be.
enum { LONGEST_UNROLLED = 32 };

// A zeroed Value is None.
typedef struct Value {
    Kind kind;
    union {
        Tensor *tensor; // numbers too
        const char *string;
        struct List *list; // tuples too, and dicts as in a Datum
        int opaque;        // its source
    };
} Value;

typedef ARRAY(Value) Values;

// Reading the items of a list that comes from a source ties the plan to its length. So such a list
// stays closed until all of it is needed, and meanwhile `items` has only what has been appended. A
// loop that collects results, or walks a long list, then has one plan.
typedef struct List {
    Values items;
    int source; // or NONE
    bool is_closed;
    const ListObject *constant; // of the Graph, if it is one
    int live_out;               // see trace/live_outs.h
} List;

// Reads a variable of the running call, or a constant of the Graph.
Value value_of_variable(Builder *b, int variable, const Datum *datum);
Value value_of_constant(Builder *b, const Datum *constant);

Value tensor_value(Tensor *x);
Value number_value(Builder *b, Kind kind, Scalar number);
Value bool_value(Builder *b, bool truth);
Value int_value(Builder *b, int64_t number);
Value float_value(Builder *b, double number);
// An int that came from a shape. Kernels get it as an argument, so that other shapes can share
// them.
Value size_value(Builder *b, int64_t size);
// An empty list or tuple.
Value sequence_value(Builder *b, Kind kind);

// The items, for reading.
Values list_items(Builder *b, List *list);
// Whether it is closed, and has more than LONGEST_UNROLLED items.
bool list_is_long(Builder *b, const List *list);
// These leave a long list closed. An index may count from the end, and fails if it is out of range.
Value list_length(Builder *b, List *list);
Prim list_position(Builder *b, List *list, const Tensor *index);
Value list_item(Builder *b, List *list, const Tensor *index);
// The items, for changing.
Values *list_edit(Builder *b, List *list);
void list_append(Builder *b, List *list, Value item);
void list_insert(Builder *b, List *list, int position, Value item);
Value list_remove(Builder *b, List *list, int position);
// A walk over nested values calls this at each, and so fails if they nest too deep or are too many.
void spend_on_walk(Builder *b, int depth);

// The values of numbers, as decisions (builder.h).
int64_t decide_int(Builder *b, const Tensor *number);
double decide_float(Builder *b, const Tensor *number);
bool decide_truth(Builder *b, const Tensor *number);
// Whether it has one value in every call of the plan, so that deciding on it adds no guard.
bool is_fixed(const Builder *b, const Tensor *number);
