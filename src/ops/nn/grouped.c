// Grouped products, as in a mixture of experts: each run of rows is multiplied by a matrix of its
// own. The runs are data, so this is a loop over those that have rows, and no other expert's
// weights are touched. A builtin hands each turn its views. So the turn is a plain product, whose
// plan serves every expert with that many rows.
#include "ops/builtin/builtin.h"

#include <inttypes.h>

// The builtin's operands. The *progress* is a tuple of the whole result and the next group.
enum { ROWS, MATRICES, ENDS, PROGRESS };

static void set_rows(Datum *view, TensorObject *x, int64_t start, int64_t end) {
    Layout layout = x->layout;
    layout.sizes[0] = end - start;
    must(datum_set_view(view, x, &layout, start * layout.strides[0]));
}

// Like a slice, a group stops at the last row.
static int64_t end_of(const BuiltinCall *call, int64_t group) {
    const TensorObject *ends = call->operands[ENDS]->tensor;
    int64_t end = group < 0 ? 0 : scalar_to_int(ends->dtype, element_at(ends, group));
    return min_int(end, call->operands[ROWS]->tensor->layout.sizes[0]);
}

// Gives the new progress. Unless the groups are over, it also gives a tuple of the next one's rows,
// its matrix and its part of the result.
static void run_next_group(const BuiltinCall *call) {
    TensorObject *matrices = call->operands[MATRICES]->tensor;
    const Datum *whole = tenon_value_item(call->operands[PROGRESS], 0);
    int64_t group = tenon_value_int(tenon_value_item(call->operands[PROGRESS], 1));
    int64_t start = end_of(call, group - 1);
    while (group < matrices->layout.sizes[0]) {
        if (end_of(call, group) != start)
            break;
        group++;
    }
    must(tenon_value_set_tuple(call->results[0], 2));
    tenon_value_assign(tenon_value_item(call->results[0], 0), whole);
    tenon_value_set_int(tenon_value_item(call->results[0], 1), group + 1);
    if (group == matrices->layout.sizes[0])
        return;
    int64_t end = end_of(call, group);
    if (end < start)
        invalid("the offsets must not fall, but group %" PRId64 " ends at row %" PRId64, group,
                end);
    must(tenon_value_set_tuple(call->results[1], 3));
    Datum *views = call->results[1]->list->items;
    Layout matrix = layout_without(&matrices->layout, DIM_BIT(0));
    set_rows(&views[0], call->operands[ROWS]->tensor, start, end);
    must(datum_set_view(&views[1], matrices, &matrix, group * matrices->layout.strides[0]));
    set_rows(&views[2], whole->tensor, start, end);
}

// `result` starts as zeros, which the rows after the last group keep.
static Tensor *multiply_groups(Builder *b, const Call *c, Tensor *result) {
    static const char REASON[] = "the rows of each group depend on values";
    Builtin next = {run_next_group, .result_count = 2, .ignores_elements = true};
    Value start[] = {tensor_value(result), int_value(b, 0)};
    Value operands[] = {[ROWS] = argument(c, "self|input"),
                        [MATRICES] = argument(c, "mat2|weight"),
                        [ENDS] = tensor_value(on_cpu(b, operand(c, "offs"))),
                        [PROGRESS] = sequence_of(b, TENON_KIND_TUPLE, start, COUNT_OF(start))};
    Values turn = call_builtin(b, next, REASON, COUNT_OF(operands), operands);
    if (turn.items[1].kind == TENON_KIND_NONE)
        return list_items(b, turn.items[0].list).items[0].tensor;
    Values views = list_items(b, turn.items[1].list);
    tensor_write(b, views.items[2].tensor, APPLY(b, c, "aten::mm", views.items[0], views.items[1]));
    operands[PROGRESS] = turn.items[0];
    repeat_builtin(b, next, REASON, COUNT_OF(operands), operands);
}

static void require_groups(Builder *b, const Tensor *x, const Tensor *matrices,
                           const Tensor *ends) {
    if (rank_of(x) != 2 || rank_of(matrices) != 3 || !ends)
        unsupported("takes a matrix with offsets, or a batch without, and a batch of matrices");
    if (rank_of(ends) != 1 || count_of(ends) != sizes_of(matrices)[0] ||
        !dtype_is_integer(ends->dtype))
        invalid("the offsets must be a vector of integers, with one for each matrix");
    if (sizes_of(x)[1] != sizes_of(matrices)[1] || x->dtype != matrices->dtype)
        invalid("a %s tensor of sizes %s cannot be multiplied by a %s one of sizes %s",
                dtype_name(x->dtype), shape_text(b, x), dtype_name(matrices->dtype),
                shape_text(b, matrices));
}

// transformers has this operator of its own, which it exports for all dtypes but bfloat16.
static Tensor *lower_fallback(Builder *b, const Call *c) {
    Tensor *x = operand(c, "input");
    Tensor *matrices = operand(c, "weight");
    require_groups(b, x, matrices, operand(c, "offs"));
    return multiply_groups(b, c, zeros(b, x, resized(x, 1, sizes_of(matrices)[2])));
}

// Eager wants the rows or the columns of each matrix to start on 16 bytes, and pads its result's.
static int64_t aligned_elements(const Tensor *x) {
    return 16 / dtype_size(x->dtype);
}

static bool is_aligned(const Tensor *x) {
    const int64_t *strides = &layout_of(x)->strides[rank_of(x) - 2];
    return (strides[0] == 1 && strides[1] % aligned_elements(x) == 0) ||
           (strides[1] == 1 && strides[0] % aligned_elements(x) == 0);
}

static Tensor *lower_grouped_product(Builder *b, const Call *c) {
    Tensor *x = require_float(operand(c, "self"));
    Tensor *matrices = operand(c, "mat2");
    Tensor *ends = operand(c, "offs");
    bool is_batch = rank_of(x) == 3 && rank_of(matrices) == 3 && !ends;
    if (!is_batch)
        require_groups(b, x, matrices, ends);
    if (is_given(c, "bias") || dtype_argument(b, c, "out_dtype", x->dtype) != x->dtype ||
        x->dtype == TENON_FLOAT64 || (ends && ends->dtype != TENON_INT32) || !is_aligned(x) ||
        !is_aligned(matrices))
        unsupported(
            "takes no bias, other dtypes or float64, and strides that are multiples of 16 bytes");
    int last = rank_of(x) - 1;
    Layout layout = resized(x, last, round_up(sizes_of(matrices)[2], aligned_elements(x)));
    layout.sizes[last] = sizes_of(matrices)[2];
    Tensor *result = zeros(b, x, layout);
    if (!is_batch)
        return multiply_groups(b, c, result);
    tensor_write(b, result, APPLY(b, c, "aten::bmm", tensor_value(x), tensor_value(matrices)));
    return result;
}

// clang-format off
const Operator GROUPED_OPERATORS[] = {
    {"_grouped_mm(Tensor self, Tensor mat2, Tensor? offs=None, Tensor? bias=None, int? out_dtype=None)", .lower = lower_grouped_product},
    {"transformers::grouped_mm_fallback(Tensor input, Tensor weight, Tensor offs)", .lower = lower_fallback},
    {0},
};
// clang-format on
