// Joining, repeating and reordering elements; and `diff`, which joins before it subtracts.
//
// A list that a long loop has collected is joined by a builtin, with one copy for each item.
// Traced, it would need a plan for each length, as large as the list.
#include "ops/builtin/builtin.h"

// ---- Eager's rules for cat, which the trace and the builtin share ----

typedef struct Piece {
    DType dtype;
    Layout layout;
} Piece;

typedef struct Joined {
    DType dtype;
    Layout layout;
    int dim;
    int model;  // the piece that the others must match
    int misfit; // the first that does not, or NONE
} Joined;

// For history's sake, eager lets a tensor of sizes [0] stand in any cat.
static bool is_skipped(Piece piece) {
    return piece.layout.rank == 1 && piece.layout.sizes[0] == 0;
}

// The result has a channels-last format only if every piece has.
static Joined measure_cat(const void *list, int count, Piece (*piece_at)(const void *, int),
                          int64_t dim) {
    Piece model = piece_at(list, 0);
    Joined joined = {model.dtype, .misfit = NONE};
    MemoryFormat format = suggested_format(&model.layout);
    for (int i = 0; i < count; i++) {
        Piece piece = piece_at(list, i);
        if (!piece.layout.rank)
            invalid("a tensor with no dimensions cannot be concatenated");
        if (is_skipped(model)) {
            model = piece;
            joined.model = i;
        }
        joined.dtype = promote_types(joined.dtype, piece.dtype);
        if (suggested_format(&piece.layout) != format)
            format = FORMAT_CONTIGUOUS;
    }
    joined.dim = is_skipped(model) ? 0 : wrap_dim(dim, model.layout.rank);
    Layout sizes = model.layout;
    sizes.sizes[joined.dim] = 0;
    for (int i = 0; i < count; i++) {
        Piece piece = piece_at(list, i);
        if (is_skipped(piece))
            continue;
        if (piece.layout.rank == sizes.rank)
            piece.layout.sizes[joined.dim] = sizes.sizes[joined.dim] +=
                piece.layout.sizes[joined.dim];
        if (!layout_same_sizes(&piece.layout, &sizes)) {
            joined.misfit = i;
            return joined;
        }
        sizes = checked_layout(sizes.rank, sizes.sizes);
    }
    joined.layout = layout_in_format(&sizes, format);
    return joined;
}

// ---- Long lists. The setting is the dimension ----

static Piece item_at(const void *list, int position) {
    const Datum *item = &((const ListObject *)list)->items[position];
    if (item->kind != TENON_KIND_TENSOR)
        fail(TENON_ERROR_TYPE, "item %d is %s, not a tensor", position, kind_name(item->kind));
    return (Piece){item->tensor->dtype, item->tensor->layout};
}

// With one more dimension at the end.
static Piece column_at(const void *list, int position) {
    Piece piece = item_at(list, position);
    piece.layout = layout_with_dimension(&piece.layout, piece.layout.rank);
    return piece;
}

// If `stacked` is not NULL, the result is a view of the joined pieces with those sizes.
static void join_items(const BuiltinCall *call, Piece (*piece_at)(const void *, int), int64_t dim,
                       Layout *stacked) {
    const ListObject *list = call->operands[0]->list;
    Joined joined = measure_cat(list, list->count, piece_at, dim);
    if (joined.misfit != NONE)
        invalid("the sizes of item %d do not match those of item %d", joined.misfit, joined.model);
    if (stacked)
        restride(&joined.layout, stacked);
    TensorObject place = *builtin_result(call, 0, joined.dtype, stacked ? stacked : &joined.layout);
    place.layout = joined.layout;
    for (int i = 0; i < list->count; i++) {
        TensorObject piece = *list->items[i].tensor;
        piece.layout = piece_at(list, i).layout;
        if (!layout_count(&piece.layout))
            continue;
        int64_t length = place.layout.sizes[joined.dim] = piece.layout.sizes[joined.dim];
        tensor_copy_elements(&place, &piece);
        place.data += length * place.layout.strides[joined.dim] * dtype_size(place.dtype);
    }
}

static void run_cat(const BuiltinCall *call) {
    join_items(call, item_at, call->settings[0], NULL);
}

// As lower_stack does it.
static void run_stack(const BuiltinCall *call) {
    const ListObject *list = call->operands[0]->list;
    Layout first = item_at(list, 0).layout;
    int dim = wrap_dim(call->settings[0], first.rank + 1);
    for (int i = 1; i < list->count; i++) {
        Layout own = item_at(list, i).layout;
        if (!layout_same_sizes(&own, &first))
            invalid("the sizes of item %d do not match those of item 0", i);
    }
    Layout stacked = layout_with_dimension(&first, dim);
    stacked.sizes[dim] = list->count;
    stacked = checked_layout(stacked.rank, stacked.sizes);
    join_items(call, dim < first.rank ? item_at : column_at, dim, &stacked);
}

