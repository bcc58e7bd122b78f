// Plans the passes of a transform, and shares its lines among the threads.
#include "ops/fourier/lines.h"

#include "base/parallel.h"

#include <math.h>

// Fours come first, since a pass of four costs little more than one of two. Gives what is left.
static int64_t find_radices(int64_t length, int *radices, int *count) {
    for (*count = 0; length % 4 == 0; length /= 4)
        radices[(*count)++] = 4;
    for (int radix = 2; radix <= min_int(length, LARGEST_RADIX); radix++)
        for (; length % radix == 0; length /= radix)
            radices[(*count)++] = radix;
    return length;
}

bool has_small_factors(int64_t length) {
    return find_radices(length, (int[MOST_PASSES]){0}, &(int){0}) == 1;
}

// A pass of radix r leaves the frequencies that are t modulo r in the t-th part of its block. So a
// frequency ends up where its digits, reversed, say. The inverse transform differs only in giving
// frequency -k for k.
static void find_order(const Transform *t, bool is_inverse, int64_t *order) {
    int64_t known = 1;
    int64_t part = t->length;
    order[0] = 0;
    for (int pass = 0; pass < t->pass_count; pass++) {
        part /= t->radices[pass];
        for (int64_t k = known; k < known * t->radices[pass]; k++)
            order[k] = order[k - known] + part;
        known *= t->radices[pass];
    }
    order[t->length] = t->length;
    for (int64_t k = 1; k < (is_inverse ? t->length - k : 0); k++) {
        int64_t place = order[k];
        order[k] = order[t->length - k];
        order[t->length - k] = place;
    }
}

static Lines lines_of(const TensorObject *x, int dim) {
    int64_t stride = x->layout.strides[dim];
    Lines lines = {x->data, layout_without(&x->layout, DIM_BIT(dim)), 2 * stride, stride,
                   x->layout.sizes[dim] / 2};
    if (dtype_is_complex(x->dtype)) {
        for (int d = 0; d < lines.starts.rank; d++)
            lines.starts.strides[d] *= 2;
        lines.gap = 1;
        lines.count = x->layout.sizes[dim];
    }
    lines.starts = layout_coalesce(&lines.starts);
    return lines;
}

void run_lines(const BuiltinCall *call) {
    const TensorObject *x = call->operands[0]->tensor;
    const TensorObject *roots = call->operands[1]->tensor;
    int dim = (int)call->settings[LINES_DIM];
    int64_t n = roots->layout.sizes[0];
    Transform t = {(LineForm)call->settings[LINES_FORM],
                   lines_of(x, dim),
                   .roots = roots->data,
                   .scale = tenon_value_float(call->operands[2]),
                   .before = tenon_value_data(call->operands[3]),
                   .after = tenon_value_data(call->operands[4])};
    t.root_step = t.form == COMPLEX_TO_COMPLEX ? 1 : 2;
    t.length = n / t.root_step;
    t.line_count = layout_count(&t.from.starts);
    find_radices(t.length, t.radices, &t.pass_count);

    Layout layout = x->layout;
    layout.sizes[dim] = t.form == REAL_TO_HALF ? n / 2 + 1 : n;
    if (t.after)
        layout.sizes[dim] = (int64_t)tenon_value_count(call->operands[4]);
    layout = checked_layout(layout.rank, layout.sizes);
    DType part = dtype_part(x->dtype);
    t.to = lines_of(builtin_result(call, 0, t.form == HALF_TO_REAL ? part : roots->dtype, &layout),
                    dim);

    Datum *order = call->results[1]; // which is dropped
    must(tenon_value_set_empty(order, TENON_INT64, 1, &(int64_t){t.length + 1}, NULL));
    find_order(&t, call->settings[LINES_IS_INVERSE], tenon_value_data(order));
    t.order = tenon_value_data(order);

    double length = (double)t.length;
    must(share_tasks(&(Tasks){part == TENON_FLOAT32 ? transform_float32 : transform_float64, &t,
                              divide_up(t.line_count, VECTOR_BYTES / dtype_size(part)),
                              length * (8 + 2 * log2(length)),
                              (size_t)(t.length + 1) * 2 * VECTOR_BYTES}));
}
