// Joining, repeating and reordering elements; and `diff`, which joins before it subtracts.
#include "ops/builtin/builtin.h"
#include "ops/table/table.h"

// For history's sake, eager lets a tensor of sizes [0] stand in any cat.
static bool is_skipped(const Tensor *piece) {
    return rank_of(piece) == 1 && sizes_of(piece)[0] == 0;
}

static Layout joined_layout(Builder *b, Values pieces, const Tensor *model, int dim) {
    Layout layout = *layout_of(model);
    MemoryFormat format = suggested_format(layout_of(pieces.items[0].tensor));
    layout.sizes[dim] = 0;
    EACH (const Value, piece, pieces) {
        Layout own = *layout_of(piece->tensor);
        format = suggested_format(&own) == format ? format : FORMAT_CONTIGUOUS;
        if (is_skipped(piece->tensor))
            continue;
        own.sizes[dim] = layout.sizes[dim] += own.sizes[dim];
        if (!layout_same_sizes(&own, &layout))
            invalid("sizes %s and %s must match except in dimension %d",
                    sizes_text(b, layout_of(model)), sizes_text(b, layout_of(piece->tensor)), dim);
        layout = checked_layout(layout.rank, layout.sizes);
    }
    return layout_in_format(&layout, format);
}

static Tensor *cat(Builder *b, Values pieces, int64_t dim) {
    if (!pieces.count)
        unsupported("expected a non-empty list of tensors"); // the host raises ValueError
    Tensor *model = pieces.items[0].tensor;
    DType dtype = model->dtype;
    EACH (const Value, piece, pieces) {
        if (!rank_of(piece->tensor))
            invalid("a tensor with no dimensions cannot be concatenated");
        model = is_skipped(model) ? piece->tensor : model;
        dtype = promote_types(dtype, piece->tensor->dtype);
    }
    int along = is_skipped(model) ? 0 : wrap_dim(dim, rank_of(model));
    Layout layout = joined_layout(b, pieces, model, along);
    Tensor **converted = NEW(b->arena, Tensor *, pieces.count);
    bool is_image = false;
    for (int i = 0; i < pieces.count; i++) {
        converted[i] = cast(b, pieces.items[i].tensor, dtype);
        is_image |= is_reordered_image(b, converted[i]);
    }
    Layout working = is_image ? channels_last(&layout) : layout;
    return tensor_reorder(b, join(b, converted, pieces.count, along, &working), &layout);
}

static Values pieces_argument(Builder *b, const Call *c,
                              void (*for_long_lists)(const BuiltinCall *)) {
    if (list_is_long(b, c->args[0].list))
        use_builtin(b, c, (Builtin){for_long_lists, .settings = {int_argument(b, c, 1)}},
                    "a long list is joined by a loop of copies");
    Values items = list_items(b, c->args[0].list);
    EACH (const Value, item, items)
        if (item->kind != TENON_KIND_TENSOR)
            fail(TENON_ERROR_TYPE, "takes tensors, but an item is %s", kind_name(item->kind));
    return items;
}

static Tensor *lower_cat(Builder *b, const Call *c) {
    return cat(b, pieces_argument(b, c, builtin_cat), int_argument(b, c, 1));
}

// The fusers' form, with the tensors as arguments and the dimension as an attribute or last.
static Tensor *lower_variadic_cat(Builder *b, const Call *c) {
    const Datum *attribute = node_attribute(c->node, "dim");
    Values pieces = {0};
    for (int i = 0; i < c->count && c->args[i].kind == TENON_KIND_TENSOR; i++)
        PUSH(b->arena, pieces, c->args[i]);
    if (attribute && pieces.count == c->count)
        return cat(b, pieces, tenon_value_int(attribute));
    if (pieces.count != c->count - 1 || c->args[pieces.count].kind != TENON_KIND_INT)
        invalid("takes tensors and a dimension");
    return cat(b, pieces, int_argument(b, c, pieces.count));
}