// ---- Traced lists ----

static Piece value_at(const void *values, int position) {
    const Tensor *x = ((const Value *)values)[position].tensor;
    return (Piece){x->dtype, *layout_of(x)};
}

static Tensor *cat(Builder *b, Values pieces, int64_t dim) {
    if (!pieces.count)
        unsupported("expected a non-empty list of tensors"); // the host raises ValueError
    Joined joined = measure_cat(pieces.items, pieces.count, value_at, dim);
    if (joined.misfit != NONE)
        invalid("sizes %s and %s must match except in dimension %d",
                shape_text(b, pieces.items[joined.model].tensor),
                shape_text(b, pieces.items[joined.misfit].tensor), joined.dim);
    Tensor **converted = NEW(b->arena, Tensor *, pieces.count);
    bool is_image = false;
    for (int i = 0; i < pieces.count; i++) {
        converted[i] = cast(b, pieces.items[i].tensor, joined.dtype);
        is_image |= is_reordered_image(b, converted[i]);
    }
    Layout working = is_image ? channels_last(&joined.layout) : joined.layout;
    return tensor_reorder(b, join(b, converted, pieces.count, joined.dim, working), &joined.layout);
}

static Tensor *join_long_list(Builder *b, const Call *c, void (*run)(const BuiltinCall *)) {
    Builtin loop = {run, .settings = {int_argument(b, c, "dim")}};
    return use_builtin(b, c, loop, "a long list is joined by a loop of copies").tensor;
}

static Values pieces_argument(Builder *b, const Call *c) {
    Values items = items_argument(b, c, "tensors");
    EACH (const Value, item, items)
        if (item->kind != TENON_KIND_TENSOR)
            fail(TENON_ERROR_TYPE, "takes tensors, but an item is %s", kind_name(item->kind));
    return items;
}

static Tensor *lower_cat(Builder *b, const Call *c) {
    if (list_is_long(b, list_argument(c, "tensors")))
        return join_long_list(b, c, run_cat);
    return cat(b, pieces_argument(b, c), int_argument(b, c, "dim"));
}

// The fusers' form, with the tensors as arguments and the dimension as an attribute or last.
static Tensor *lower_variadic_cat(Builder *b, const Call *c) {
    const Datum *attribute = node_attribute(c->node, "dim");
    Values pieces = {c->args.items, 0, 0};
    while (pieces.count < c->args.count && pieces.items[pieces.count].kind == TENON_KIND_TENSOR)
        pieces.count++;
    if (attribute && pieces.count == c->args.count)
        return cat(b, pieces, tenon_value_int(attribute));
    if (pieces.count != c->args.count - 1 || c->args.items[pieces.count].kind != TENON_KIND_INT)
        invalid("takes tensors and a dimension");
    return cat(b, pieces, decide_int(b, c->args.items[pieces.count].tensor));
}

// Eager joins along an existing dimension where there is one, and then divides it. That keeps
// channels-last pieces channels-last.
static Tensor *lower_stack(Builder *b, const Call *c) {
    if (list_is_long(b, list_argument(c, "tensors")))
        return join_long_list(b, c, run_stack);
    Values items = pieces_argument(b, c);
    if (!items.count)
        invalid("expected a non-empty list of tensors");
    Tensor *first = items.items[0].tensor;
    int dim = dim_argument(b, c, "dim", rank_of(first) + 1);
    Values pieces = {0};
    EACH (const Value, item, items) {
        if (!same_sizes(first, item->tensor))
            invalid("expects tensors of equal sizes, but got %s and %s", shape_text(b, first),
                    shape_text(b, item->tensor));
        PUSH(b->arena, pieces,
             dim < rank_of(first) ? *item : tensor_value(unsqueeze(b, item->tensor, dim)));
    }
    return reshape(b, cat(b, pieces, dim), resized(unsqueeze(b, first, dim), dim, items.count));
}

// ---- Repeating and reordering ----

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
        if (repeats.sizes[d] != 1)
            x = insert_dim(b, x, d, repeats.sizes[d]);
    }
    Layout layout = checked_layout(repeats.rank, sizes);
    return tensor_view(b, finish(b, x, x->dtype), &layout, 0);
}

static Tensor *lower_repeat(Builder *b, const Call *c) {
    return repeat(b, operand(c, "self"), sizes_argument(b, c, "repeats"));
}

// Unlike `repeat`, it takes missing leading repeats to be 1.
static Tensor *lower_tile(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    Layout given = sizes_argument(b, c, "dims");
    Layout repeats = {.rank = (int)max_int(given.rank, rank_of(x))};
    for (int d = 0, own = given.rank - repeats.rank; d < repeats.rank; d++, own++)
        repeats.sizes[d] = own < 0 ? 1 : given.sizes[own];
    return repeat(b, x, repeats);
}

