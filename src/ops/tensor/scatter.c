// Operators that write the elements that the values of another tensor pick. Each lowering writes
// in place, so it stores only those elements; a functional form does so in a copy.
#include "ops/tensor/selection.h"

#include <string.h>

// The tensor to write: self, or a copy of it in this format.
static Tensor *destination(Builder *b, const Call *c, MemoryFormat format) {
    Tensor *x = operand(c, "self");
    if (!c->is_in_place)
        return copy_in_format(b, x, x->dtype, format);
    if (tensor_may_overlap_itself(x))
        unsupported("the tensor to be written may overlap itself");
    Value others[] = {argument(c, "index|indices"), argument(c, "values|source|src|value?")};
    for (int i = 0; i < COUNT_OF(others); i++) {
        if (others[i].kind != TENON_KIND_TENSOR)
            continue;
        check_no_partial_overlap(b, x, others[i].tensor);
        Tensor *distance = distance_between(b, x, others[i].tensor);
        if (distance && !decide_truth(b, distance))
            unsupported("an operand starts where the tensor to be written does");
    }
    return x;
}

static void require_source_dtype(const Tensor *x, const Tensor *source) {
    if (x->dtype != source->dtype)
        invalid("the source and the destination must have one dtype, but have %s and %s",
                dtype_name(source->dtype), dtype_name(x->dtype));
}

// ---- Combining what is written with what is there ----

typedef struct Combination {
    Op op;
    bool is_mean;
    bool drops_self; // where anything is written
} Combination;

static Combination combination_argument(Builder *b, const Call *c) {
    static const struct {
        const char *name;
        Op op;
    } NAMES[] = {{"sum", OP_ADD},  {"mean", OP_ADD}, {"prod", OP_MUL}, {"amax", OP_MAX},
                 {"amin", OP_MIN}, {"max", OP_MAX},  {"min", OP_MIN}};
    const char *name = string_argument(c, "reduce");
    bool is_mean = !strcmp(name, "mean");
    if (is_mean && operand(c, "self")->dtype == TENON_BOOL)
        unsupported("the mean of bools is not lowered");
    for (int i = 0; i < COUNT_OF(NAMES); i++)
        if (!strcmp(name, NAMES[i].name))
            return (Combination){NAMES[i].op, is_mean, !bool_argument(b, c, "include_self")};
    invalid("reduce must be sum, prod, mean, amax or amin, but is \"%s\"", name);
}

static void combine(Builder *b, Selection selection, Tensor *value, Combination how) {
    Tensor *x = selection.x;
    if (how.drops_self)
        write_selection(b, selection, cast(b, identity_of(b, how.op, widen(b, x)->dtype), x->dtype),
                        OP_COPY);
    write_selection(b, selection, value, how.op);
}

// Makes the sums in x means. `tally` selects the same elements as they did, in a tensor of zeros.
static void divide_by_counts(Builder *b, const Call *c, Tensor *x, Selection tally,
                             Combination how) {
    write_selection(b, tally, constant(b, tally.x, 1), OP_ADD);
    Tensor *counts = with_constant(b, how.drops_self ? OP_MAX : OP_ADD, tally.x, 1);
    Tensor *means = APPLY(b, c, dtype_is_float(x->dtype) ? "aten::div" : "aten::floor_divide",
                          tensor_value(x), tensor_value(counts));
    tensor_write(b, x, cast(b, means, x->dtype));
}

// ---- x[indices] = values ----

// As eager converts the only element of a tensor, by way of a number.
static Tensor *as_fill_value(Builder *b, Tensor *value, DType dtype) {
    value = reshape(b, value, (Layout){0});
    require_fit(b, value, dtype);
    return cast(b, value, dtype);
}

