// Operators that only arrange elements, under NumPy's names. Each is a few others of the table, as
// it is in eager.
#include "ops/tensor/selection.h"

#include <stdlib.h>

static void require_dims(const Tensor *x, int least) {
    if (rank_of(x) < least)
        invalid("the input must have at least %d dimensions, but has %d", least, rank_of(x));
}

// ---- Adding and removing dimensions ----

static Tensor *lower_ravel(Builder *b, const Call *c) {
    return flatten(b, APPLY(b, c, "aten::contiguous", argument(c, "self")));
}

// A vector becomes a row, and the third dimension is added last.
static Tensor *with_rank(Builder *b, Tensor *x, int rank) {
    while (rank_of(x) < rank)
        x = unsqueeze(b, x, rank_of(x) < 2 ? 0 : 2);
    return x;
}

static Value each_with_rank(Builder *b, const Call *c, int rank) {
    Values items = items_argument(b, c, "tensors");
    Value pieces = sequence_value(b, TENON_KIND_LIST);
    EACH (const Value, item, items)
        list_append(b, pieces.list, tensor_value(with_rank(b, item->tensor, rank)));
    return pieces;
}

static Tensor *lower_at_least(Builder *b, const Call *c) {
    return with_rank(b, operand(c, "self"), named_rank(c));
}

static Value lower_each_at_least(Builder *b, const Call *c) {
    return each_with_rank(b, c, named_rank(c));
}

// ---- Joining and splitting ----

static Tensor *join_with_rank(Builder *b, const Call *c, int rank, int dim) {
    Value pieces = each_with_rank(b, c, rank);
    if (!pieces.list->items.count)
        invalid("expected a non-empty list of tensors");
    dim = (int)min_int(dim, rank_of(pieces.list->items.items[0].tensor) - 1);
    return APPLY(b, c, "aten::cat", pieces, int_value(b, dim));
}

static Tensor *lower_hstack(Builder *b, const Call *c) {
    return join_with_rank(b, c, 1, 1);
}

static Tensor *lower_vstack(Builder *b, const Call *c) {
    return join_with_rank(b, c, 2, 0);
}

static Tensor *lower_dstack(Builder *b, const Call *c) {
    return join_with_rank(b, c, 3, 2);
}

static Tensor *lower_column_stack(Builder *b, const Call *c) {
    Value pieces = each_with_rank(b, c, 1);
    EACH (Value, piece, pieces.list->items)
        if (rank_of(piece->tensor) == 1)
            piece->tensor = unsqueeze(b, piece->tensor, 1);
    return APPLY(b, c, "aten::hstack", pieces);
}

static Value lower_split(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    int dim = name_has(c, "hsplit") && rank_of(x) > 1;
    if (!name_has(c, "hsplit"))
        dim = name_has(c, "vsplit") ? 0 : 2;
    require_dims(x, name_has(c, "vsplit") ? 2 : dim + 1);
    int64_t sections = has_parameter(c, "sections") ? int_argument(b, c, "sections?") : 1;
    if (!sections || sizes_of(x)[dim] % sections)
        invalid("dimension %d of sizes %s does not divide into %lld sections", dim,
                shape_text(b, x), (long long)sections);
    Value arguments[] = {argument(c, "self"), argument(c, "sections|indices"), int_value(b, dim)};
    return apply_named(b, c, "aten::tensor_split", COUNT_OF(arguments), arguments);
}

// ---- Turning ----

static Tensor *lower_mirror(Builder *b, const Call *c) {
    int dim = name_has(c, "fliplr");
    require_dims(operand(c, "self"), dim + 1);
    return APPLY(b, c, "aten::flip", argument(c, "self"), list_of_int(b, dim));
}

static Tensor *lower_rot90(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    Ints dims = ints_argument(b, c, "dims");
    int rank = rank_of(x);
    bool is_plane = dims.count == 2;
    for (int i = 0; i < dims.count; i++)
        is_plane &= dims.items[i] >= -rank && dims.items[i] < rank;
    if (!is_plane || (dims.items[0] - dims.items[1]) % rank == 0)
        invalid("takes two different dimensions of the input's %d", rank);
    int64_t turns = int_argument(b, c, "k") & 3;
    if (!turns)
        return finish(b, x, x->dtype);
    Value flipped = list_of_int(b, dims.items[turns == 1]);
    if (turns == 2)
        list_append(b, flipped.list, int_value(b, dims.items[1]));
    x = APPLY(b, c, "aten::flip", argument(c, "self"), flipped);
    return turns == 2
               ? x
               : transpose(b, x, wrap_dim(dims.items[0], rank), wrap_dim(dims.items[1], rank));
}

