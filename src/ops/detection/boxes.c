// torchvision's non-maximum suppression. Boxes are visited from the best score down, and each is
// kept unless it overlaps too much with one that has been kept already.
#include "ops/detection/boxes.h"

#include "ops/builtin/sort.h"

typedef struct Box {
    double low[2]; // x and y
    double high[2];
} Box;

static double area_of(DType dtype, Box box) {
    return rounded(dtype, rounded(dtype, box.high[0] - box.low[0]) *
                              rounded(dtype, box.high[1] - box.low[1]));
}

// The area that two boxes share, over the area that they cover. It is NaN if a corner is.
static double overlap(DType dtype, Box a, Box b) {
    double shared = 1;
    for (int d = 0; d < 2; d++) {
        double low = a.low[d] < b.low[d] ? b.low[d] : a.low[d];
        double high = b.high[d] < a.high[d] ? b.high[d] : a.high[d];
        shared = rounded(dtype, shared * (low < high ? rounded(dtype, high - low) : 0));
    }
    double both = rounded(dtype, area_of(dtype, a) + area_of(dtype, b));
    return rounded(dtype, shared / rounded(dtype, both - shared));
}

// ---- Most pairs of boxes do not touch, so four pairs at a time are tested for that first ----

enum { LANES = 4 };
typedef float Floats __attribute__((vector_size(LANES * sizeof(float))));
typedef int32_t Truths __attribute__((vector_size(sizeof(Floats))));
typedef int64_t Halves __attribute__((vector_size(sizeof(Floats))));

// Of four kept boxes. Rounding to floats may make boxes touch, but never parts them.
typedef struct Outlines {
    Floats low[2];
    Floats high[2];
} Outlines;

typedef struct Kept {
    Outlines *outlines;
    Box *boxes;
    int64_t *indices;
    int64_t count;
} Kept;

static bool is_suppressed(const Kept *kept, DType dtype, Box box, double threshold) {
    float low[] = {(float)box.low[0], (float)box.low[1]};
    float high[] = {(float)box.high[0], (float)box.high[1]};
    int32_t even_if_apart = threshold < 0;
    for (int64_t first = 0; first < kept->count; first += LANES) {
        const Outlines *four = &kept->outlines[first / LANES];
        Truths touch = ((four->low[0] <= high[0]) & (four->high[0] >= low[0]) &
                        (four->low[1] <= high[1]) & (four->high[1] >= low[1])) |
                       even_if_apart;
        if (!(((Halves)touch)[0] | ((Halves)touch)[1]))
            continue;
        for (int i = 0; i < min_int(LANES, kept->count - first); i++)
            if (touch[i] && overlap(dtype, kept->boxes[first + i], box) > threshold)
                return true;
    }
    return false;
}

static void keep(Kept *kept, Box box, int64_t index) {
    Outlines *four = &kept->outlines[kept->count / LANES];
    int64_t lane = kept->count % LANES;
    if (!lane)
        *four = (Outlines){0};
    for (int d = 0; d < 2; d++) {
        four->low[d][lane] = (float)box.low[d];
        four->high[d][lane] = (float)box.high[d];
    }
    kept->boxes[kept->count] = box;
    kept->indices[kept->count++] = index;
}

size_t suppression_bytes(int64_t count) {
    size_t each = sizeof(Box) + sizeof(int64_t) + 2 * sizeof(Entry);
    return (size_t)(count / LANES + 1) * sizeof(Outlines) + (size_t)count * each;
}

Ints unsuppressed(const TensorObject *boxes, const TensorObject *scores, double threshold,
                  int64_t most, void *scratch) {
    int64_t count = boxes->layout.sizes[0];
    Kept kept = {.outlines = scratch};
    kept.boxes = (Box *)(kept.outlines + count / LANES + 1);
    kept.indices = (int64_t *)(kept.boxes + count);
    const Entry *order = sort_row(scores, true, (Entry *)(kept.indices + count));
    for (int64_t i = 0; i < count; i++) {
        if (kept.count == most)
            break;
        Box box;
        for (int d = 0; d < 2; d++) {
            box.low[d] = number_in_row(boxes, order[i].index, d);
            box.high[d] = number_in_row(boxes, order[i].index, 2 + d);
        }
        if (!is_suppressed(&kept, boxes->dtype, box, threshold))
            keep(&kept, box, order[i].index);
    }
    return (Ints){kept.indices, (int)kept.count};
}

// The setting is the threshold.
static void run_nms(const BuiltinCall *call) {
    const TensorObject *boxes = call->operands[0]->tensor;
    Ints kept =
        unsuppressed(boxes, call->operands[1]->tensor, float_of_setting(call->settings[0]),
                     INT32_MAX, builtin_scratch(call, suppression_bytes(boxes->layout.sizes[0])));
    TensorObject *result = builtin_result(call, 0, TENON_INT64, &(Layout){1, {kept.count}, {1}});
    for (int i = 0; i < kept.count; i++)
        ((int64_t *)result->data)[i] = kept.items[i];
}

static Value lower_nms(Builder *b, const Call *c) {
    Tensor *boxes = operand(c, "dets");
    Tensor *scores = operand(c, "scores");
    if (rank_of(boxes) != 2 || sizes_of(boxes)[1] != 4)
        invalid("the boxes must be [count, 4], but are %s", shape_text(b, boxes));
    if (rank_of(scores) != 1 || sizes_of(scores)[0] != sizes_of(boxes)[0])
        invalid("boxes of sizes %s need a score each, but the scores are %s", shape_text(b, boxes),
                shape_text(b, scores));
    if (dtype_is_narrow_float(require_float(boxes)->dtype) && !follows_cuda(b))
        refuse_dtype(boxes->dtype);
    if (scores->dtype != boxes->dtype && !follows_cuda(b))
        invalid("the boxes are %s, but the scores are %s", dtype_name(boxes->dtype),
                dtype_name(scores->dtype));
    Builtin nms = {run_nms,
                   .settings = {setting_of_float(decide_float(b, operand(c, "iou_threshold")))}};
    return use_builtin(b, c, nms, "the size of its result depends on values");
}

// clang-format off
const Operator BOX_OPERATORS[] = {
    {"torchvision::nms(Tensor dets, Tensor scores, float iou_threshold)", .lower_value = lower_nms},
    {0},
};
// clang-format on
