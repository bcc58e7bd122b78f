// Products that are `mul` or `mm` of rearranged operands.
#include "ops/table/table.h"

static Tensor *of_pair(Builder *b, const Call *c, const char *name, Tensor *x, Tensor *y) {
    return APPLY(b, c, name, tensor_value(x), tensor_value(y));
}

// Each dimension of the result is one of x's, and within that, one of y's.
static Tensor *lower_kron(Builder *b, const Call *c) {
    Tensor *pair[] = {operand(c, "self"), operand(c, "other")};
    int rank = (int)max_int(rank_of(pair[0]), rank_of(pair[1]));
    for (int i = 0; i < COUNT_OF(pair); i++) {
        pair[i] = placed_at(b, pair[i], rank - rank_of(pair[i]), rank);
        for (int d = 0; d < rank; d++)
            pair[i] = unsqueeze(b, pair[i], 2 * d + !i);
    }
    Tensor *product = of_pair(b, c, "aten::mul", pair[0], pair[1]);
    int64_t sizes[MAX_RANK];
    for (int d = 0; d < rank; d++)
        sizes[d] = reduced_count(product, DIM_BIT(2 * d) | DIM_BIT(2 * d + 1));
    return reshape(b, product, checked_layout(rank, sizes));
}

// ---- Sums over pairs of dimensions ----

// A matrix whose columns are `dims`, in that order. The other dimensions are added to `result`.
static Tensor *as_matrix(Builder *b, Tensor *x, Ints dims, Layout *result) {
    DimSet summed = 0;
    int order[MAX_RANK];
    int kept = rank_of(x) - dims.count;
    for (int i = 0; i < dims.count; i++) {
        int dim = wrap_dim(dims.items[i], rank_of(x));
        if (kept < 0 || summed & DIM_BIT(dim))
            invalid("dimension %d is named twice, or there are too many", dim);
        summed |= DIM_BIT(dim);
        order[kept + i] = dim;
    }
    if (result->rank + kept > MAX_RANK)
        unsupported("the result would have more than %d dimensions", MAX_RANK);
    int placed = 0;
    for (int d = 0; d < rank_of(x); d++) {
        if (summed & DIM_BIT(d))
            continue;
        order[placed++] = d;
        add_dimension(result, sizes_of(x)[d], 0);
    }
    int64_t sizes[] = {reduced_count(x, ~summed), reduced_count(x, summed)};
    return reshape(b, permute(b, x, order), checked_layout(2, sizes));
}

static Tensor *lower_tensordot(Builder *b, const Call *c) {
    Tensor *pair[] = {operand(c, "self"), operand(c, "other")};
    Ints dims[] = {ints_argument(b, c, "dims_self"), ints_argument(b, c, "dims_other")};
    require_same_dtype(pair[0], pair[1]);
    if (dims[0].count != dims[1].count)
        invalid("the two lists of dimensions must have one length");
    for (int i = 0; i < dims[0].count; i++) {
        int own[] = {wrap_dim(dims[0].items[i], rank_of(pair[0])),
                     wrap_dim(dims[1].items[i], rank_of(pair[1]))};
        int64_t sizes[] = {reduced_count(pair[0], DIM_BIT(own[0])),
                           reduced_count(pair[1], DIM_BIT(own[1]))};
        if (sizes[0] != sizes[1] && sizes[0] != 1 && sizes[1] != 1)
            invalid("dimension %d of sizes %s does not match dimension %d of sizes %s", own[0],
                    shape_text(b, pair[0]), own[1], shape_text(b, pair[1]));
        // A size of 1 broadcasts, so the other side can be summed first.
        int longer = sizes[0] == 1;
        if (sizes[0] != sizes[1]) {
            Tensor *sum =
                reduce(b, OP_ADD, widen(b, pair[longer]), DIM_BIT(own[longer]), KEEP_DIMS);
            pair[longer] = cast(b, sum, pair[longer]->dtype);
        }
    }
    Layout result = {0};
    Tensor *rows = as_matrix(b, pair[0], dims[0], &result);
    Tensor *columns = transpose(b, as_matrix(b, pair[1], dims[1], &result), 0, 1);
    return reshape(b, of_pair(b, c, "aten::mm", rows, columns),
                   checked_layout(result.rank, result.sizes));
}

static Tensor *lower_inner(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    Tensor *y = operand(c, "other");
    if (!rank_of(x) || !rank_of(y))
        return of_pair(b, c, "aten::mul", x, y);
    if (size_from_end(x, 1) != size_from_end(y, 1))
        invalid("sizes %s and %s must end alike", shape_text(b, x), shape_text(b, y));
    Value last = list_of_int(b, -1);
    return APPLY(b, c, "aten::tensordot", tensor_value(x), tensor_value(y), last, last);
}

static Tensor *lower_vecdot(Builder *b, const Call *c) {
    Tensor *x = operand(c, "x");
    Tensor *y = operand(c, "y");
    require_same_dtype(x, y);
    if (!dtype_is_float(x->dtype))
        invalid("the operands must be floats, but are %s", dtype_name(x->dtype));
    if (rank_of(x) == 1 && rank_of(y) == 1)
        return of_pair(b, c, "aten::dot", x, y);
    Value dims = sequence_of(b, TENON_KIND_LIST, (Value[]){argument(c, "dim")}, 1);
    return APPLY(b, c, "aten::sum", tensor_value(of_pair(b, c, "aten::mul", x, y)), dims);
}

static Tensor *lower_matmul(Builder *b, const Call *c) {
    return of_pair(b, c, "aten::matmul", operand(c, "self"), operand(c, "other"));
}

