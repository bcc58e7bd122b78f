// Elementwise operations, copies and views. An operation chooses its result's layout as eager does,
// reads each operand in that order, and applies one primitive. A view only changes a layout.
#include "ops/algebra/algebra.h"

#include <math.h>

Tensor *constant(Builder *b, const Tensor *like, double number) {
    if (dtype_is_complex(like->dtype))
        return cast(b, constant(b, parts_of(b, like).real, number), like->dtype);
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

Tensor *identity_of(Builder *b, Op op, DType dtype) {
    return tensor_number(b, prim_constant(&b->prims, dtype, op_identity(op, dtype)));
}

Tensor *iota(Builder *b, int64_t size, int dim, int rank) {
    int64_t sizes[MAX_RANK];
    for (int d = 0; d < rank; d++)
        sizes[d] = d == dim ? size : 1;
    Layout layout = checked_layout(rank, sizes);
    return tensor_create(b, prim_iota(&b->prims, max_int(size, 1)), &layout);
}

Tensor *numbered(Builder *b, Layout sizes) {
    return reshape(b, iota(b, layout_count(&sizes), 0, 1), sizes);
}

Tensor *diagonal_numbers(Builder *b, const Tensor *x) {
    Tensor *rows = iota(b, size_from_end(x, 2), 0, 2);
    return binary(b, OP_SUB, iota(b, size_from_end(x, 1), 1, 2), rows);
}

// There are MAX_ARITY operands, of which those that the operation does not take are NULL.
static Tensor *apply(Builder *b, Op op, DType dtype, Tensor *const *operands, Layout layout) {
    Prim elements[MAX_ARITY] = {0};
    bool is_number = true;
    for (int i = 0; i < MAX_ARITY; i++) {
        if (!operands[i])
            break;
        elements[i] = tensor_read(b, operands[i], &layout);
        is_number &= operands[i]->is_number;
    }
    Tensor *result = tensor_create(b, prim_apply(&b->prims, op, dtype, elements), &layout);
    result->is_number = is_number;
    return result;
}

static Tensor *elementwise(Builder *b, Op op, DType dtype, Tensor *const *operands) {
    return apply(b, op, dtype, operands, elementwise_layout(b, operands, op_arity(op)));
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

Tensor *with_size(Builder *b, Op op, Tensor *x, int64_t size) {
    return binary(b, op, x, size_constant(b, x, size));
}

Tensor *one_minus(Builder *b, Tensor *x) {
    return binary(b, OP_SUB, constant(b, x, 1), x);
}

Tensor *reciprocal(Builder *b, Tensor *x) {
    return binary(b, OP_DIV, constant(b, x, 1), x);
}

Tensor *squared(Builder *b, Tensor *x) {
    return binary(b, OP_MUL, x, x);
}

Tensor *is_positive(Builder *b, Tensor *x) {
    return binary(b, OP_LT, constant(b, x, 0), x);
}

Tensor *is_at_least(Builder *b, Tensor *x, double number) {
    return binary(b, OP_LE, constant(b, x, number), x);
}

Tensor *is_between(Builder *b, Tensor *x, Tensor *low, Tensor *high) {
    return binary(b, OP_AND, binary(b, OP_LE, low, x), binary(b, OP_LE, x, high));
}

Tensor *clamp(Builder *b, Tensor *x, Tensor *low, Tensor *high) {
    return binary(b, OP_MIN, binary(b, OP_MAX, x, low), high);
}

Tensor *clamp_index(Builder *b, Tensor *index, int64_t size) {
    return clamp(b, index, constant(b, index, 0), size_constant(b, index, size - 1));
}

Tensor *where(Builder *b, Tensor *condition, Tensor *x, Tensor *y) {
    return elementwise(b, OP_WHERE, x->dtype, (Tensor *[]){condition, x, y});
}

Tensor *zero_where(Builder *b, Tensor *condition, Tensor *x) {
    return where(b, condition, constant(b, x, 0), x);
}

Tensor *only_where(Builder *b, Tensor *condition, Tensor *x) {
    return where(b, condition, x, constant(b, x, 0));
}

Tensor *multiply_add(Builder *b, Tensor *x, Tensor *y, Tensor *z) {
    if (!dtype_is_float(x->dtype))
        return binary(b, OP_ADD, binary(b, OP_MUL, x, y), z);
    return elementwise(b, OP_FMA, x->dtype, (Tensor *[]){x, y, z});
}

// A real number has an imaginary part of zero. That of a complex one is lost, except to a bool.
static Tensor *cast_parts(Builder *b, Tensor *x, DType dtype) {
    Complex z = dtype_is_complex(x->dtype) ? parts_of(b, x) : (Complex){x, constant(b, x, 0)};
    z = (Complex){cast(b, z.real, dtype_part(dtype)), cast(b, z.imaginary, dtype_part(dtype))};
    Layout layout = layout_like(x);
    if (dtype_is_complex(dtype))
        return from_parts(b, z, &layout);
    Tensor *real = dtype == TENON_BOOL ? binary(b, OP_OR, z.real, z.imaginary) : z.real;
    return x->is_number ? real : copy_as(b, real, layout);
}

Tensor *cast(Builder *b, Tensor *x, DType dtype) {
    if (x->dtype == dtype)
        return x;
    if (dtype_is_complex(x->dtype) || dtype_is_complex(dtype))
        return cast_parts(b, x, dtype);
    return apply(b, OP_CAST, dtype, (Tensor *[MAX_ARITY]){x}, layout_like(x));
}

Tensor *bitcast(Builder *b, Tensor *x, DType dtype) {
    return elementwise(b, OP_BITCAST, dtype, (Tensor *[MAX_ARITY]){x});
}

Tensor *unpack_codes(Builder *b, Tensor *bytes, int bits) {
    int rank = rank_of(bytes);
    Tensor *shifts = with_constant(b, OP_MUL, iota(b, 8 / bits, rank, rank + 1), bits);
    Tensor *shifted = binary(b, OP_SHR, unsqueeze(b, bytes, rank), cast(b, shifts, bytes->dtype));
    return reshape(b, with_constant(b, OP_AND, shifted, (1 << bits) - 1),
                   resized(bytes, rank - 1, 8 / bits * size_from_end(bytes, 1)));
}

Tensor *widen(Builder *b, Tensor *x) {
    return dtype_is_narrow_float(x->dtype) ? cast(b, x, TENON_FLOAT32) : x;
}

Tensor *round_to(Builder *b, Tensor *x, DType dtype) {
    return widen(b, cast(b, x, dtype));
}

// Whether eager would refuse to convert the number. A float dtype takes infinities and NaN. An int
// may wrap once into uint8, so -1 is 255.
static Tensor *overflows(Builder *b, Tensor *number, DType dtype) {
    Tensor *value = cast(b, number, TENON_FLOAT64);
    bool wraps = dtype == TENON_UINT8 && dtype_is_integer(number->dtype);
    Tensor *lowest = constant(b, value, wraps ? -dtype_highest(dtype) : dtype_lowest(dtype));
    Tensor *highest = constant(b, value, dtype_highest(dtype));
    Tensor *outside = unary(b, OP_NOT, is_between(b, value, lowest, highest));
    if (!dtype_is_float(dtype))
        return outside;
    return binary(b, OP_AND, outside, with_constant(b, OP_LT, unary(b, OP_ABS, value), INFINITY));
}

static Tensor *parts_overflow(Builder *b, Complex z, DType dtype) {
    Tensor *is_lost = dtype_is_complex(dtype) ? overflows(b, z.imaginary, dtype_part(dtype))
                                              : with_constant(b, OP_NE, z.imaginary, 0);
    return binary(b, OP_OR, overflows(b, z.real, dtype_part(dtype)), is_lost);
}

void require_fit(Builder *b, Tensor *x, DType dtype) {
    bool is_complex = dtype_is_complex(x->dtype);
    if (x->dtype == dtype || x->dtype == TENON_BOOL || dtype == TENON_BOOL ||
        (dtype_part(dtype) == TENON_FLOAT64 && !is_complex))
        return;
    require_none(b,
                 is_complex ? parts_overflow(b, parts_of(b, x), dtype)
                            : overflows(b, x, dtype_part(dtype)),
                 TENON_ERROR_INVALID,
                 arena_print(b->arena, "value cannot be converted to type %s without overflow",
                             dtype_name(dtype)));
}

Tensor *checked_cast(Builder *b, Tensor *x, DType dtype) {
    if (x->is_number)
        require_fit(b, x, dtype);
    return cast(b, x, dtype);
}

Tensor *copy_as(Builder *b, const Tensor *x, Layout layout) {
    if (dtype_is_complex(x->dtype))
        return copy_of_complex(b, x, &layout);
    return tensor_create(b, tensor_read(b, x, &layout), &layout);
}

Tensor *zeros(Builder *b, const Tensor *like, Layout layout) {
    return copy_as(b, constant(b, like, 0), layout);
}

Tensor *finish_as(Builder *b, Tensor *x, DType dtype, Layout layout) {
    return copy_as(b, cast(b, x, dtype), layout);
}

Tensor *copy_in_format(Builder *b, Tensor *x, DType dtype, MemoryFormat format) {
    return finish_as(b, x, dtype, layout_in_format(layout_of(x), format));
}

Tensor *finish(Builder *b, Tensor *x, DType dtype) {
    return finish_as(b, x, dtype, row_major_like(x));
}

Tensor *permute(Builder *b, Tensor *x, const int *order) {
    Layout layout = layout_permute(layout_of(x), order);
    return tensor_view(b, x, &layout, 0);
}

Tensor *transpose(Builder *b, Tensor *x, int first, int second) {
    int order[MAX_RANK];
    for (int d = 0; d < MAX_RANK; d++)
        order[d] = d;
    order[first] = second;
    order[second] = first;
    return permute(b, x, order);
}

Tensor *expand(Builder *b, Tensor *x, Layout sizes) {
    Layout layout = broadcast_layout(layout_of(x), sizes.rank, sizes.sizes);
    return tensor_view(b, x, &layout, 0);
}

Tensor *unsqueeze(Builder *b, Tensor *x, int dim) {
    Layout layout = layout_with_dimension(layout_of(x), dim);
    return tensor_view(b, x, &layout, 0);
}

Tensor *insert_dim(Builder *b, Tensor *x, int dim, int64_t size) {
    Layout layout = layout_with_dimension(layout_of(x), dim);
    layout.sizes[dim] = size;
    layout.strides[dim] = 0;
    return tensor_view(b, x, &layout, 0);
}

Tensor *placed_at(Builder *b, Tensor *x, int place, int rank) {
    Layout sizes = {.rank = rank};
    for (int d = 0; d < rank; d++)
        sizes.sizes[d] = d >= place && d - place < rank_of(x) ? sizes_of(x)[d - place] : 1;
    return reshape(b, x, sizes);
}

Tensor *drop_dims(Builder *b, Tensor *x, DimSet dims) {
    Layout layout = layout_without(layout_of(x), dims);
    return tensor_view(b, x, &layout, 0);
}

Tensor *narrow(Builder *b, Tensor *x, int dim, int64_t start, int64_t length) {
    Layout layout = *layout_of(x);
    layout.sizes[dim] = length;
    return tensor_view(b, x, &layout, start * layout.strides[dim]);
}

Tensor *row_at(Builder *b, Tensor *x, int64_t index) {
    return x ? drop_dims(b, narrow(b, x, 0, index, 1), DIM_BIT(0)) : NULL;
}

Tensor *reshape(Builder *b, Tensor *x, Layout sizes) {
    if (restride(layout_of(x), &sizes))
        return tensor_view(b, x, &sizes, 0);
    sizes = layout_row_major(sizes.rank, sizes.sizes);
    return tensor_view(b, finish(b, x, x->dtype), &sizes, 0);
}

Tensor *flatten(Builder *b, Tensor *x) {
    return reshape(b, x, (Layout){1, {count_of(x)}, {1}});
}
