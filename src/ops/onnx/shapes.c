// ONNX's operators that read, make and change shapes. Sizes are tensors there, and their elements
// are known while tracing (value/known.h).
#include "ops/onnx/onnx.h"

#include "ops/tensor/selection.h"

#include <inttypes.h>
#include <math.h>

// ---- Making tensors ----

static int64_t clamped_place(int64_t place, int64_t size, int64_t lowest, int64_t highest) {
    return min_int(max_int(place < 0 ? max_int(place, -size - 1) + size : place, lowest), highest);
}

static Tensor *lower_shape(Builder *b, const Call *c) {
    Tensor *x = operand(c, "data");
    int rank = rank_of(x);
    int64_t start = clamped_place(int_argument(b, c, "start"), rank, 0, rank);
    int64_t end = clamped_place(int_argument_or(b, c, "end", rank), rank, start, rank);
    return vector_of_sizes(b, sizes_of(x) + start, (int)(end - start));
}

static Tensor *lower_size(Builder *b, Tensor *x) {
    return copy_as(b, size_value(b, count_of(x)).tensor, (Layout){0});
}

// The loader makes a weight of one that has a tensor.
static Tensor *lower_constant(Builder *b, const Call *c) {
    bool is_float = is_given(c, "value_float?") || is_given(c, "value_floats?");
    return APPLY(b, c, "aten::tensor", argument(c, "value_float|value_floats|value_int|value_ints"),
                 int_value(b, is_float ? TENON_FLOAT32 : TENON_INT64));
}

static Tensor *lower_constant_of_shape(Builder *b, const Call *c) {
    Tensor *value = operand(c, "value");
    Tensor *single = value ? as_single(b, value) : int_value(b, 0).tensor;
    return finish_as(b, single, value ? value->dtype : TENON_FLOAT32,
                     sizes_argument(b, c, "input"));
}

// Only the length is a decision. Floats are computed in float64, and rounded once.
static Tensor *lower_range(Builder *b, const Call *c) {
    DType dtype = operand(c, "start")->dtype;
    DType exact = dtype_is_float(dtype) ? TENON_FLOAT64 : TENON_INT64;
    Values bounds[] = {numbers_argument(b, c, "start"), numbers_argument(b, c, "limit"),
                       numbers_argument(b, c, "delta")};
    if (bounds[0].count != 1 || bounds[1].count != 1 || bounds[2].count != 1)
        invalid("start, limit and delta must have one element each");
    Tensor *start = cast(b, bounds[0].items[0].tensor, exact);
    Tensor *delta = cast(b, bounds[2].items[0].tensor, exact);
    Tensor *distance =
        cast(b, binary(b, OP_SUB, cast(b, bounds[1].items[0].tensor, exact), start), TENON_FLOAT64);
    double length = decide_float(
        b, unary(b, OP_CEIL, binary(b, OP_DIV, distance, cast(b, delta, TENON_FLOAT64))));
    if (!isfinite(length) || length > (double)MAX_ELEMENTS)
        invalid("start, limit and delta do not make a range");
    Tensor *steps = cast(b, iota(b, (int64_t)fmax(length, 0), 0, 1), exact);
    return finish(b, binary(b, OP_ADD, binary(b, OP_MUL, steps, delta), start), dtype);
}

// ---- Views ----

// A size of 0 keeps the input's, unless the node allows zeros.
static Tensor *lower_reshape(Builder *b, const Call *c) {
    Tensor *x = operand(c, "data");
    Ints sizes = ints_argument(b, c, "shape");
    for (int d = 0; d < sizes.count; d++) {
        if (sizes.items[d] || int_argument(b, c, "allowzero"))
            continue;
        if (d >= rank_of(x))
            invalid("size %d is 0, but the input has no such dimension to copy", d);
        sizes.items[d] = sizes_of(x)[d];
    }
    return APPLY(b, c, "aten::reshape", argument(c, "data"),
                 ints_value(b, sizes.items, sizes.count));
}

static Tensor *lower_flatten(Builder *b, const Call *c) {
    Tensor *x = operand(c, "input");
    int64_t axis = int_argument(b, c, "axis");
    DimSet outer = DIM_BIT(axis == rank_of(x) ? rank_of(x) : wrap_dim(axis, rank_of(x))) - 1;
    return reshape(
        b, x, checked_layout(2, (int64_t[]){reduced_count(x, outer), reduced_count(x, ~outer)}));
}

static Tensor *lower_squeeze(Builder *b, const Call *c) {
    Tensor *x = operand(c, "data");
    bool is_chosen = ints_argument(b, c, "axes").count;
    DimSet dims = dims_argument(b, c, "axes", rank_of(x));
    for (int d = 0; d < rank_of(x); d++) {
        if (is_chosen && dims & DIM_BIT(d) && sizes_of(x)[d] != 1)
            invalid("dimension %d of sizes %s is not 1", d, shape_text(b, x));
        dims &= sizes_of(x)[d] == 1 ? ~(DimSet)0 : ~DIM_BIT(d);
    }
    return drop_dims(b, x, dims);
}

