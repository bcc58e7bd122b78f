// ONNX's operators that read or write the elements that indices name. An index may count from the
// end, and one that is out of range makes the run fail (ops/tensor/selection.h).
#include "ops/onnx/onnx.h"

#include "ops/tensor/selection.h"

#include <string.h>

// ---- An index for each element ----

static Selection select_elements(Builder *b, const Call *c, Tensor *x) {
    Tensor *indices = operand(c, "indices");
    int dim = axis_of(b, c, "axis?", x);
    require_index_within(b, indices, x, dim);
    return select_along(
        x, dim, checked_index(b, indices, sizes_of(x)[dim], WRAP_NEGATIVE, TENON_ERROR_INDEX));
}

// ---- A tuple of indices for each slice ----

// The first `batches` dimensions of x and of the indices go together.
static Selection select_by_tuples(Builder *b, Tensor *x, Tensor *indices, int64_t batches) {
    int last = rank_of(indices) - 1;
    require_index_dtype(indices);
    bool fits = batches >= 0 && batches <= last && sizes_of(indices)[last] >= 1 &&
                batches + sizes_of(indices)[last] <= rank_of(x);
    if (!fits || memcmp(sizes_of(x), sizes_of(indices), (size_t)batches * sizeof(int64_t)) != 0)
        invalid("indices of sizes %s do not fit data of sizes %s", shape_text(b, indices),
                shape_text(b, x));
    Values items = {0};
    for (int d = 0; d < batches; d++)
        PUSH(b->arena, items, tensor_value(iota(b, sizes_of(x)[d], d, last)));
    for (int i = 0; i < sizes_of(indices)[last]; i++)
        PUSH(b->arena, items,
             tensor_value(drop_dims(b, narrow(b, indices, last, i, 1), DIM_BIT(last))));
    return select_by_items(b, x, items, &(Layout){0});
}

// ---- Gathers and scatters of either kind ----

static Selection selection_in(Builder *b, const Call *c, Tensor *x) {
    return name_has(c, "ND") ? select_by_tuples(b, x, operand(c, "indices"),
                                                int_argument_or(b, c, "batch_dims?", 0))
                             : select_elements(b, c, x);
}

static Tensor *lower_gather(Builder *b, const Call *c) {
    Selection selection = selection_in(b, c, operand(c, "data"));
    return read_selection(b, selection, checked_layout(selection.base.rank, selection.base.sizes));
}

// A copy of x, with `updates` written to the elements that the call selects.
static Tensor *scattered(Builder *b, const Call *c, Tensor *x, Tensor *updates, Op op) {
    x = finish(b, x, x->dtype);
    Selection selection = selection_in(b, c, x);
    require_sizes(b, "the updates", operand(c, "updates"), selection.base);
    write_selection(b, selection, updates, op);
    return x;
}

// The data's own element counts in a mean, and that of integers is rounded down.
static Tensor *lower_scatter(Builder *b, const Call *c) {
    static const Op REDUCTIONS[] = {OP_COPY, OP_ADD, OP_MUL, OP_MAX, OP_MIN};
    Tensor *x = operand(c, "data");
    Tensor *updates = operand(c, "updates");
    int reduction = choice_argument(c, "reduction", "none add mul max min mean");
    require_same_dtype(x, updates);
    if (reduction < COUNT_OF(REDUCTIONS))
        return scattered(b, c, x, updates, REDUCTIONS[reduction]);
    bool is_float = dtype_is_float(x->dtype);
    DType wide = is_float ? TENON_FLOAT64 : TENON_INT64;
    Tensor *sums = scattered(b, c, cast(b, x, wide), cast(b, updates, wide), OP_ADD);
    Tensor *one = constant(b, sums, 1);
    Tensor *counts = scattered(b, c, expand(b, one, *layout_of(x)), one, OP_ADD);
    return cast(b,
                APPLY(b, c, is_float ? "aten::div" : "aten::floor_divide", tensor_value(sums),
                      tensor_value(counts)),
                x->dtype);
}

// ---- Sequences of a batch ----

// A vector with an element for each sample, as it broadcasts against x.
static Tensor *by_sample(Builder *b, Tensor *vector, const Tensor *x, int dim) {
    require_index_dtype(vector);
    require_sizes(b, "the vector for the batch", vector, (Layout){1, .sizes = {sizes_of(x)[dim]}});
    return placed_at(b, cast(b, vector, TENON_INT64), dim, rank_of(x));
}

static Tensor *lower_tensor_scatter(Builder *b, const Call *c) {
    Tensor *update = operand(c, "update");
    Tensor *starts = operand(c, "write_indices");
    Tensor *x = finish(b, operand(c, "past_cache"), operand(c, "past_cache")->dtype);
    int dim = axis_of(b, c, "axis", x);
    require_same_dtype(x, update);
    if (!dim || rank_of(update) != rank_of(x) || sizes_of(update)[dim] > sizes_of(x)[dim] ||
        !same_sizes(narrow(b, x, dim, 0, sizes_of(update)[dim]), update))
        invalid("an update of sizes %s does not fit a cache of sizes %s along dimension %d",
                shape_text(b, update), shape_text(b, x), dim);
    Tensor *places = iota(b, sizes_of(update)[dim], dim, rank_of(x));
    places = starts ? binary(b, OP_ADD, places, by_sample(b, starts, x, 0)) : places;
    if (choice_argument(c, "mode", "linear circular"))
        places = with_size(b, OP_REM, places, max_int(sizes_of(x)[dim], 1));
    places = checked_index(b, places, sizes_of(x)[dim], REFUSE_NEGATIVE, TENON_ERROR_INDEX);
    write_selection(b, select_along(x, dim, expand(b, places, *layout_of(update))), update,
                    OP_COPY);
    return x;
}

