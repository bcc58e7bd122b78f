// Operators that ask where an element stands in sorted order: medians, quantiles, modes, and binary
// searches. NaN sorts last, and equal elements keep their order.
#include "base/element/random.h"
#include "base/parallel.h"
#include "ops/builtin/builtin.h"
#include "ops/tensor/selection.h"

#include <math.h>
#include <string.h>

// ---- Rows: x with the dimension in question last ----

static Tensor *rows_along(Builder *b, const Call *c, Tensor *x, Value dim) {
    return at_least_1d(b, APPLY(b, c, "aten::movedim", tensor_value(x), dim, int_value(b, -1)));
}

static Tensor *rows_argument(Builder *b, const Call *c) {
    Tensor *rows = rows_along(b, c, operand(c, "self"), argument(c, "dim"));
    if (!size_from_end(rows, 1))
        fail(TENON_ERROR_INDEX, "the dimension must not have size 0");
    return rows;
}

static int last_dim(const Tensor *rows) {
    return rank_of(rows) - 1;
}

static Tensor *per_row(Builder *b, Op op, Tensor *rows) {
    return reduce(b, op, rows, DIM_BIT(last_dim(rows)), KEEP_DIMS);
}

// In each row, how many elements are not NaN.
static Tensor *count_numbers(Builder *b, Tensor *rows) {
    rows = widen(b, rows);
    return per_row(b, OP_ADD, cast(b, binary(b, OP_EQ, rows, rows), TENON_INT64));
}

// The elements at one position in each row, and those positions.
static Value values_and_positions(Builder *b, const Call *c, Tensor *rows, Tensor *positions) {
    Tensor *x = operand(c, "self");
    DimSet dim = DIM_BIT(dim_argument(b, c, "dim", rank_of(x)));
    Layout sizes = reduced_sizes(x, dim);
    sizes = keep_argument(b, c) == KEEP_DIMS ? sizes : layout_without(&sizes, dim);
    Tensor *values = gather_along(b, rows, last_dim(rows), positions);
    return RESULTS(b, c, finish(b, reshape(b, values, sizes), x->dtype),
                   finish(b, reshape(b, positions, sizes), TENON_INT64));
}

// ---- The element of one rank, without sorting ----

// Integers that sort as the elements do.
static Tensor *sorting_keys(Builder *b, Tensor *x) {
    if (x->dtype == TENON_BOOL)
        refuse_dtype(x->dtype);
    if (!dtype_is_float(x->dtype))
        return finish(b, x, TENON_INT64);
    x = cast(b, x, TENON_FLOAT64);
    Tensor *size = bitcast(b, unary(b, OP_ABS, x), TENON_INT64);
    Tensor *keys = where(b, with_constant(b, OP_LT, x, 0), unary(b, OP_NEG, size), size);
    return finish(b, where(b, binary(b, OP_EQ, x, x), keys, int_constant(b, keys, INT64_MAX)),
                  TENON_INT64);
}

// Hoare's selection: split the keys around one of them, and go on in the side that holds the rank.
// Every key is written to both sides and kept by at most one, since a branch would often be guessed
// wrongly. `scratch` has room for the row twice over.
static int64_t position_of_rank(const int64_t *row, int64_t length, int64_t rank,
                                int64_t *scratch) {
    int64_t *lower = scratch;
    int64_t *upper = scratch + length;
    const int64_t *keys = row;
    int64_t count = length;
    int64_t pivot = 0;
    while (true) {
        enum { FEW = 32 }; // a bad choice among these costs less than a random one
        pivot =
            keys[count <= FEW ? count / 2 : (int64_t)(threefry((uint64_t)count, 0) >> 1) % count];
        int64_t below = 0;
        int64_t above = 0;
        for (int64_t i = 0; i < count; i++) {
            int64_t key = keys[i];
            lower[below] = upper[above] = key;
            below += key < pivot;
            above += key > pivot;
        }
        if (rank >= below && rank < count - above) {
            rank -= below;
            break;
        }
        keys = rank < below ? lower : upper;
        int64_t passed = rank < below ? 0 : count - above;
        count = rank < below ? below : above;
        rank -= passed;
    }
    // What is left of the rank counts the keys that equal the pivot.
    int64_t position = 0;
    while (row[position] != pivot || rank--)
        position++;
    return position;
}