// The axes are places in the result.
static Tensor *lower_unsqueeze(Builder *b, const Call *c) {
    Tensor *x = operand(c, "data");
    int added = ints_argument(b, c, "axes").count;
    int rank = rank_of(x) + added;
    if (rank > MAX_RANK)
        unsupported("the result has more than %d dimensions", MAX_RANK);
    DimSet dims = added ? dims_argument(b, c, "axes", rank) : 0;
    for (int d = 0; d < rank; d++)
        x = dims & DIM_BIT(d) ? unsqueeze(b, x, d) : x;
    return x;
}

static Tensor *lower_transpose(Builder *b, const Call *c) {
    if (!is_given(c, "perm"))
        return APPLY(b, c, "aten::numpy_T", argument(c, "data"));
    return APPLY(b, c, "aten::permute", argument(c, "data"), argument(c, "perm"));
}

// Unlike PyTorch's, it broadcasts both ways.
static Tensor *lower_expand(Builder *b, const Call *c) {
    Tensor *x = operand(c, "input");
    Tensor *shape = expand(b, int_value(b, 0).tensor, sizes_argument(b, c, "shape"));
    return expand(b, x, broadcast_sizes(b, (Tensor *[]){x, shape}, 2));
}

// A step that is negative picks the same elements as a positive one from the other end.
static Tensor *slice_along(Builder *b, Tensor *x, int dim, int64_t start, int64_t end,
                           int64_t step) {
    int64_t size = sizes_of(x)[dim];
    if (!step)
        invalid("a step is 0");
    bool is_reversed = step < 0;
    int64_t stride = is_reversed ? -max_int(step, -MAX_ELEMENTS) : min_int(step, MAX_ELEMENTS);
    start = clamped_place(start, size, 0, size - is_reversed);
    end = clamped_place(end, size, -is_reversed, size - is_reversed);
    int64_t count =
        size ? divide_up(max_int(is_reversed ? start - end : end - start, 0), stride) : 0;
    int64_t first = is_reversed ? start - (count - 1) * stride : start;
    Tensor *part = narrow(b, x, dim, count ? first : 0, count);
    part->view.layout.strides[dim] *= count > 1 ? stride : 1;
    return is_reversed && count > 1 ? flip(b, part, DIM_BIT(dim)) : part;
}

// With a positive step, a window whose start changes from call to call needs only one plan.
static Tensor *lower_slice(Builder *b, const Call *c) {
    Tensor *x = operand(c, "data");
    Values starts = numbers_argument(b, c, "starts");
    Values ends = numbers_argument(b, c, "ends");
    Ints axes = ints_argument(b, c, "axes");
    Ints steps = ints_argument(b, c, "steps");
    if (ends.count != starts.count || (axes.count && axes.count != starts.count) ||
        (steps.count && steps.count != starts.count) || starts.count > rank_of(x))
        invalid("starts, ends, axes and steps must have one length, of at most %d", rank_of(x));
    for (int i = 0; i < starts.count; i++) {
        int dim = axes.count ? wrap_dim(axes.items[i], rank_of(x)) : i;
        int64_t step = steps.count ? steps.items[i] : 1;
        if (step > 0 && !is_fixed(b, starts.items[i].tensor))
            x = APPLY(b, c, "aten::slice", tensor_value(x), int_value(b, dim), starts.items[i],
                      ends.items[i], int_value(b, step));
        else
            x = slice_along(b, x, dim, decide_int(b, starts.items[i].tensor),
                            decide_int(b, ends.items[i].tensor), step);
    }
    return x;
}

// Without sizes, the pieces are equal, but for a shorter last one.
static Value lower_split(Builder *b, const Call *c) {
    Tensor *x = operand(c, "input");
    int dim = dim_argument(b, c, "axis", rank_of(x));
    Ints sizes = ints_argument(b, c, "split");
    int count = c->node->outputs.count;
    if (!rank_of(x) || !count || (sizes.count && sizes.count != count) ||
        int_argument_or(b, c, "num_outputs", count) != count)
        invalid("there must be a dimension to split, and a size for each of the %d outputs", count);
    int64_t size = sizes_of(x)[dim];
    if (!sizes.count && size % count && !is_given(c, "num_outputs"))
        invalid("a size of %" PRId64 " does not split into %d equal pieces", size, count);
    for (int i = 0; i < (sizes.count ? 0 : count); i++) {
        int64_t each = divide_up(size, count);
        sizes.items = i ? sizes.items : NEW(b->arena, int64_t, count);
        sizes.items[i] = max_int(min_int(each, size - i * each), 0);
    }
    Value operands[] = {tensor_value(x), ints_value(b, sizes.items, count), int_value(b, dim)};
    return apply_named(b, c, "aten::split_with_sizes", COUNT_OF(operands), operands);
}