// Eager joins along an existing dimension where there is one, and then divides it. That keeps
// channels-last pieces channels-last.
static Tensor *lower_stack(Builder *b, const Call *c) {
    Values items = pieces_argument(b, c, builtin_stack);
    if (!items.count)
        invalid("expected a non-empty list of tensors");
    Tensor *first = items.items[0].tensor;
    int dim = dim_argument(b, c, 1, rank_of(first) + 1);
    Values pieces = {0};
    EACH (const Value, item, items) {
        if (!layout_same_sizes(layout_of(first), layout_of(item->tensor)))
            invalid("expects tensors of equal sizes, but got %s and %s",
                    sizes_text(b, layout_of(first)), sizes_text(b, layout_of(item->tensor)));
        PUSH(b->arena, pieces,
             dim < rank_of(first) ? *item : tensor_value(unsqueeze(b, item->tensor, dim)));
    }
    Layout stacked = *layout_of(unsqueeze(b, first, dim));
    stacked.sizes[dim] = items.count;
    return reshape(b, cat(b, pieces, dim), &stacked);
}

// Each repeated dimension gains an outer one, along which x is broadcast.
static Tensor *repeat(Builder *b, Tensor *x, Layout repeats) {
    if (repeats.rank < rank_of(x))
        invalid("%d repeats are too few for %d dimensions", repeats.rank, rank_of(x));
    while (rank_of(x) < repeats.rank)
        x = unsqueeze(b, x, 0);
    int64_t sizes[MAX_RANK];
    for (int d = repeats.rank - 1; d >= 0; d--) {
        if (__builtin_mul_overflow(sizes_of(x)[d], repeats.sizes[d], &sizes[d]))
            invalid("the result would have more than 2^48 elements");
        if (repeats.sizes[d] == 1)
            continue;
        x = unsqueeze(b, x, d);
        x->view.layout.sizes[d] = repeats.sizes[d];
        x->view.layout.strides[d] = 0;
    }
    Layout layout = checked_layout(repeats.rank, sizes);
    return tensor_view(b, finish(b, x, x->dtype), &layout, 0);
}

static Tensor *lower_repeat(Builder *b, const Call *c) {
    return repeat(b, c->x[0], sizes_argument(b, c, 1));
}

// Unlike `repeat`, it takes missing leading repeats to be 1.
static Tensor *lower_tile(Builder *b, const Call *c) {
    Layout given = sizes_argument(b, c, 1);
    Layout repeats = {.rank = (int)max_int(given.rank, rank_of(c->x[0]))};
    for (int d = 0, own = given.rank - repeats.rank; d < repeats.rank; d++, own++)
        repeats.sizes[d] = own < 0 ? 1 : given.sizes[own];
    return repeat(b, c->x[0], repeats);
}

static Tensor *lower_repeat_interleave(Builder *b, const Call *c) {
    Tensor *x = is_given(c, 2) ? c->x[0] : flatten(b, c->x[0]);
    int dim = is_given(c, 2) ? dim_argument(b, c, 2, rank_of(x)) : 0;
    int64_t times = int_argument(b, c, 1);
    if (times < 0)
        invalid("the repeats must not be negative");
    if (!rank_of(x))
        unsupported("the tensor has no dimensions");
    x = repeat_each(b, finish(b, x, x->dtype), dim, times);
    if (is_given(c, 3) && int_argument(b, c, 3) != sizes_of(x)[dim])
        invalid("output_size is not the size that the repeats give");
    return finish(b, x, x->dtype);
}

static Tensor *cat_pair(Builder *b, Tensor *first, Tensor *second, int dim) {
    return cat(b, (Values){(Value[]){tensor_value(first), tensor_value(second)}, 2, 2}, dim);
}

static Tensor *roll(Builder *b, Tensor *x, int64_t shift, int dim) {
    int64_t size = sizes_of(x)[dim];
    int64_t start = (size - shift % size) % size;
    return cat_pair(b, narrow(b, x, dim, start, size - start), narrow(b, x, dim, 0, start), dim);
}