static void select_in_rows(int64_t first, int64_t last, char *scratch, const void *context) {
    const BuiltinCall *call = context;
    const TensorObject *keys = call->operands[0]->tensor;
    const int64_t *ranks = (const int64_t *)call->operands[1]->tensor->data;
    int64_t *positions = (int64_t *)call->results[0]->tensor->data;
    int64_t length = keys->layout.sizes[keys->layout.rank - 1];
    for (int64_t row = first; row < last; row++)
        positions[row] = position_of_rank((const int64_t *)keys->data + row * length, length,
                                          ranks[row], (int64_t *)scratch);
}

static void run_selection(const BuiltinCall *call) {
    enum { ELEMENT_CYCLES = 10 };
    const Layout *keys = &call->operands[0]->tensor->layout;
    const Layout *ranks = &call->operands[1]->tensor->layout;
    builtin_result(call, 0, TENON_INT64, ranks);
    int64_t length = keys->sizes[keys->rank - 1];
    must(share_tasks(&(Tasks){select_in_rows, call, layout_count(ranks),
                              (double)length * ELEMENT_CYCLES,
                              2 * (size_t)length * sizeof(int64_t)}));
}

// Where each row has the element that sorting would put at `ranks`, which are in range.
static Tensor *positions_of_ranks(Builder *b, Tensor *rows, Tensor *ranks) {
    Value keys = tensor_value(sorting_keys(b, rows));
    ranks = finish_as(b, ranks, TENON_INT64, resized(rows, last_dim(rows), 1));
    Builtin select = {.run = run_selection};
    return CALL_BUILTIN(b, select, "selecting by rank is not fused", keys, tensor_value(ranks))
        .items[0]
        .tensor;
}

static Value lower_kthvalue(Builder *b, const Call *c) {
    Tensor *rows = rows_argument(b, c);
    Tensor *rank = with_constant(b, OP_SUB, operand(c, "k"), 1);
    if (!decide_truth(b, binary(b, OP_EQ, rank, clamp_index(b, rank, size_from_end(rows, 1)))))
        invalid("k must be from 1 to %lld", (long long)size_from_end(rows, 1));
    return values_and_positions(b, c, rows, positions_of_ranks(b, rows, rank));
}

// The lower of two middles. `median` gives the first NaN if there is one.
static Tensor *median_positions(Builder *b, const Call *c, Tensor *rows) {
    Tensor *numbers = count_numbers(b, rows);
    Tensor *rank = with_constant(b, OP_DIV, with_constant(b, OP_SUB, numbers, 1), 2);
    if (!name_has(c, "nanmedian"))
        rank = where(b, with_size(b, OP_LT, numbers, size_from_end(rows, 1)), numbers, rank);
    return positions_of_ranks(b, rows, rank);
}

static Value lower_median_along(Builder *b, const Call *c) {
    Tensor *rows = rows_argument(b, c);
    return values_and_positions(b, c, rows, median_positions(b, c, rows));
}

static Tensor *lower_median(Builder *b, const Call *c) {
    Tensor *row = flatten(b, operand(c, "self"));
    if (!count_of(row))
        return finish(b, constant(b, row, NAN), row->dtype);
    return take(b, row, 0, reshape(b, median_positions(b, c, row), (Layout){0}));
}

// ---- By sorting ----

// The values, and where they were.
static Values sort_rows(Builder *b, const Call *c, Tensor *rows) {
    return list_items(b, apply_named(b, c, "aten::sort", 1, (Value[]){tensor_value(rows)}).list);
}

static Tensor *lower_msort(Builder *b, const Call *c) {
    Value along_first[] = {argument(c, "self"), int_value(b, 0)};
    return list_items(b, apply_named(b, c, "aten::sort", 2, along_first).list).items[0].tensor;
}