// ---- Copies ----

// As in ONNX Runtime, a piece that adds nothing need not fit. A loop without a turn gives such.
static Tensor *lower_concat(Builder *b, const Call *c) {
    Values pieces = items_argument(b, c, "inputs");
    Value kept = sequence_value(b, TENON_KIND_LIST);
    EACH (const Value, piece, pieces) {
        require_same_dtype(piece->tensor, pieces.items[0].tensor);
        if (sizes_of(piece->tensor)[axis_of(b, c, "axis", piece->tensor)])
            list_append(b, kept.list, *piece);
    }
    return APPLY(b, c, "aten::cat", kept.list->items.count ? kept : argument(c, "inputs"),
                 argument(c, "axis"));
}

static Tensor *lower_tile(Builder *b, const Call *c) {
    Ints repeats = ints_argument(b, c, "repeats");
    if (repeats.count != rank_of(operand(c, "input")))
        invalid("there must be a repeat for each dimension");
    return APPLY(b, c, "aten::repeat", argument(c, "input"),
                 ints_value(b, repeats.items, repeats.count));
}

// One index that is known, or is a loop's counter, needs only a view.
static Tensor *lower_gather(Builder *b, const Call *c) {
    Tensor *x = operand(c, "data");
    Tensor *indices = operand(c, "indices");
    if (!rank_of(x))
        invalid("the data has no dimensions");
    int dim = dim_argument(b, c, "axis", rank_of(x));
    require_index_dtype(indices);
    if (!rank_of(indices) && prim_is_uniform(&b->prims, indices->storage->version))
        return APPLY(b, c, "aten::select", tensor_value(x), int_value(b, dim),
                     tensor_value(tensor_item(b, indices)));
    return take(b, x, dim,
                checked_index(b, indices, sizes_of(x)[dim], WRAP_NEGATIVE, TENON_ERROR_INDEX));
}

// Only the types of 8 bits and fewer, which Tenon lacks, heed the other attributes.
static Tensor *lower_cast(Builder *b, const Call *c) {
    Tensor *x = operand(c, "input");
    Tensor *like = operand(c, "target_type?");
    return cast(b, x, like ? like->dtype : type_argument(b, c, "to?", x->dtype));
}

#define ROUNDING "int saturate=1, str round_mode='up')"

// clang-format off
const Operator ONNX_SHAPE_OPERATORS[] = {
    {"onnx::Shape(Tensor data, *, int start=0, int? end=None)", .lower = lower_shape},
    {"onnx::Size(Tensor data)", .unary = lower_size},
    {"onnx::Constant(*, float value_float)", .lower = lower_constant},
    {"onnx::Constant(*, list value_floats)", .lower = lower_constant},
    {"onnx::Constant(*, int value_int)", .lower = lower_constant},
    {"onnx::Constant(*, list value_ints)", .lower = lower_constant},
    {"onnx::ConstantOfShape(Tensor input, *, Tensor? value=None)", .lower = lower_constant_of_shape},
    {"onnx::Range(Tensor start, Tensor limit, Tensor delta, *, int stash_type=1)", .lower = lower_range},
    {"onnx::Reshape(aliased Tensor data, Ints shape, *, int allowzero=0)", .lower = lower_reshape},
    {"onnx::Flatten(aliased Tensor input, *, int axis=1)", .lower = lower_flatten},
    {"onnx::Squeeze(aliased Tensor data, Ints? axes=None)", .lower = lower_squeeze},
    {"onnx::Unsqueeze(aliased Tensor data, Ints axes)", .lower = lower_unsqueeze},
    {"onnx::Transpose(aliased Tensor data, *, int[]? perm=None)", .lower = lower_transpose},
    {"onnx::Expand(aliased Tensor input, Tensor shape)", .lower = lower_expand},
    {"onnx::Slice(aliased Tensor data, Ints starts, Ints ends, Ints? axes=None, Ints? steps=None)", .lower = lower_slice},
    {"onnx::Split(aliased Tensor input, Ints? split=None, *, int axis=0, int? num_outputs=None)", PLAIN, SOME, .lower_value = lower_split},
    {"onnx::Concat(Tensor[] inputs, *, int axis)", .lower = lower_concat},
    {"onnx::Tile(Tensor input, Tensor repeats)", .lower = lower_tile},
    {"onnx::Gather(aliased Tensor data, Tensor indices, *, int axis=0)", .lower = lower_gather},
    {"onnx::Cast(aliased Tensor input, *, int to, " ROUNDING, .lower = lower_cast},
    {"onnx::CastLike(aliased Tensor input, Tensor target_type, *, " ROUNDING, .lower = lower_cast},
    {0},
};
// clang-format on