static Tensor *lower_reverse_sequence(Builder *b, const Call *c) {
    Tensor *x = operand(c, "input");
    int64_t time = int_argument(b, c, "time_axis");
    if (rank_of(x) < 2 || time < 0 || time > 1 || int_argument(b, c, "batch_axis") != 1 - time)
        invalid("the batch and the time must be the input's first two dimensions");
    Tensor *lengths = checked_index(b, by_sample(b, operand(c, "sequence_lens"), x, !time),
                                    sizes_of(x)[time] + 1, REFUSE_NEGATIVE, TENON_ERROR_INDEX);
    Tensor *steps = iota(b, sizes_of(x)[time], (int)time, rank_of(x));
    Tensor *mirrored = binary(b, OP_SUB, with_constant(b, OP_SUB, lengths, 1), steps);
    Tensor *places = where(b, binary(b, OP_LT, steps, lengths), mirrored, steps);
    places = clamp_index(b, places, sizes_of(x)[time]);
    return gather_along(b, x, (int)time, expand(b, places, *layout_of(x)));
}

// ---- Comparing positions ----

// An index that is out of range gives no `on` value. Before opset 11, so does a negative one.
static Tensor *lower_one_hot(Builder *b, const Call *c) {
    Tensor *indices = cast(b, operand(c, "indices"), TENON_INT64);
    Tensor *values = operand(c, "values");
    double depth = float_argument(b, c, "depth");
    int dim = dim_argument(b, c, "axis", rank_of(indices) + 1);
    require_sizes(b, "values", values, (Layout){1, .sizes = {2}});
    if (!(depth >= 1 && depth <= (double)MAX_ELEMENTS))
        invalid("the depth must be positive, and at most 2^48");
    indices =
        unsqueeze(b, opset_of(c) < 11 ? indices : wrap_negative(b, indices, (int64_t)depth), dim);
    Tensor *is_on = binary(b, OP_EQ, indices, iota(b, (int64_t)depth, dim, rank_of(indices)));
    return where(b, is_on, narrow(b, values, 0, 1, 1), narrow(b, values, 0, 0, 1));
}

static Tensor *lower_trilu(Builder *b, const Call *c) {
    Tensor *x = operand(c, "input");
    if (rank_of(x) < 2)
        invalid("the input must have at least 2 dimensions");
    Tensor *k = cast(b, as_single(b, is_given(c, "k") ? operand(c, "k") : int_value(b, 0).tensor),
                     TENON_INT64);
    Tensor *diagonals = diagonal_numbers(b, x);
    return only_where(b,
                      int_argument(b, c, "upper") ? binary(b, OP_LE, k, diagonals)
                                                  : binary(b, OP_LE, diagonals, k),
                      x);
}

static Tensor *lower_eye_like(Builder *b, const Call *c) {
    Tensor *x = operand(c, "input");
    if (rank_of(x) != 2)
        invalid("the input must have 2 dimensions");
    return finish(b, binary(b, OP_EQ, diagonal_numbers(b, x), operand(c, "k")),
                  type_argument(b, c, "dtype", x->dtype));
}

// clang-format off
const Operator ONNX_INDEXING_OPERATORS[] = {
    {"onnx::GatherElements(Tensor data, Tensor indices, *, int axis=0)", .lower = lower_gather},
    {"onnx::GatherND(Tensor data, Tensor indices, *, int batch_dims=0)", .lower = lower_gather},
    {"onnx::ScatterElements|onnx::Scatter(Tensor data, Tensor indices, Tensor updates, *, int axis=0, str reduction='none')", .lower = lower_scatter},
    {"onnx::ScatterND(Tensor data, Tensor indices, Tensor updates, *, str reduction='none')", .lower = lower_scatter},
    {"onnx::TensorScatter(Tensor past_cache, Tensor update, Tensor? write_indices=None, *, int axis=-2, str mode='linear')", .lower = lower_tensor_scatter},
    {"onnx::ReverseSequence(Tensor input, Tensor sequence_lens, *, int batch_axis=1, int time_axis=0)", .lower = lower_reverse_sequence},
    {"onnx::OneHot(Tensor indices, Tensor depth, Tensor values, *, int axis=-1)", .lower = lower_one_hot},
    {"onnx::Trilu(Tensor input, Tensor? k=None, *, int upper=1)", .lower = lower_trilu},
    {"onnx::EyeLike(Tensor input, *, int? dtype=None, int k=0)", .lower = lower_eye_like},
    {0},
};
// clang-format on
