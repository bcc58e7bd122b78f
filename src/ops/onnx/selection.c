// ONNX's operators that choose elements by their values. Each calls a builtin, so it ends a region.
#include "ops/onnx/onnx.h"

#include "ops/tensor/selection.h"

static Tensor *lower_nonzero(Builder *b, const Call *c) {
    return transpose(b, APPLY(b, c, "aten::nonzero", argument(c, "X")), 0, 1);
}

// Of equal elements the earlier comes first, since every sort is stable.
static Value lower_top_k(Builder *b, const Call *c) {
    Ints k = ints_argument(b, c, "K|k");
    if (k.count != 1)
        invalid("K must have one element, but has %d", k.count);
    Value operands[] = {argument(c, "X"), size_value(b, k.items[0]),
                        int_value(b, axis_of(b, c, "axis", operand(c, "X"))),
                        bool_value(b, int_argument(b, c, "largest"))};
    return apply_named(b, c, "aten::topk", COUNT_OF(operands), operands);
}

// The condition may be shorter than the dimension.
static Tensor *lower_compress(Builder *b, const Call *c) {
    Tensor *x = is_given(c, "axis") ? operand(c, "input") : flatten(b, operand(c, "input"));
    Tensor *condition = operand(c, "condition");
    int dim = is_given(c, "axis") ? axis_of(b, c, "axis", x) : 0;
    if (rank_of(condition) != 1 || condition->dtype != TENON_BOOL)
        invalid("the condition must be a vector of bools");
    Tensor *places = flatten(b, APPLY(b, c, "aten::nonzero", tensor_value(condition)));
    return take(b, x, dim,
                checked_index(b, places, sizes_of(x)[dim], REFUSE_NEGATIVE, TENON_ERROR_INDEX));
}

// For each of the numbers below `count`, the first place where the vector has it.
static Tensor *first_places(Builder *b, Tensor *vector, int64_t count) {
    Tensor *firsts = finish_as(b, size_value(b, count_of(vector)).tensor, TENON_INT64,
                               checked_layout(1, &count));
    write_selection(b, select_along(firsts, 0, clamp_index(b, vector, count)),
                    iota(b, count_of(vector), 0, 1), OP_MIN);
    return firsts;
}

// PyTorch's are sorted. The other order is that of their first places.
static Value lower_unique(Builder *b, const Call *c) {
    Tensor *x = is_given(c, "axis") ? operand(c, "X") : flatten(b, operand(c, "X"));
    int dim = is_given(c, "axis") ? axis_of(b, c, "axis", x) : 0;
    Value yes = bool_value(b, true);
    Value found =
        rank_of(x) == 1
            ? apply_named(b, c, "aten::_unique2", 4, (Value[]){tensor_value(x), yes, yes, yes})
            : apply_named(b, c, "aten::unique_dim", 5,
                          (Value[]){tensor_value(x), int_value(b, dim), yes, yes, yes});
    const Value *sorted = list_items(b, found.list).items;
    Tensor *y = sorted[0].tensor;
    Tensor *inverse = sorted[1].tensor;
    Tensor *counts = sorted[2].tensor;
    int64_t count = count_of(counts);
    Tensor *firsts = first_places(b, inverse, count);
    if (!int_argument(b, c, "sorted") && count) {
        Tensor *order = clamp_index(b, APPLY(b, c, "aten::argsort", tensor_value(firsts)), count);
        y = take(b, y, dim, order);
        firsts = take(b, firsts, 0, order);
        counts = take(b, counts, 0, order);
        inverse = take(b, first_places(b, order, count), 0, clamp_index(b, inverse, count));
    }
    return RESULTS(b, c, y, firsts, inverse, counts);
}

// clang-format off
const Operator ONNX_SELECTION_OPERATORS[] = {
    {"onnx::NonZero(Tensor X)", .lower = lower_nonzero},
    {"onnx::TopK(Tensor X, Ints K|k, *, int axis=-1, int largest=1, int sorted=1)", PLAIN, SOME, .lower_value = lower_top_k},
    {"onnx::Compress(Tensor input, Tensor condition, *, int? axis=None)", .lower = lower_compress},
    {"onnx::Unique(Tensor X, *, int? axis=None, int sorted=1)", PLAIN, SOME, .lower_value = lower_unique},
    {0},
};
// clang-format on
