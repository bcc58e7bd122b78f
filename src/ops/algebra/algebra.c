// Elementwise operations, copies and views. The rest of the vocabulary is in algebra_*.c.
#include "ops/algebra/algebra.h"

#include <math.h>

Tensor *constant(Builder *b, const Tensor *like, double number) {
    Scalar value = scalar_from_double(like->dtype, number);
    return tensor_number(b, prim_constant(&b->prims, like->dtype, value));
}

Tensor *int_constant(Builder *b, const Tensor *like, int64_t number) {
    Scalar value = scalar_from_int(like->dtype, number);
    return tensor_number(b, prim_constant(&b->prims, like->dtype, value));
}

Tensor *size_constant(Builder *b, const Tensor *like, int64_t size) {
    return cast(b, size_value(b, size).tensor, like->dtype);
}

Tensor *iota(Builder *b, int64_t size, int dim, int rank) {
    int64_t sizes[MAX_RANK];
    for (int d = 0; d < rank; d++)
        sizes[d] = d == dim ? size : 1;
    Layout layout = checked_layout(rank, sizes);
    return tensor_create(b, prim_iota(&b->prims, max_int(size, 1)), &layout);
}

// There are MAX_ARITY operands, of which those that the operation does not take are NULL.
static Tensor *apply(Builder *b, Op op, DType dtype, Tensor *const *operands,
                     const Layout *layout) {
    Prim elements[MAX_ARITY] = {0};
    bool is_number = true;
    for (int i = 0; i < MAX_ARITY && operands[i]; i++) {
        elements[i] = tensor_read(b, operands[i], layout);
        is_number &= operands[i]->is_number;
    }
    Tensor *result = tensor_create(b, prim_apply(&b->prims, op, dtype, elements), layout);
    result->is_number = is_number;
    return result;
}

static Tensor *elementwise(Builder *b, Op op, DType dtype, Tensor *const *operands) {
    Layout layout = elementwise_layout(b, operands, op_arity(op));
    return apply(b, op, dtype, operands, &layout);
}

Tensor *unary(Builder *b, Op op, Tensor *x) {
    return elementwise(b, op, x->dtype, (Tensor *[MAX_ARITY]){x});
}

Tensor *binary(Builder *b, Op op, Tensor *x, Tensor *y) {
    DType dtype = op_is_comparison(op) ? TENON_BOOL : x->dtype;
    return elementwise(b, op, dtype, (Tensor *[MAX_ARITY]){x, y});
}

Tensor *with_constant(Builder *b, Op op, Tensor *x, double number) {
    return binary(b, op, x, constant(b, x, number));
}

Tensor *one_minus(Builder *b, Tensor *x) {
    return binary(b, OP_SUB, constant(b, x, 1), x);
}

Tensor *where(Builder *b, Tensor *condition, Tensor *x, Tensor *y) {
    return elementwise(b, OP_WHERE, x->dtype, (Tensor *[]){condition, x, y});
}

Tensor *multiply_add(Builder *b, Tensor *x, Tensor *y, Tensor *z) {
    if (!dtype_is_float(x->dtype))
        return binary(b, OP_ADD, binary(b, OP_MUL, x, y), z);
    return elementwise(b, OP_FMA, x->dtype, (Tensor *[]){x, y, z});
}

Tensor *cast(Builder *b, Tensor *x, DType dtype) {
    if (x->dtype == dtype)
        return x;
    Layout layout = layout_in_format(layout_of(x), FORMAT_PRESERVE);
    return apply(b, OP_CAST, dtype, (Tensor *[MAX_ARITY]){x}, &layout);
}

Tensor *bitcast(Builder *b, Tensor *x, DType dtype) {
    return elementwise(b, OP_BITCAST, dtype, (Tensor *[MAX_ARITY]){x});
}

Tensor *widen(Builder *b, Tensor *x) {
    return dtype_is_narrow_float(x->dtype) ? cast(b, x, TENON_FLOAT32) : x;
}

Tensor *round_to(Builder *b, Tensor *x, DType dtype) {
    return widen(b, cast(b, x, dtype));
}

