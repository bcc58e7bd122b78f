// Complex tensors, which exist only above the primitives. The storage of one holds real numbers,
// each real part before its imaginary part, while its view counts whole complex elements. So every
// operator that only makes a view serves as it is, and no target knows of complex numbers.
//
// Arithmetic takes a tensor apart, computes with the parts, and joins them with a `cat`. A part of
// such a cat is just its piece again (prim_view), so a chain of complex operators stores no pairs.
#pragma once

#include "value/tensor.h"

// Two real tensors or numbers of one dtype, which broadcast together.
typedef struct Complex {
    Tensor *real;
    Tensor *imaginary;
} Complex;

// Views of x's storage. The first has a further last dimension of size 2, and the second takes that
// away. Its operand's other strides and its offset must be even.
Tensor *as_real(Builder *b, const Tensor *x);
Tensor *as_complex(Builder *b, const Tensor *pairs);
// Views too, or numbers if x is one.
Complex parts_of(Builder *b, const Tensor *x);

// A tensor with a storage of its own and this dense layout, to whose sizes the parts broadcast. It
// is a number if they both are.
Tensor *from_parts(Builder *b, Complex z, const Layout *layout);
// Likewise, with the elements of a complex tensor.
Tensor *copy_of_complex(Builder *b, const Tensor *x, const Layout *layout);