// ---- Diagonals ----

// Writes `values` along a diagonal of x, and gives x.
static Tensor *with_diagonal(Builder *b, const Call *c, Tensor *x, Value values, Value offset,
                             Value dim1, Value dim2) {
    Tensor *line = APPLY(b, c, "aten::diagonal", tensor_value(x), offset, dim1, dim2);
    if (!same_sizes(line, values.tensor))
        invalid("the source has sizes %s, but the diagonal has sizes %s",
                shape_text(b, values.tensor), shape_text(b, line));
    tensor_write(b, line, cast(b, values.tensor, x->dtype));
    return x;
}

static Tensor *lower_diagonal_scatter(Builder *b, const Call *c) {
    Tensor *copy = APPLY(b, c, "aten::copy", argument(c, "self"), argument(c, "self"));
    return with_diagonal(b, c, copy, argument(c, "src"), argument(c, "offset"), argument(c, "dim1"),
                         argument(c, "dim2"));
}

static Tensor *lower_diag_embed(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    int rank = rank_of(x) + 1;
    int64_t offset = int_argument(b, c, "offset");
    DimSet plane =
        DIM_BIT(dim_argument(b, c, "dim1", rank)) | DIM_BIT(dim_argument(b, c, "dim2", rank));
    if (rank < 2 || rank > MAX_RANK || offset < -MAX_ELEMENTS || offset > MAX_ELEMENTS)
        unsupported("the input has no dimensions, or the result would be too large");
    int64_t sizes[MAX_RANK];
    int next = 0;
    for (int d = 0; d < rank; d++)
        sizes[d] = plane & DIM_BIT(d) ? size_from_end(x, 1) + llabs(offset) : sizes_of(x)[next++];
    return with_diagonal(b, c, zeros(b, x, checked_layout(rank, sizes)), argument(c, "self"),
                         argument(c, "offset"), argument(c, "dim1"), argument(c, "dim2"));
}

// A vector becomes a matrix, and a matrix a vector.
static Tensor *lower_diag(Builder *b, const Call *c) {
    Tensor *x = name_has(c, "diagflat") ? flatten(b, operand(c, "self")) : operand(c, "self");
    if (rank_of(x) < 1 || rank_of(x) > 2)
        invalid("the input must have 1 or 2 dimensions, but has %d", rank_of(x));
    return APPLY(b, c, rank_of(x) == 1 ? "aten::diag_embed" : "aten::diagonal_copy",
                 tensor_value(x), argument(c, "diagonal|offset"));
}

static Tensor *lower_last_diagonal(Builder *b, const Call *c) {
    return apply_named(b, c, "aten::diagonal", c->args.count, c->args.items).tensor;
}

// clang-format off
const Operator ARRANGING_OPERATORS[] = {
    {"ravel(aliased Tensor self)", .lower = lower_ravel},
    {"atleast_1d|atleast_2d|atleast_3d(aliased Tensor self)", .lower = lower_at_least},
    {"atleast_1d|atleast_2d|atleast_3d(items_collected Tensor[] tensors)", .lower_value = lower_each_at_least},
    {"hstack(Tensor[] tensors)", .lower = lower_hstack},
    {"vstack|row_stack(Tensor[] tensors)", .lower = lower_vstack},
    {"dstack(Tensor[] tensors)", .lower = lower_dstack},
    {"column_stack(Tensor[] tensors)", .lower = lower_column_stack},
    {"hsplit|vsplit|dsplit(collected Tensor self, int sections)", .lower_value = lower_split},
    {"hsplit|vsplit|dsplit(collected Tensor self, int[] indices)", .lower_value = lower_split},
    {"fliplr|flipud(Tensor self)", .lower = lower_mirror},
    {"rot90(Tensor self, int k=1, int[] dims=[0 1])", .lower = lower_rot90},
    {"diagonal_scatter(Tensor self, Tensor src, int offset=0, int dim1=0, int dim2=1)", .lower = lower_diagonal_scatter},
    {"diag_embed(Tensor self, int offset=0, int dim1=-2, int dim2=-1)", .lower = lower_diag_embed},
    {"diag(Tensor self, int diagonal=0)", .lower = lower_diag},
    {"diagflat(Tensor self, int offset=0)", .lower = lower_diag},
    {"linalg_diagonal(aliased Tensor A, int offset=0, int dim1=-2, int dim2=-1)", .lower = lower_last_diagonal},
    {0},
};
// clang-format on
