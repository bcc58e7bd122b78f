// Which operands an operator may write. A file has no schemas, yet its reader must know, since a
// weight that is written is state and any other is a constant. Doubt counts as a write, which only
// costs each instance a copy.
#ifndef TENON_FORMAT_OPERANDS_H
#define TENON_FORMAT_OPERANDS_H

#include "format/module.h"

// In "aten::" or "prim::".
bool is_torch_operator(const char *kind);

// `keyword` is NULL for an operand that is given by position. The items of a list count as the
// list. This leaves out the first operand of an in-place operator, and running statistics.
bool may_write_operand(const Module *module, const char *kind, int position, const char *keyword);

#endif
