// How the rows of the table, which are written for real numbers, serve complex ones.
#pragma once

#include "ops/table/table.h"

// Whether an operand is complex, or the dtype that the call asks for.
bool involves_complex(Builder *b, const Call *c);
// In place of lower_row, for such a call. It gives up on an operator that has no rule.
Value lower_complex(Builder *b, Call *c);
// The operator's name without "aten::", and without the `_` or `_copy` of its form.
const char *plain_name(Builder *b, const Call *c);
_Noreturn void refuse_complex(void);

// arithmetic.c. For a pointwise row whose operands have been converted to a complex dtype. The
// result may be complex, real or bool.
Tensor *lower_complex_pointwise(Builder *b, const Call *c, const Layout *layout);
Complex complex_product(Builder *b, Complex z, Complex w);
// parts.c. What `conj` gives for a complex tensor, and gives up if eager's view is needed.
Tensor *conjugate_view(Builder *b, const Call *c, Tensor *x);
// A tensor with its own storage.
Tensor *conjugate(Builder *b, Tensor *x);