static Tensor *lower_repeat_interleave(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    if (!is_given(c, "dim"))
        x = flatten(b, x);
    int dim = is_given(c, "dim") ? dim_argument(b, c, "dim", rank_of(x)) : 0;
    int64_t times = int_argument(b, c, "repeats");
    if (times < 0)
        invalid("the repeats must not be negative");
    if (!rank_of(x))
        unsupported("the tensor has no dimensions");
    x = repeat_each(b, finish(b, x, x->dtype), dim, times);
    if (is_given(c, "output_size") && int_argument(b, c, "output_size") != sizes_of(x)[dim])
        invalid("output_size is not the size that the repeats give");
    return finish(b, x, x->dtype);
}

static Tensor *roll(Builder *b, Tensor *x, int64_t shift, int dim) {
    int64_t size = sizes_of(x)[dim];
    int64_t start = (size - shift % size) % size;
    Value pieces[] = {tensor_value(narrow(b, x, dim, start, size - start)),
                      tensor_value(narrow(b, x, dim, 0, start))};
    return cat(b, (Values){pieces, 2, 2}, dim);
}

// With no dimensions given, the elements roll as one row.
static Tensor *lower_roll(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    Ints shifts = ints_argument(b, c, "shifts");
    Ints dims = ints_argument(b, c, "dims");
    if (shifts.count != max_int(dims.count, 1))
        invalid("there are %d shifts for %d dimensions", shifts.count, dims.count);
    if (!count_of(x))
        return finish(b, x, x->dtype);
    if (!dims.count)
        return reshape(b, roll(b, flatten(b, x), shifts.items[0], 0), *layout_of(x));
    if (!rank_of(x))
        fail(TENON_ERROR_INDEX, "the tensor has no dimension to roll along");
    for (int i = 0; i < dims.count; i++)
        x = roll(b, x, shifts.items[i], wrap_dim(dims.items[i], rank_of(x)));
    return x;
}

// Each difference is rounded and laid out as a subtraction of its own would be.
static Tensor *lower_diff(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    int64_t order = int_argument(b, c, "n");
    if (!rank_of(x) || order < 0)
        invalid("needs at least one dimension, and an order that is not negative");
    int dim = order || is_given(c, "prepend") || is_given(c, "append")
                  ? dim_argument(b, c, "dim", rank_of(x))
                  : 0;
    Values pieces = {0};
    Tensor *given[] = {operand(c, "prepend"), x, operand(c, "append")};
    for (int i = 0; i < COUNT_OF(given); i++) {
        if (given[i] && rank_of(given[i]) != rank_of(x))
            invalid("prepend and append must have the input's %d dimensions", rank_of(x));
        if (given[i])
            PUSH(b->arena, pieces, tensor_value(given[i]));
    }
    Tensor *joined = pieces.count > 1 ? cat(b, pieces, dim) : x;
    if (!order)
        return copy_in_format(b, x, x->dtype, FORMAT_PRESERVE);
    x = joined;
    for (int64_t left = min_int(order, sizes_of(x)[dim]); left > 0; left--) {
        Tensor *sides[] = {narrow(b, x, dim, 1, sizes_of(x)[dim] - 1),
                           narrow(b, x, dim, 0, sizes_of(x)[dim] - 1)};
        Layout layout = elementwise_layout(b, sides, 2);
        Tensor *difference = binary(b, x->dtype == TENON_BOOL ? OP_XOR : OP_SUB, widen(b, sides[0]),
                                    widen(b, sides[1]));
        x = finish_as(b, difference, x->dtype, layout);
    }
    return x == operand(c, "self") ? finish(b, x, x->dtype) : x;
}

static Tensor *lower_flip(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    return flip(b, x,
                ints_argument(b, c, "dims").count ? dims_argument(b, c, "dims", rank_of(x)) : 0);
}

// clang-format off
const Operator JOINING_OPERATORS[] = {
    {"cat|concat|concatenate(list tensors, int dim=0)", .lower = lower_cat},
    {"prim::FusedConcat|prim::VarConcat(...)", .lower = lower_variadic_cat},
    {"stack(list tensors, int dim=0)", .lower = lower_stack},
    {"repeat(Tensor self, int[] repeats)", .lower = lower_repeat},
    {"tile(Tensor self, int[] dims)", .lower = lower_tile},
    {"repeat_interleave(Tensor self, int repeats, int? dim=None, int? output_size=None)", .lower = lower_repeat_interleave},
    {"roll(Tensor self, int[] shifts, int[] dims=[])", PLAIN, ROW_MAJOR_ON_CUDA, .lower = lower_roll},
    {"diff(Tensor self, int n=1, int dim=-1, Tensor? prepend=None, Tensor? append=None)", .lower = lower_diff},
    {"flip(Tensor self, int[] dims)", .lower = lower_flip},
    {0},
};
// clang-format on
