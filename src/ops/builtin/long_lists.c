// cat and stack of a list that a long loop has collected: one copy for each item. Traced, they
// would be a plan for each length, and as large as the list.
#include "ops/builtin/builtin.h"

// An item as it is joined: for a stack, with a new dimension.
static TensorObject piece_at(const ListObject *list, int position, int new_dim) {
    if (list->items[position].kind != TENON_KIND_TENSOR)
        fail(TENON_ERROR_TYPE, "item %d is %s, not a tensor", position,
             kind_name(list->items[position].kind));
    TensorObject piece = *list->items[position].tensor;
    if (new_dim != NONE && new_dim <= piece.layout.rank)
        piece.layout = layout_with_dimension(&piece.layout, new_dim);
    return piece;
}

static bool is_skipped(const TensorObject *piece, int new_dim) {
    return new_dim == NONE && piece->layout.rank == 1 && piece->layout.sizes[0] == 0;
}

// The result's dtype and sizes.
static TensorObject measure(const ListObject *list, int model, int dim, int new_dim) {
    TensorObject joined = piece_at(list, model, new_dim);
    joined.layout.sizes[dim] = 0;
    for (int i = 0; i < list->count; i++) {
        TensorObject piece = piece_at(list, i, new_dim);
        joined.dtype = promote_types(joined.dtype, piece.dtype);
        if (is_skipped(&piece, new_dim))
            continue;
        bool has_dim = dim < piece.layout.rank;
        piece.layout.sizes[dim] = joined.layout.sizes[dim] += has_dim ? piece.layout.sizes[dim] : 0;
        if (!layout_same_sizes(&piece.layout, &joined.layout))
            invalid("the sizes of item %d do not match those of item %d", i, model);
        checked_layout(joined.layout.rank, joined.layout.sizes);
    }
    return joined;
}

// Channels-last if every piece is. Eager stacks along an existing dimension where there is one, and
// then divides it.
static Layout result_layout(const ListObject *list, const Layout *sizes, int new_dim) {
    bool divides = new_dim != NONE && new_dim < sizes->rank - 1;
    MemoryFormat format = FORMAT_CONTIGUOUS;
    for (int i = 0; i < list->count; i++) {
        TensorObject piece = piece_at(list, i, divides ? NONE : new_dim);
        format = !i || suggested_format(&piece.layout) == format ? suggested_format(&piece.layout)
                                                                 : FORMAT_CONTIGUOUS;
    }
    if (!divides)
        return layout_in_format(sizes, format);
    Layout joined = list->items[0].tensor->layout;
    Layout divided = *sizes;
    joined.sizes[new_dim] *= list->count;
    joined = layout_in_format(&joined, format);
    restride(&joined, &divided);
    return divided;
}

static void join_items(const BuiltinCall *call, int model, int dim, int new_dim) {
    const ListObject *list = call->operands[0]->list;
    TensorObject place = measure(list, model, dim, new_dim);
    place.layout = result_layout(list, &place.layout, new_dim);
    place.data = builtin_result(call, 0, place.dtype, &place.layout)->data;
    for (int i = 0; i < list->count; i++) {
        TensorObject piece = piece_at(list, i, new_dim);
        if (!layout_count(&piece.layout))
            continue;
        place.layout.sizes[dim] = piece.layout.sizes[dim];
        tensor_copy_elements(&place, &piece);
        place.data += place.layout.sizes[dim] * place.layout.strides[dim] * dtype_size(place.dtype);
    }
}

void builtin_cat(const BuiltinCall *call) {
    const ListObject *list = call->operands[0]->list;
    int model = 0;
    TensorObject piece = piece_at(list, model, NONE);
    while (is_skipped(&piece, NONE) && model + 1 < list->count)
        piece = piece_at(list, ++model, NONE);
    if (!piece.layout.rank)
        invalid("a tensor with no dimensions cannot be concatenated");
    join_items(call, model,
               is_skipped(&piece, NONE) ? 0 : wrap_dim(call->settings[0], piece.layout.rank), NONE);
}

void builtin_stack(const BuiltinCall *call) {
    int dim =
        wrap_dim(call->settings[0], piece_at(call->operands[0]->list, 0, NONE).layout.rank + 1);
    join_items(call, 0, dim, dim);
}