// The sum over the batch is part of one long product.
static Tensor *lower_addbmm(Builder *b, const Call *c) {
    Tensor *x = operand(c, "batch1");
    Tensor *y = operand(c, "batch2");
    if (rank_of(x) != 3 || rank_of(y) != 3 || sizes_of(x)[0] != sizes_of(y)[0] ||
        sizes_of(x)[2] != sizes_of(y)[1])
        invalid("sizes %s and %s are not batches of matrices that multiply", shape_text(b, x),
                shape_text(b, y));
    Tensor *rows = as_matrix(b, x, (Ints){(int64_t[]){0, 2}, 2}, &(Layout){0});
    Tensor *columns =
        transpose(b, as_matrix(b, y, (Ints){(int64_t[]){0, 1}, 2}, &(Layout){0}), 0, 1);
    return APPLY(b, c, "aten::addmm", argument(c, "self"), tensor_value(rows),
                 tensor_value(columns), argument(c, "beta"), argument(c, "alpha"));
}

// For each of the weight's matrices W, x W y.
static Tensor *lower_bilinear(Builder *b, const Call *c) {
    Tensor *x = operand(c, "input1");
    Tensor *y = operand(c, "input2");
    Tensor *weight = operand(c, "weight");
    Tensor *bias = operand(c, "bias");
    int last = rank_of(x) - 1;
    if (last < 0 || rank_of(y) != rank_of(x) || rank_of(weight) != 3 ||
        !same_sizes(drop_dims(b, x, DIM_BIT(last)), drop_dims(b, y, DIM_BIT(last))) ||
        sizes_of(x)[last] != sizes_of(weight)[1] || sizes_of(y)[last] != sizes_of(weight)[2])
        invalid("inputs of sizes %s and %s do not fit a weight of sizes %s", shape_text(b, x),
                shape_text(b, y), shape_text(b, weight));
    require_same_dtype(x, y);
    require_same_dtype(x, weight);
    if (!dtype_is_float(x->dtype) || (bias && (bias->dtype != x->dtype || rank_of(bias) != 1 ||
                                               count_of(bias) != sizes_of(weight)[0])))
        unsupported("the operands are not floats, or the bias is not one for each output");
    Layout halfway = *layout_of(unsqueeze(b, x, last));
    halfway.sizes[last] = sizes_of(weight)[0];
    Tensor *rows = as_matrix(b, weight, (Ints){(int64_t[]){2}, 1}, &(Layout){0});
    Tensor *half =
        reshape(b, linear(b, y, rows, NULL), checked_layout(halfway.rank, halfway.sizes));
    Tensor *terms = binary(b, OP_MUL, half, unsqueeze(b, widen(b, x), last));
    Tensor *sum = reduce(b, OP_ADD, terms, DIM_BIT(last + 1), DROP_DIMS);
    return finish(b, bias ? binary(b, OP_ADD, sum, widen(b, bias)) : sum, x->dtype);
}

// ---- Others ----

// `cross` with no dimension takes the first of size 3.
static Tensor *lower_cross(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    Tensor *y = operand(c, "other");
    int dim = 0;
    if (is_given(c, "dim"))
        dim = dim_argument(b, c, "dim", rank_of(x));
    else
        while (dim < rank_of(x) && sizes_of(x)[dim] != 3)
            dim++;
    if (dim >= rank_of(x) || rank_of(y) != rank_of(x) || sizes_of(x)[dim] != 3 ||
        sizes_of(y)[dim] != 3)
        invalid("sizes %s and %s must have one rank, and 3 along the dimension", shape_text(b, x),
                shape_text(b, y));
    require_same_dtype(x, y);
    if (x->dtype == TENON_BOOL)
        refuse_dtype(x->dtype);
    Tensor *parts[3];
    for (int i = 0; i < COUNT_OF(parts); i++) {
        Tensor *terms[2];
        for (int t = 0; t < COUNT_OF(terms); t++)
            terms[t] = of_pair(b, c, "aten::mul", narrow(b, x, dim, (i + 1 + t) % 3, 1),
                               narrow(b, y, dim, (i + 2 - t) % 3, 1));
        parts[i] = of_pair(b, c, "aten::sub", terms[0], terms[1]);
    }
    return join_row_major(b, parts, COUNT_OF(parts), dim);
}

static Tensor *lower_trace(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    if (rank_of(x) != 2)
        invalid("the input must have 2 dimensions, but has %d", rank_of(x));
    if (x->dtype == TENON_BOOL && !follows_cuda(b))
        refuse_dtype(x->dtype);
    return APPLY(b, c, "aten::sum", tensor_value(APPLY(b, c, "aten::diagonal", tensor_value(x))));
}

// clang-format off
const Operator PRODUCT_OPERATORS[] = {
    {"kron(Tensor self, Tensor other)", .lower = lower_kron},
    {"tensordot(Tensor self, Tensor other, int[] dims_self, int[] dims_other)", .lower = lower_tensordot},
    {"inner(Tensor self, Tensor other)", .lower = lower_inner},
    {"linalg_vecdot(Tensor x, Tensor y, int dim=-1)", .lower = lower_vecdot},
    {"linalg_matmul(Tensor self, Tensor other)", .lower = lower_matmul},
    {"addbmm(Tensor self, Tensor batch1, Tensor batch2, Number beta=1, Number alpha=1)", .lower = lower_addbmm},
    {"bilinear(Tensor input1, Tensor input2, Tensor weight, Tensor? bias=None)", .lower = lower_bilinear},
    {"cross(Tensor self, Tensor other, int? dim=None)", .lower = lower_cross},
    {"linalg_cross(Tensor self, Tensor other, int dim=-1)", .lower = lower_cross},
    {"trace(Tensor self)", .lower = lower_trace},
    {0},
};
// clang-format on