static Tensor *lower_index_put(Builder *b, const Call *c) {
    Tensor *values = operand(c, "values");
    // The 1.0 of `x[i] = 1.0` is a tensor on the CPU, wherever x is.
    if (b->prims.device != TENON_CPU && device_of(values) == TENON_CPU && !rank_of(values))
        values = tensor_as_scalar(b, values);
    Tensor *x = destination(b, c, FORMAT_PRESERVE);
    Values items = items_argument(b, c, "indices");
    bool accumulates = bool_argument(b, c, "accumulate");
    int place = 0;
    Tensor *mask = accumulates || count_of(values) != 1 ? NULL : only_mask(b, x, items, &place);
    if (mask) {
        while (place + rank_of(mask) < rank_of(x))
            mask = unsqueeze(b, mask, rank_of(mask));
        tensor_write(b, x, where(b, mask, as_fill_value(b, values, x->dtype), x));
        return x;
    }
    EACH (const Value, item, items)
        if (item->kind == TENON_KIND_TENSOR && item->tensor->storage == x->storage)
            unsupported("an index shares memory with the tensor to be written");
    Layout layout;
    Selection selection = select_by_items(b, x, items, &layout);
    if (!broadcasts_to(b, values, tensor_view(b, x, &selection.base, 0)))
        invalid("shape mismatch: values of sizes %s cannot be broadcast to sizes %s",
                shape_text(b, values), sizes_text(b, &layout));
    require_source_dtype(x, values);
    write_selection(b, selection, values, accumulates ? OP_ADD : OP_COPY);
    return x;
}

// ---- Whole slices ----

// Checks that the source has a slice for each index. `miscount` is the error if it has not.
static void check_slices(Builder *b, const Call *c, int dim, Status miscount) {
    Tensor *x = operand(c, "self");
    Tensor *index = operand(c, "index");
    Tensor *source = operand(c, "source");
    if (rank_of(index) > 1)
        fail(TENON_ERROR_INDEX, "the index must be a vector");
    if (!rank_of(source) && count_of(index) != 1)
        fail(TENON_ERROR_INDEX, "a source with no dimensions takes exactly one index");
    if (rank_of(source) != rank_of(x))
        unsupported("the source and the destination differ in their number of dimensions");
    require_source_dtype(x, source);
    if (!same_sizes(drop_dims(b, x, DIM_BIT(dim)), drop_dims(b, source, DIM_BIT(dim))))
        invalid("sizes %s and %s must match except in dimension %d", shape_text(b, x),
                shape_text(b, source), dim);
    if (rank_of(source) && sizes_of(source)[dim] != count_of(index))
        fail(miscount, "the source, of sizes %s, must have a slice for each index",
             shape_text(b, source));
}

// The slices of x that `index` names. A bad index gives `status`.
static Selection indexed_slices(Builder *b, const Call *c, Tensor *x, int dim, Negatives negatives,
                                Status status) {
    Tensor *index = at_least_1d(b, operand(c, "index"));
    x = at_least_1d(b, x);
    if (!count_of(x) && count_of(index))
        unsupported("whether eager checks an index into an empty tensor depends on its loop");
    return select_slices(b, x, dim, checked_index(b, index, sizes_of(x)[dim], negatives, status));
}

static Tensor *lower_index_copy(Builder *b, const Call *c) {
    int dim = dim_argument(b, c, "dim", rank_of(operand(c, "self")));
    Tensor *x = destination(b, c, FORMAT_CONTIGUOUS);
    check_slices(b, c, dim, TENON_ERROR_INDEX);
    require_int64(operand(c, "index"), TENON_ERROR_INVALID);
    Selection slices = indexed_slices(b, c, x, dim, REFUSE_NEGATIVE, TENON_ERROR_INDEX);
    write_selection(b, slices, operand(c, "source"), OP_COPY);
    return x;
}

// Eager hands some sums to scatter_add, whose errors are of another type.
static Status index_add_error(Builder *b, const Call *c, int dim) {
    Tensor *alpha = operand(c, "alpha");
    int rank = rank_of(operand(c, "self"));
    bool is_scatter = rank > 1 && (dim == 0 || dim == rank - 1) &&
                      operand(c, "index")->dtype == TENON_INT64 && alpha->dtype != TENON_BOOL &&
                      decide_truth(b, with_constant(b, OP_EQ, alpha, 1));
    return is_scatter ? TENON_ERROR_INVALID : TENON_ERROR_INDEX;
}

