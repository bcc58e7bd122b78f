// ONNX's operators that choose elements by their values. Each calls a builtin, so it ends a region.
#include "ops/onnx/onnx.h"

#include "ops/builtin/sort.h"
#include "ops/detection/boxes.h"
#include "ops/tensor/selection.h"

#include <string.h>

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

// ---- Non-maximum suppression ----

enum { MOST_KEPT, OVERLAP, LEAST_SCORE, HAS_LEAST_SCORE }; // the builtin's settings

// The boxes of one sample whose scores for one class are high enough.
typedef struct Candidates {
    float *corners;
    float *scores;
    int64_t *indices;
} Candidates;

static Ints kept_candidates(const BuiltinCall *call, const Candidates *chosen, int64_t count,
                            void *scratch) {
    TensorObject boxes = {
        .dtype = TENON_FLOAT32, .data = (char *)chosen->corners, .layout = {2, {count, 4}, {4, 1}}};
    TensorObject scores = {
        .dtype = TENON_FLOAT32, .data = (char *)chosen->scores, .layout = {1, {count}, {1}}};
    return unsuppressed(&boxes, &scores, float_of_setting(call->settings[OVERLAP]),
                        call->settings[MOST_KEPT], scratch);
}

// Both operands are row-major float32. `row` counts the classes of all samples.
static int64_t find_candidates(const BuiltinCall *call, const Candidates *chosen, int64_t row) {
    const int64_t *sizes = call->operands[1]->tensor->layout.sizes;
    const float *boxes =
        (const float *)call->operands[0]->tensor->data + row / sizes[1] * sizes[2] * 4;
    const float *scores = (const float *)call->operands[1]->tensor->data + row * sizes[2];
    double least = float_of_setting(call->settings[LEAST_SCORE]);
    int64_t count = 0;
    for (int64_t i = 0; i < sizes[2]; i++) {
        if (call->settings[HAS_LEAST_SCORE] && !(scores[i] > least))
            continue;
        memcpy(chosen->corners + 4 * count, boxes + 4 * i, 4 * sizeof *boxes);
        chosen->scores[count] = scores[i];
        chosen->indices[count++] = i;
    }
    return count;
}

static void run_suppression(const BuiltinCall *call) {
    const int64_t *sizes = call->operands[1]->tensor->layout.sizes;
    int64_t rows = sizes[0] * sizes[1];
    int64_t room = rows * min_int(sizes[2], call->settings[MOST_KEPT]);
    size_t first = suppression_bytes(sizes[2]);
    char *scratch = builtin_scratch(call, first + (size_t)(room + sizes[2]) * sizeof(int64_t) +
                                              (size_t)sizes[2] * 5 * sizeof(float));
    int64_t *found = (int64_t *)(scratch + first); // places among the scores
    Candidates chosen = {.indices = found + room};
    chosen.scores = (float *)(chosen.indices + sizes[2]);
    chosen.corners = chosen.scores + sizes[2];
    int64_t count = 0;
    for (int64_t row = 0; row < (room ? rows : 0); row++) {
        Ints kept = kept_candidates(call, &chosen, find_candidates(call, &chosen, row), scratch);
        for (int i = 0; i < kept.count; i++)
            found[count++] = row * sizes[2] + chosen.indices[kept.items[i]];
    }
    int64_t *result =
        (int64_t *)builtin_result(call, 0, TENON_INT64, &(Layout){2, {count, 3}, {3, 1}})->data;
    for (int64_t i = 0; i < count; i++) {
        result[3 * i] = found[i] / sizes[2] / sizes[1];
        result[3 * i + 1] = found[i] / sizes[2] % sizes[1];
        result[3 * i + 2] = found[i] % sizes[2];
    }
}

// A box is any two opposite corners, or its centre and its size.
static Tensor *ordered_corners(Builder *b, Tensor *boxes, bool has_centre) {
    Tensor *first = narrow(b, boxes, 2, 0, 2);
    Tensor *second = narrow(b, boxes, 2, 2, 2);
    second = has_centre ? with_constant(b, OP_MUL, second, 0.5) : second;
    Tensor *corners[] = {binary(b, has_centre ? OP_SUB : OP_MIN, first, second),
                         binary(b, has_centre ? OP_ADD : OP_MAX, first, second)};
    return join_row_major(b, corners, COUNT_OF(corners), 2);
}

// An empty tensor stands for one that is left out.
static bool has_number(const Call *c, const char *name) {
    return is_given(c, name) && count_of(operand(c, name));
}

static Tensor *lower_suppression(Builder *b, const Call *c) {
    Tensor *boxes = operand(c, "boxes");
    Tensor *scores = operand(c, "scores");
    if (rank_of(scores) != 3 || scores->dtype != TENON_FLOAT32 || boxes->dtype != TENON_FLOAT32)
        invalid("the boxes and the scores must be float32, and have 3 dimensions");
    require_sizes(b, "the boxes", boxes,
                  (Layout){3, .sizes = {sizes_of(scores)[0], sizes_of(scores)[2], 4}});
    bool has_least = has_number(c, "score_threshold");
    double most = has_number(c, "max_output_boxes_per_class")
                      ? float_argument(b, c, "max_output_boxes_per_class")
                      : 0;
    double overlap = has_number(c, "iou_threshold") ? float_argument(b, c, "iou_threshold") : 0;
    double least = has_least ? float_argument(b, c, "score_threshold") : 0;
    if (!(overlap >= 0 && overlap <= 1))
        invalid("iou_threshold must be from 0 to 1, but is %g", overlap);
    Builtin suppression = {run_suppression, .settings = {(int64_t)fmin(fmax(most, 0), INT32_MAX),
                                                         setting_of_float(overlap),
                                                         setting_of_float(least), has_least}};
    boxes = ordered_corners(b, boxes, int_argument(b, c, "center_point_box"));
    return CALL_BUILTIN(b, suppression, "the size of its result depends on values",
                        tensor_value(boxes), tensor_value(finish(b, scores, scores->dtype)))
        .items[0]
        .tensor;
}

// clang-format off
const Operator ONNX_SELECTION_OPERATORS[] = {
    {"onnx::NonZero(Tensor X)", .lower = lower_nonzero},
    {"onnx::TopK(Tensor X, Ints K|k, *, int axis=-1, int largest=1, int sorted=1)", PLAIN, SOME, .lower_value = lower_top_k},
    {"onnx::Compress(Tensor input, Tensor condition, *, int? axis=None)", .lower = lower_compress},
    {"onnx::Unique(Tensor X, *, int? axis=None, int sorted=1)", PLAIN, SOME, .lower_value = lower_unique},
    {"onnx::NonMaxSuppression(Tensor boxes, Tensor scores, Tensor? max_output_boxes_per_class=None, Tensor? iou_threshold=None, Tensor? score_threshold=None, *, int center_point_box=0)", .lower = lower_suppression},
    {0},
};
// clang-format on