// Floats keep infinities and NaN. An int may wrap once into uint8, so -1 is 255.
static Tensor *overflows(Builder *b, Tensor *number, DType dtype) {
    Tensor *value = cast(b, number, TENON_FLOAT64);
    bool wraps = dtype == TENON_UINT8 && dtype_is_integer(number->dtype);
    Tensor *lowest = constant(b, value, wraps ? -dtype_highest(dtype) : dtype_lowest(dtype));
    Tensor *fits = binary(b, OP_AND, binary(b, OP_LE, lowest, value),
                          with_constant(b, OP_LE, value, dtype_highest(dtype)));
    Tensor *outside = unary(b, OP_NOT, fits);
    if (!dtype_is_float(dtype))
        return outside;
    return binary(b, OP_AND, outside, with_constant(b, OP_LT, unary(b, OP_ABS, value), INFINITY));
}

void require_fit(Builder *b, Tensor *x, DType dtype) {
    if (x->dtype == dtype || x->dtype == TENON_BOOL || dtype == TENON_BOOL ||
        dtype == TENON_FLOAT64)
        return;
    require_none(b, overflows(b, x, dtype), TENON_ERROR_INVALID,
                 arena_print(b->arena, "value cannot be converted to type %s without overflow",
                             dtype_name(dtype)));
}

Tensor *checked_cast(Builder *b, Tensor *x, DType dtype) {
    if (x->is_number)
        require_fit(b, x, dtype);
    return cast(b, x, dtype);
}

Tensor *copy_as(Builder *b, const Tensor *x, const Layout *layout) {
    return tensor_create(b, tensor_read(b, x, layout), layout);
}

Tensor *copy_in_format(Builder *b, Tensor *x, DType dtype, MemoryFormat format) {
    Layout layout = layout_in_format(layout_of(x), format);
    return copy_as(b, cast(b, x, dtype), &layout);
}

Tensor *finish(Builder *b, Tensor *x, DType dtype) {
    Layout layout = layout_row_major(rank_of(x), sizes_of(x));
    return copy_as(b, cast(b, x, dtype), &layout);
}

Tensor *permute(Builder *b, Tensor *x, const int *order) {
    Layout layout = layout_permute(layout_of(x), order);
    return tensor_view(b, x, &layout, 0);
}

Tensor *transpose(Builder *b, Tensor *x, int first, int second) {
    int order[MAX_RANK];
    for (int d = 0; d < MAX_RANK; d++)
        order[d] = d == first ? second : d == second ? first : d;
    return permute(b, x, order);
}

Tensor *expand(Builder *b, Tensor *x, const Layout *sizes) {
    Layout layout = broadcast_layout(layout_of(x), sizes->rank, sizes->sizes);
    return tensor_view(b, x, &layout, 0);
}

Tensor *unsqueeze(Builder *b, Tensor *x, int dim) {
    Layout layout = layout_with_dimension(layout_of(x), dim);
    return tensor_view(b, x, &layout, 0);
}

Tensor *drop_dims(Builder *b, Tensor *x, DimSet dims) {
    Layout layout = {0};
    for (int d = 0; d < rank_of(x); d++) {
        if (dims & DIM_BIT(d))
            continue;
        layout.sizes[layout.rank] = sizes_of(x)[d];
        layout.strides[layout.rank++] = layout_of(x)->strides[d];
    }
    return tensor_view(b, x, &layout, 0);
}

Tensor *narrow(Builder *b, Tensor *x, int dim, int64_t start, int64_t length) {
    Layout layout = *layout_of(x);
    layout.sizes[dim] = length;
    return tensor_view(b, x, &layout, start * layout.strides[dim]);
}

Tensor *reshape(Builder *b, Tensor *x, const Layout *sizes) {
    Layout layout = *sizes;
    if (restride(layout_of(x), &layout))
        return tensor_view(b, x, &layout, 0);
    layout = layout_row_major(sizes->rank, sizes->sizes);
    return tensor_view(b, finish(b, x, x->dtype), &layout, 0);
}

Tensor *flatten(Builder *b, Tensor *x) {
    return reshape(b, x, &(Layout){1, {count_of(x)}, {1}});
}