static Tensor *lower_index_add(Builder *b, const Call *c) {
    Tensor *alpha = operand(c, "alpha");
    int dim = dim_argument(b, c, "dim", rank_of(operand(c, "self")));
    Tensor *x = destination(b, c, FORMAT_CONTIGUOUS);
    check_slices(b, c, dim, TENON_ERROR_INVALID);
    if (dtype_is_float(alpha->dtype) && !dtype_is_float(x->dtype))
        unsupported("alpha is a float, but the tensors are not");
    Selection slices = indexed_slices(b, c, x, dim, REFUSE_NEGATIVE, index_add_error(b, c, dim));
    Tensor *scale = widen(b, checked_cast(b, alpha, x->dtype));
    Tensor *terms = binary(b, OP_MUL, widen(b, operand(c, "source")), scale);
    write_selection(b, slices, cast(b, terms, x->dtype), OP_ADD);
    return x;
}

static Tensor *lower_index_reduce(Builder *b, const Call *c) {
    const char *name = string_argument(c, "reduce");
    if (!strcmp(name, "sum") || !strcmp(name, "max") || !strcmp(name, "min"))
        invalid("reduce must be prod, mean, amax or amin, but is \"%s\"", name);
    Combination how = combination_argument(b, c);
    int dim = dim_argument(b, c, "dim", rank_of(operand(c, "self")));
    Tensor *x = destination(b, c, FORMAT_CONTIGUOUS);
    check_slices(b, c, dim, TENON_ERROR_INVALID);
    if (x->dtype == TENON_BOOL)
        refuse_dtype(x->dtype);
    combine(b, indexed_slices(b, c, x, dim, REFUSE_NEGATIVE, TENON_ERROR_INDEX),
            operand(c, "source"), how);
    if (how.is_mean) {
        Tensor *counts = zeros(b, widen(b, x), reduced_sizes(x, ~DIM_BIT(dim)));
        divide_by_counts(
            b, c, x, indexed_slices(b, c, counts, dim, REFUSE_NEGATIVE, TENON_ERROR_INDEX), how);
    }
    return x;
}

// Shortens those of the rows that `indices` name whose norm is above the limit.
static Tensor *lower_embedding_renorm(Builder *b, const Call *c) {
    Tensor *table = require_float(destination(b, c, FORMAT_PRESERVE));
    if (rank_of(table) != 2 || dtype_is_narrow_float(table->dtype))
        unsupported("the table is not a float32 or float64 matrix");
    Tensor *index = checked_index(b, flatten(b, operand(c, "indices")), sizes_of(table)[0],
                                  WRAP_NEGATIVE, TENON_ERROR_INDEX);
    Tensor *rows = take(b, table, 0, index);
    Tensor *norms = APPLY(b, c, "aten::norm", tensor_value(rows), argument(c, "norm_type"),
                          list_of_int(b, 1), bool_value(b, true));
    Tensor *limit = cast(b, operand(c, "max_norm"), rows->dtype);
    Tensor *scale = binary(b, OP_DIV, limit, with_constant(b, OP_ADD, norms, 1e-7));
    rows = where(b, binary(b, OP_LT, limit, norms), binary(b, OP_MUL, rows, scale), rows);
    write_selection(b, select_slices(b, table, 0, index), rows, OP_COPY);
    return table;
}

static Tensor *lower_index_fill(Builder *b, const Call *c) {
    Tensor *index = operand(c, "index");
    Tensor *value = operand(c, "value");
    Tensor *x = destination(b, c, FORMAT_PRESERVE);
    require_no_dims(value);
    require_int64(index, TENON_ERROR_INDEX);
    int dim = dim_argument(b, c, "dim", rank_of(x));
    if (rank_of(index) > 1)
        invalid("the index must be a vector");
    Selection slices = indexed_slices(b, c, x, dim, WRAP_NEGATIVE, TENON_ERROR_INDEX);
    write_selection(b, slices, as_fill_value(b, value, x->dtype), OP_COPY);
    return x;
}