// The end of the first of the longest runs, in the sorted row.
static Value lower_mode(Builder *b, const Call *c) {
    Tensor *rows = rows_argument(b, c);
    int dim = last_dim(rows);
    Values sorted = sort_rows(b, c, rows);
    Tensor *values = widen(b, sorted.items[0].tensor);
    Tensor *places = iota(b, size_from_end(rows, 1), dim, dim + 1);
    Tensor *earlier =
        APPLY(b, c, "aten::roll", tensor_value(values), list_of_int(b, 1), list_of_int(b, dim));
    Tensor *starts = scan(b, OP_MAX, only_where(b, binary(b, OP_NE, values, earlier), places), dim);
    Tensor *end = APPLY(b, c, "aten::argmax", tensor_value(binary(b, OP_SUB, places, starts)),
                        int_value(b, dim), bool_value(b, true));
    return values_and_positions(b, c, rows, gather_along(b, sorted.items[1].tensor, dim, end));
}

// The values at ranks that need not be whole.
static Tensor *interpolated(Builder *b, const Call *c, Tensor *sorted, Tensor *ranks) {
    const char *how = string_argument(c, "interpolation");
    Tensor *ends[2];
    for (int i = 0; i < COUNT_OF(ends); i++) {
        Op rounding = i ? OP_CEIL : OP_FLOOR;
        rounding = strcmp(how, "nearest") ? rounding : OP_ROUND;
        Tensor *places = cast(b, unary(b, rounding, ranks), TENON_INT64);
        ends[i] = gather_along(b, sorted, last_dim(sorted),
                               clamp_index(b, places, size_from_end(sorted, 1)));
    }
    if (!strcmp(how, "lower") || !strcmp(how, "nearest") || !strcmp(how, "higher"))
        return ends[!strcmp(how, "higher")];
    Tensor *weight = binary(b, OP_SUB, ranks, unary(b, OP_FLOOR, ranks));
    if (!strcmp(how, "midpoint"))
        weight = copy_as(b, constant(b, ranks, 0.5), row_major_like(ranks));
    else if (strcmp(how, "linear") != 0)
        invalid(
            "the interpolation must be linear, lower, higher, midpoint or nearest, but is \"%s\"",
            how);
    return APPLY(b, c, "aten::lerp", tensor_value(ends[0]), tensor_value(ends[1]),
                 tensor_value(weight));
}

// The shares are the first dimension of the result, but the last in its memory.
static Tensor *lower_quantile(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    Tensor *q = operand(c, "q");
    if (!count_of(x) || !dtype_is_float(x->dtype) || dtype_is_narrow_float(x->dtype))
        invalid("the input must be float32 or float64, and not empty");
    if (rank_of(q) > 1 || (!q->is_number && q->dtype != x->dtype))
        invalid("q must be a number, or a scalar or a vector with the input's dtype");
    require_probabilities(b, q, "q must be between 0 and 1");
    bool has_dim = is_given(c, "dim");
    Tensor *rows = has_dim ? rows_along(b, c, x, argument(c, "dim")) : flatten(b, x);
    Tensor *sorted = sort_rows(b, c, rows).items[0].tensor;
    Tensor *numbers = cast(b, count_numbers(b, sorted), x->dtype);
    Tensor *ranks = binary(b, OP_MUL, cast(b, q, x->dtype), with_constant(b, OP_SUB, numbers, 1));
    if (!name_has(c, "nanquantile"))
        ranks = where(b, with_size(b, OP_LT, numbers, size_from_end(rows, 1)), numbers, ranks);
    Tensor *values = finish(b, interpolated(b, c, sorted, ranks), x->dtype);

    DimSet dims = has_dim ? DIM_BIT(dim_argument(b, c, "dim", rank_of(x))) : all_dims(x);
    Layout sizes = reduced_sizes(x, dims);
    sizes = keep_argument(b, c) == KEEP_DIMS ? sizes : layout_without(&sizes, dims);
    if (!rank_of(q))
        return reshape(b, values, sizes);
    add_dimension(&sizes, count_of(q), 1);
    return APPLY(b, c, "aten::movedim", tensor_value(reshape(b, values, sizes)), int_value(b, -1),
                 int_value(b, 0));
}

// ---- Binary search ----

