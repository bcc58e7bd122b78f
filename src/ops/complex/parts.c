// Operators that put complex numbers together, and take them apart.
#include "ops/complex/rules.h"

#include <math.h>

static bool is_complex(const Tensor *x) {
    return dtype_is_complex(x->dtype);
}

static Tensor *lower_view_as_real(Builder *b, Tensor *x) {
    if (!is_complex(x))
        invalid("takes a complex tensor, but got a %s one", dtype_name(x->dtype));
    return as_real(b, x);
}

static Tensor *lower_view_as_complex(Builder *b, Tensor *x) {
    int last = rank_of(x) - 1;
    if (!dtype_is_float(x->dtype) || x->dtype == TENON_BFLOAT16)
        invalid("takes a float tensor, but got a %s one", dtype_name(x->dtype));
    complex_dtype(x->dtype);
    if (last < 0 || sizes_of(x)[last] != 2 || layout_of(x)->strides[last] != 1)
        invalid("the last dimension must have a size of 2 and a stride of 1");
    for (int d = 0; d < last; d++)
        if (sizes_of(x)[d] > 1 && layout_of(x)->strides[d] % 2)
            invalid("all strides but the last must be even");
    int64_t start = x->view.offset;
    for (int i = 0; i < x->view.shift_count; i++)
        start |= x->view.shifts[i].stride;
    if (start % 2)
        unsupported("the tensor must start at an even place in its storage");
    return as_complex(b, x);
}

static Tensor *lower_real(Builder *b, Tensor *x) {
    return is_complex(x) ? parts_of(b, x).real : x;
}

static Tensor *lower_imaginary(Builder *b, Tensor *x) {
    if (!is_complex(x))
        invalid("a %s tensor has no imaginary part", dtype_name(x->dtype));
    return parts_of(b, x).imaginary;
}

// ---- Conjugates ----

Tensor *conjugate(Builder *b, Tensor *x) {
    Complex z = parts_of(b, x);
    Layout layout = layout_like(x);
    return from_parts(b, (Complex){z.real, unary(b, OP_NEG, z.imaginary)}, &layout);
}

// Eager's conjugate is a view, with a bit that says to negate what is read through it. Tenon makes
// a copy instead, where passes/conjugates.c has found that nobody could tell.
static void require_copy_to_serve(const Call *c) {
    if (!node_attribute(c->node, "may_copy"))
        unsupported("a conjugate view is written, or is returned beside the tensor that it views; "
                    "use conj_physical");
}

Tensor *conjugate_view(Builder *b, const Call *c, Tensor *x) {
    if (!x->is_number)
        require_copy_to_serve(c);
    return conjugate(b, x);
}

static Tensor *lower_conjugate(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    return is_complex(x) ? conjugate_view(b, c, x) : x;
}

static Tensor *lower_physical_conjugate(Builder *b, Tensor *x) {
    return is_complex(x) ? conjugate(b, x) : x;
}

static Tensor *lower_conjugate_copy(Builder *b, Tensor *x) {
    return copy_as(b, lower_physical_conjugate(b, x), layout_like(x));
}

// The imaginary part of a conjugate view is a view of the same kind.
static Tensor *lower_negated_view(Builder *b, const Call *c) {
    require_copy_to_serve(c);
    return APPLY(b, c, "aten::neg", argument(c, "self"));
}

static Tensor *lower_matrix_adjoint(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    if (rank_of(x) != 2 && rank_of(x) != 0)
        invalid("takes a matrix, but the tensor has %d dimensions", rank_of(x));
    x = rank_of(x) ? transpose(b, x, 0, 1) : x;
    return is_complex(x) ? conjugate_view(b, c, x) : x;
}

// ---- Making complex numbers ----

static Layout layout_of_pair(Builder *b, Tensor *x, Tensor *y) {
    if (!dtype_is_float(x->dtype) || x->dtype != y->dtype || x->dtype == TENON_BFLOAT16)
        invalid("takes two float tensors of one dtype, but got %s and %s", dtype_name(x->dtype),
                dtype_name(y->dtype));
    complex_dtype(x->dtype);
    return elementwise_layout(b, (Tensor *[]){x, y}, 2);
}

static Tensor *lower_from_parts(Builder *b, Tensor *real, Tensor *imaginary) {
    Layout layout = layout_of_pair(b, real, imaginary);
    return from_parts(b, (Complex){real, imaginary}, &layout);
}

static Tensor *lower_polar(Builder *b, Tensor *length, Tensor *angle) {
    Layout layout = layout_of_pair(b, length, angle);
    Tensor *real = binary(b, OP_MUL, length, unary(b, OP_COS, angle));
    return from_parts(b, (Complex){real, binary(b, OP_MUL, length, unary(b, OP_SIN, angle))},
                      &layout);
}

static Value lower_number(Builder *b, const Call *c) {
    Value parts[] = {tensor_value(cast(b, operand(c, "x|a"), TENON_FLOAT64)),
                     tensor_value(cast(b, operand(c, "y"), TENON_FLOAT64))};
    return sequence_of(b, TENON_KIND_COMPLEX, parts, 2);
}

// Of a real number. That of a complex one is in arithmetic.c.
static Tensor *lower_angle(Builder *b, Tensor *x) {
    Tensor *angle = only_where(b, with_constant(b, OP_LT, x, 0), constant(b, x, M_PI));
    return where(b, binary(b, OP_EQ, x, x), angle, x);
}

// clang-format off
const Operator COMPLEX_OPERATORS[] = {
    {"view_as_real(aliased Tensor self)", PLAIN, TAKES_COMPLEX, .unary = lower_view_as_real},
    {"view_as_complex(aliased Tensor self)", PLAIN, TAKES_COMPLEX, .unary = lower_view_as_complex},
    {"real(aliased Tensor self)", PLAIN, TAKES_COMPLEX, .unary = lower_real},
    {"imag(aliased Tensor self)", PLAIN, TAKES_COMPLEX, .unary = lower_imaginary},
    {"conj|_conj(aliased Tensor self)", PLAIN, TAKES_COMPLEX, .lower = lower_conjugate},
    {"conj_physical(aliased Tensor self)", PLAIN, TAKES_COMPLEX | IN_PLACE, .unary = lower_physical_conjugate},
    {"_conj_physical(Tensor self)", PLAIN, TAKES_COMPLEX, .unary = lower_conjugate_copy},
    {"_neg_view(aliased Tensor self)", PLAIN, TAKES_COMPLEX, .lower = lower_negated_view},
    {"matrix_H(aliased Tensor self)", PLAIN, TAKES_COMPLEX, .lower = lower_matrix_adjoint},
    {"complex(Tensor real, Tensor imag)", .binary = lower_from_parts},
    {"polar(Tensor abs, Tensor angle)", .binary = lower_polar},
    {"Complex(float x|a, float y=0)", .lower_value = lower_number},
    {"angle(Tensor self)", TO_FLOAT, .unary = lower_angle},
    {0},
};
// clang-format on