// ---- Single elements, from a tensor or a number ----

// The part of the source that has an index.
static Tensor *indexed_part(Builder *b, Tensor *source, Tensor *index) {
    source = at_least_1d(b, source);
    if (rank_of(source) < rank_of(index))
        unsupported("the source has fewer dimensions than the index");
    require_index_within(b, index, source, NONE);
    for (int d = 0; d < rank_of(source); d++)
        source = narrow(b, source, d, 0, sizes_of(index)[d]);
    return source;
}

static Tensor *scatter(Builder *b, const Call *c, Combination how) {
    int dim = dim_argument(b, c, "dim", rank_of(operand(c, "self")));
    Tensor *result = destination(b, c, FORMAT_CONTIGUOUS);
    Tensor *index = operand(c, "index");
    Tensor *source = operand(c, "src");
    if (!source->is_number)
        require_source_dtype(result, source);
    if (!count_of(index))
        return result;
    // CUDA combines bools only by adding.
    if (follows_cuda(b) && result->dtype == TENON_BOOL && how.op != OP_COPY && how.op != OP_ADD)
        refuse_dtype(TENON_BOOL);
    Tensor *x = at_least_1d(b, result);
    index = at_least_1d(b, index);
    require_index_within(b, index, x, dim);
    source = source->is_number ? checked_cast(b, source, x->dtype) : indexed_part(b, source, index);
    index = checked_index(b, index, sizes_of(x)[dim], REFUSE_NEGATIVE, TENON_ERROR_INVALID);
    combine(b, select_along(x, dim, index), source, how);
    if (how.is_mean)
        divide_by_counts(b, c, x,
                         select_along(zeros(b, widen(b, x), row_major_like(x)), dim, index), how);
    return result;
}

static Tensor *lower_scatter(Builder *b, const Call *c) {
    return scatter(b, c, (Combination){.op = c->row->op});
}

static Tensor *lower_scatter_combining(Builder *b, const Call *c) {
    const char *name = string_argument(c, "reduce");
    if (strcmp(name, "add") != 0 && strcmp(name, "multiply") != 0)
        invalid("reduce must be add or multiply, but is \"%s\"", name);
    return scatter(b, c, (Combination){.op = strcmp(name, "add") ? OP_MUL : OP_ADD});
}

static Tensor *lower_scatter_reduce(Builder *b, const Call *c) {
    return scatter(b, c, combination_argument(b, c));
}

// The index counts x's elements in row-major order.
static Tensor *lower_put(Builder *b, const Call *c) {
    Tensor *index = flatten(b, operand(c, "index"));
    Tensor *source = flatten(b, operand(c, "source"));
    Tensor *x = destination(b, c, FORMAT_PRESERVE);
    require_int64(index, TENON_ERROR_INVALID);
    require_source_dtype(x, source);
    if (count_of(index) != count_of(source))
        fail(TENON_ERROR_INDEX, "the source must have an element for each index");
    Tensor *flat = flatten(b, x);
    index = checked_index(b, index, count_of(x), WRAP_NEGATIVE, TENON_ERROR_INDEX);
    write_selection(b, select_along(flat, 0, index), source,
                    bool_argument(b, c, "accumulate") ? OP_ADD : OP_COPY);
    if (flat->storage != x->storage)
        tensor_write(b, x, reshape(b, flat, *layout_of(x)));
    return x;
}