// Eager's own, step for step, so that boundaries with a NaN give what they do there. They are one
// row for all of x, or one for each row of x.
static Tensor *binary_search(Builder *b, const Call *c, Tensor *x, Tensor *boundaries,
                             bool is_right) {
    DType dtype = result_type(b, (Tensor *[]){x, boundaries}, 2);
    if (dtype == TENON_BOOL)
        refuse_dtype(dtype);
    x = round_to(b, x, dtype);
    boundaries = round_to(b, boundaries, dtype);
    int dim = last_dim(boundaries);
    int64_t count = size_from_end(boundaries, 1);
    Tensor *start = expand(b, int_value(b, 0).tensor, *layout_of(x));
    Tensor *end = size_constant(b, start, count);
    for (int64_t left = count; left; left /= 2) {
        Tensor *middle = with_constant(b, OP_SHR, binary(b, OP_ADD, start, end), 1);
        Tensor *place = binary(b, OP_MIN, middle, size_constant(b, start, count - 1));
        Tensor *boundary = (dim ? gather_along : take)(b, boundaries, dim, place);
        Tensor *stays = binary(b, OP_OR, binary(b, OP_EQ, start, end),
                               binary(b, is_right ? OP_LT : OP_LE, x, boundary));
        start = where(b, stays, start, with_constant(b, OP_ADD, middle, 1));
        end = where(b, stays, middle, end);
    }
    return finish(b, start, bool_argument(b, c, "out_int32") ? TENON_INT32 : TENON_INT64);
}

static Tensor *lower_bucketize(Builder *b, const Call *c) {
    Tensor *boundaries = operand(c, "boundaries");
    if (rank_of(boundaries) != 1)
        invalid("the boundaries must have 1 dimension, but have %d", rank_of(boundaries));
    return binary_search(b, c, operand(c, "self"), boundaries, bool_argument(b, c, "right"));
}

static bool searches_from_right(Builder *b, const Call *c) {
    bool is_right = bool_argument(b, c, "right");
    if (!is_given(c, "side"))
        return is_right;
    const char *side = string_argument(c, "side");
    if (strcmp(side, "right") != 0 && (is_right || strcmp(side, "left") != 0))
        invalid("the side must be left or right, and agree with `right`, but is \"%s\"", side);
    return !strcmp(side, "right");
}

static Tensor *lower_searchsorted(Builder *b, const Call *c) {
    Tensor *rows = operand(c, "sorted_sequence");
    Tensor *x = operand(c, "self");
    Tensor *sorter = operand(c, "sorter");
    int dim = last_dim(rows);
    if (dim < 0 ||
        (dim && (rank_of(x) != rank_of(rows) ||
                 !same_sizes(drop_dims(b, x, DIM_BIT(dim)), drop_dims(b, rows, DIM_BIT(dim))))))
        invalid("a sequence of sizes %s is neither a vector nor a row for each row of sizes %s",
                shape_text(b, rows), shape_text(b, x));
    if (sorter) {
        if (!same_sizes(sorter, rows) || sorter->dtype != TENON_INT64)
            invalid("the sorter must be int64, with the sizes of the sequence");
        sorter =
            checked_index(b, sorter, sizes_of(rows)[dim], REFUSE_NEGATIVE, TENON_ERROR_INVALID);
        rows = gather_along(b, rows, dim, sorter);
    }
    return binary_search(b, c, x, rows, searches_from_right(b, c));
}

#define SEARCH "bool out_int32=False, bool right=False"

// clang-format off
const Operator RANK_OPERATORS[] = {
    {"kthvalue(Tensor self, int k, int dim=-1, bool keepdim=False)", PLAIN, MANY | WITHOUT_HOST, .lower_value = lower_kthvalue},
    {"median|nanmedian(Tensor self)", .lower = lower_median},
    {"median|nanmedian(Tensor self, int dim, bool keepdim=False)", PLAIN, MANY, .lower_value = lower_median_along},
    {"msort(Tensor self)", PLAIN, WITHOUT_HOST, .lower = lower_msort},
    {"mode(Tensor self, int dim=-1, bool keepdim=False)", PLAIN, MANY | WITHOUT_HOST, .lower_value = lower_mode},
    {"quantile|nanquantile(Tensor self, Operand q, int? dim=None, bool keepdim=False, str interpolation='linear')", PLAIN, WITHOUT_HOST, .lower = lower_quantile},
    {"bucketize(Operand self, Tensor boundaries, " SEARCH ")", .lower = lower_bucketize},
    {"searchsorted(Tensor sorted_sequence, Operand self, " SEARCH ", str? side=None, Tensor? sorter=None)", .lower = lower_searchsorted},
    {0},
};
// clang-format on
