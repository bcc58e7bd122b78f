// Python's ints grow, and TorchScript's wrap. Tenon's have 64 bits, so where a program means the
// first kind, a result that does not fit is an error.
#ifndef TENON_TRACE_OVERFLOW_H
#define TENON_TRACE_OVERFLOW_H

#include "graph/graph.h"
#include "value/value.h"

// Fails if the node is arithmetic on ints that has wrapped, and otherwise guards that it does not.
void refuse_overflow(Builder *b, const Node *node, Values arguments, Values results);

#endif