// Puts each maximum back where pooling found it in its channel, among zeros.
static Tensor *lower_max_unpool(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    Tensor *index = operand(c, "indices");
    Layout plane = sizes_argument(b, c, "output_size");
    int leading = rank_of(x) - named_rank(c);
    if (plane.rank != named_rank(c) || leading < 1 || leading > 2 || !same_sizes(x, index) ||
        !reduced_count(x, ~DIM_BIT(0)))
        invalid("sizes %s, with indices of sizes %s, cannot be unpooled to sizes %s",
                shape_text(b, x), shape_text(b, index), sizes_text(b, &plane));
    require_int64(index, TENON_ERROR_INVALID);
    Ints strides = ints_argument(b, c, "stride?");
    bool has_window =
        plane.rank == 2 || (strides.count == 3 && ints_argument(b, c, "padding?").count == 3);
    for (int i = 0; i < strides.count; i++)
        has_window &= strides.items[i] > 0;
    if (!has_window)
        invalid("takes three positive strides, and three paddings");
    Layout sizes = *layout_of(require_float(x));
    memcpy(sizes.sizes + leading, plane.sizes, (size_t)plane.rank * sizeof *plane.sizes);
    sizes = checked_layout(sizes.rank, sizes.sizes);
    DimSet outer = DIM_BIT(leading) - 1;
    Layout rows = checked_layout(2, (int64_t[]){reduced_count(x, outer), reduced_count(x, ~outer)});
    x = reshape(b, x, rows);
    index = checked_index(b, reshape(b, index, rows), layout_count(&plane), REFUSE_NEGATIVE,
                          TENON_ERROR_INVALID);
    Tensor *result = zeros(b, x, resized(x, 1, layout_count(&plane)));
    write_selection(b, select_along(result, 1, index), x, OP_COPY);
    bool keeps_format = plane.rank == 2 && !follows_cuda(b);
    return copy_in_format(b, reshape(b, result, sizes), x->dtype,
                          keeps_format ? suggested_format(layout_of(operand(c, "self")))
                                       : FORMAT_CONTIGUOUS);
}

#define ALONG "(Tensor self, int dim, Tensor index, "

// clang-format off
const Operator SCATTER_OPERATORS[] = {
    {"index_put|_unsafe_index_put(Tensor self, list indices, Tensor values, bool accumulate=False)", PLAIN, OWN_IN_PLACE, .lower = lower_index_put},
    {"_index_put_impl(Tensor self, list indices, Tensor values, bool accumulate=False, bool unsafe=False)", PLAIN, OWN_IN_PLACE, .lower = lower_index_put},
    {"index_copy" ALONG "Tensor source)", PLAIN, OWN_IN_PLACE, .lower = lower_index_copy},
    {"index_add" ALONG "Tensor source, Scalar alpha=1)", PLAIN, OWN_IN_PLACE, .lower = lower_index_add},
    {"index_reduce" ALONG "Tensor source, str reduce, bool include_self=True)", PLAIN, OWN_IN_PLACE, .lower = lower_index_reduce},
    {"embedding_renorm(Tensor self, Tensor indices, float max_norm, float norm_type)", PLAIN, OWN_IN_PLACE, .lower = lower_embedding_renorm},
    {"index_fill" ALONG "Operand value)", PLAIN, OWN_IN_PLACE, .lower = lower_index_fill},
    {"scatter" ALONG "Operand src|value)", PLAIN, OWN_IN_PLACE, .lower = lower_scatter, .op = OP_COPY},
    {"scatter" ALONG "Operand src|value, str reduce)", PLAIN, OWN_IN_PLACE, .lower = lower_scatter_combining},
    {"scatter_add" ALONG "Tensor src)", PLAIN, OWN_IN_PLACE, .lower = lower_scatter, .op = OP_ADD},
    {"scatter_reduce" ALONG "Tensor src, str reduce, bool include_self=True)", PLAIN, OWN_IN_PLACE, .lower = lower_scatter_reduce},
    {"put(Tensor self, Tensor index, Tensor source, bool accumulate=False)", PLAIN, OWN_IN_PLACE, .lower = lower_put},
    {"max_unpool2d(Tensor self, Tensor indices, int[] output_size)", .lower = lower_max_unpool},
    {"max_unpool3d(Tensor self, Tensor indices, int[] output_size, int[] stride, int[] padding)", .lower = lower_max_unpool},
    {0},
};
// clang-format on