// With no dimensions given, the elements roll as one row.
static Tensor *lower_roll(Builder *b, const Call *c) {
    Tensor *x = c->x[0];
    Ints shifts = ints_argument(b, c, 1);
    Ints dims = ints_argument(b, c, 2);
    if (shifts.count != max_int(dims.count, 1))
        invalid("there are %d shifts for %d dimensions", shifts.count, dims.count);
    if (!count_of(x))
        return finish(b, x, x->dtype);
    if (!dims.count)
        return reshape(b, roll(b, flatten(b, x), shifts.items[0], 0), layout_of(x));
    if (!rank_of(x))
        fail(TENON_ERROR_INDEX, "the tensor has no dimension to roll along");
    for (int i = 0; i < dims.count; i++)
        x = roll(b, x, shifts.items[i], wrap_dim(dims.items[i], rank_of(x)));
    return x;
}

// Each difference is rounded and laid out as a subtraction of its own would be.
static Tensor *lower_diff(Builder *b, const Call *c) {
    Tensor *x = c->x[0];
    int64_t order = int_argument(b, c, 1);
    if (!rank_of(x) || order < 0)
        invalid("needs at least one dimension, and an order that is not negative");
    int dim = order || c->x[3] || c->x[4] ? dim_argument(b, c, 2, rank_of(x)) : 0;
    Values pieces = {0};
    Tensor *given[] = {c->x[3], x, c->x[4]};
    for (int i = 0; i < COUNT_OF(given); i++) {
        if (given[i] && rank_of(given[i]) != rank_of(x))
            invalid("prepend and append must have the input's %d dimensions", rank_of(x));
        if (given[i])
            PUSH(b->arena, pieces, tensor_value(given[i]));
    }
    Tensor *joined = pieces.count > 1 ? cat(b, pieces, dim) : x;
    if (!order)
        return copy_in_format(b, x, x->dtype, FORMAT_PRESERVE);
    for (x = joined; order && sizes_of(x)[dim]; order--) {
        Tensor *sides[] = {narrow(b, x, dim, 1, sizes_of(x)[dim] - 1),
                           narrow(b, x, dim, 0, sizes_of(x)[dim] - 1)};
        Layout layout = elementwise_layout(b, sides, 2);
        Tensor *difference = binary(b, x->dtype == TENON_BOOL ? OP_XOR : OP_SUB, widen(b, sides[0]),
                                    widen(b, sides[1]));
        x = copy_as(b, cast(b, difference, x->dtype), &layout);
    }
    return x == c->x[0] ? finish(b, x, x->dtype) : x;
}

static Tensor *lower_flip(Builder *b, const Call *c) {
    Tensor *x = c->x[0];
    return flip(b, x, ints_argument(b, c, 1).count ? dims_argument(b, c, 1, rank_of(x)) : 0);
}

// clang-format off
const Operator JOINING_OPERATORS[] = {
    {"cat|concat|concatenate(list tensors, int dim=0)", .lower = lower_cat},
    {"prim::FusedConcat|prim::VarConcat(...)", .lower = lower_variadic_cat},
    {"stack(list tensors, int dim=0)", .lower = lower_stack},
    {"repeat(Tensor self, int[] repeats)", .lower = lower_repeat},
    {"tile(Tensor self, int[] dims)", .lower = lower_tile},
    {"repeat_interleave(Tensor self, int repeats, int? dim=None, int? output_size=None)", .lower = lower_repeat_interleave},
    {"roll(Tensor self, int[] shifts, int[] dims=[])", .lower = lower_roll},
    {"diff(Tensor self, int n=1, int dim=-1, Tensor? prepend=None, Tensor? append=None)", .lower = lower_diff},
    {"flip(Tensor self, int[] dims)", .lower = lower_flip},
    {0},
};
// clang-format on
