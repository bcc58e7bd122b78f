// The gradients of softmax and the norms. Layer, group and batch norm differ only in the dimensions
// along which their statistics and their parameters are shared, so one formula serves them all.
#include "ops/nn/normalisation.h"
#include "ops/gradient/backward.h"

static Tensor *total(Builder *b, Tensor *x, DimSet dims) {
    return dims ? reduce(b, OP_ADD, x, dims, KEEP_DIMS) : x;
}

// `grad_output, output, dim, input_dtype`
static Tensor *lower_softmax(Builder *b, const Call *c) {
    Tensor *output = c->x[1];
    int dim = dim_argument(b, c, 2, rank_of(output));
    DimSet row = rank_of(output) ? DIM_BIT(dim) : 0;
    DType dtype = dtype_argument(b, c, 3, output->dtype);
    if (!dtype_is_float(dtype))
        unsupported("the input's dtype is not a floating point one");
    Tensor *dy = expect_operand(b, c->x[0], layout_of(output), dtype);
    Tensor *y = expect_operand(b, output, layout_of(output), dtype);
    Tensor *dx =
        c->row->op == OP_LOG
            ? binary(b, OP_SUB, dy, binary(b, OP_MUL, unary(b, OP_EXP, y), total(b, dy, row)))
            : binary(b, OP_MUL, y, binary(b, OP_SUB, dy, total(b, binary(b, OP_MUL, dy, y), row)));
    return finish(b, dx, dtype);
}

// y = (x - mean) * inverse_deviation * weight + bias. All are widened, and broadcast against x.
typedef struct Norm {
    Tensor *dy;
    Tensor *x;
    Tensor *mean;
    Tensor *inverse_deviation;
    Tensor *weight;  // or NULL
    DimSet measured; // the statistics were taken over these; or none, if they were given
    DimSet shared;   // the parameters do not change along these
} Norm;

typedef struct Gradients {
    Tensor *input;
    Tensor *weight;
    Tensor *bias;
} Gradients;

// With z the normalised input and g = dy * weight,
//
//     dx = (g - mean(g) - z * mean(g * z)) * inverse_deviation
//
// Those means and the parameters' gradients start from the same two sums, as far as their
// dimensions agree.
static Gradients norm_gradients(Builder *b, const Norm *n) {
    Tensor *z = binary(b, OP_MUL, binary(b, OP_SUB, n->x, n->mean), n->inverse_deviation);
    DimSet both = n->measured & n->shared;
    Tensor *of_dy = total(b, n->dy, both);
    Tensor *of_dy_z = total(b, binary(b, OP_MUL, n->dy, z), both);
    Tensor *g = affine(b, n->dy, n->weight, NULL);
    if (n->measured) {
        Tensor *count = size_constant(b, z, reduced_count(z, n->measured));
        Tensor *shift = total(b, affine(b, of_dy, n->weight, NULL), n->measured & ~both);
        Tensor *tilt = total(b, affine(b, of_dy_z, n->weight, NULL), n->measured & ~both);
        g = binary(
            b, OP_SUB, g,
            multiply_add(b, z, binary(b, OP_DIV, tilt, count), binary(b, OP_DIV, shift, count)));
    }
    return (Gradients){binary(b, OP_MUL, g, n->inverse_deviation),
                       total(b, of_dy_z, n->shared & ~both), total(b, of_dy, n->shared & ~both)};
}

// The last argument is `output_mask`.
static bool is_wanted(Builder *b, const Call *c, int result) {
    Values mask = list_items(b, c->args[c->count - 1].list);
    if (mask.count != 3)
        unsupported("the output mask does not have three items");
    return decide_truth(b, mask.items[result].tensor);
}

// The parameters' gradients have these sizes and this dtype. Those not wanted are None.
static Value present(Builder *b, const Call *c, Gradients g, MemoryFormat format,
                     const Layout *sizes, DType dtype) {
    Layout layout = layout_in_format(layout_of(c->x[1]), format);
    Tensor *results[] = {copy_as(b, reshape(b, cast(b, g.input, c->x[1]->dtype), &layout), &layout),
                         finish(b, reshape(b, g.weight, sizes), dtype),
                         finish(b, reshape(b, g.bias, sizes), dtype)};
    for (int i = 0; i < COUNT_OF(results); i++)
        results[i] = is_wanted(b, c, i) ? results[i] : NULL;
    return tuple_of(b, COUNT_OF(results), results);
}

// Each of these starts with the gradient and the input.
static Norm read_norm(Builder *b, const Call *c) {
    Tensor *x = require_float(c->x[1]);
    return (Norm){expect_operand(b, c->x[0], layout_of(x), x->dtype), .x = widen(b, x)};
}

// Eager reads statistics as if they were contiguous.
static Tensor *statistic(Builder *b, Tensor *x, const Layout *sizes, DType dtype) {
    if (x && !layout_is_contiguous(layout_of(x)))
        unsupported("a statistic is not contiguous");
    return expect_operand(b, x, sizes, dtype);
}

// `grad_out, input, normalized_shape, mean, rstd, weight, bias, output_mask`
static Value lower_layer_norm(Builder *b, const Call *c) {
    Call forward = without_gradient(c);
    Norm n = read_norm(b, c);
    n.measured = trailing_dims(b, &forward, c->x + 5, 2);
    n.shared = DIM_BIT(rank_of(n.x)) - 1 - n.measured;
    for (int i = 1; i <= 2; i++)
        if (is_wanted(b, c, i) && !c->x[4 + i])
            unsupported("the gradient of a missing parameter is wanted");
    DType dtype = parameter_dtype(c->x[1], c->x + 5, 2);
    Layout rows = *layout_of(n.x);
    for (int d = 0; d < rows.rank; d++)
        rows.sizes[d] = n.measured & DIM_BIT(d) ? 1 : rows.sizes[d];
    n.mean = statistic(b, c->x[3], &rows, dtype);
    n.inverse_deviation = statistic(b, c->x[4], &rows, dtype);
    n.weight = widen_optional(b, c->x[5]);
    Layout shape = sizes_argument(b, c, 2);
    return present(b, c, norm_gradients(b, &n), FORMAT_CONTIGUOUS, &shape, dtype);
}

// `grad_out, input, mean, rstd, weight, N, C, HxW, group, output_mask`
static Value lower_group_norm(Builder *b, const Call *c) {
    Call forward = without_gradient(c);
    Layout grouped = grouped_argument(b, &forward, 4);
    Norm n = read_norm(b, c);
    MemoryFormat format = suggested_format(layout_of(c->x[1]));
    if (!c->x[4] && is_wanted(b, c, 1))
        unsupported("the gradient of a missing parameter is wanted");
    DType dtype = parameter_dtype(c->x[1], c->x + 2, 3);
    Layout groups = layout_row_major(2, grouped.sizes);
    Layout each = layout_row_major(4, (int64_t[]){grouped.sizes[0], grouped.sizes[1], 1, 1});
    n.dy = reshape(b, n.dy, &grouped);
    n.x = reshape(b, n.x, &grouped);
    n.mean = reshape(b, statistic(b, c->x[2], &groups, dtype), &each);
    n.inverse_deviation = reshape(b, statistic(b, c->x[3], &groups, dtype), &each);
    n.weight = by_group(b, c->x[4], &grouped);
    n.measured = DIM_BIT(GROUPED_CHANNELS) | DIM_BIT(GROUPED_PIXELS);
    n.shared = DIM_BIT(0) | DIM_BIT(GROUPED_PIXELS);
    Layout channels = layout_row_major(1, sizes_of(c->x[1]) + 1);
    return present(b, c, norm_gradients(b, &n), format, &channels, dtype);
}

// `grad_out, input, weight, running_mean, running_var, save_mean, save_invstd, train, eps,
// output_mask`
static Value lower_batch_norm(Builder *b, const Call *c) {
    Norm n = read_norm(b, c);
    if (rank_of(n.x) < 2 || !count_of(n.x))
        unsupported("the input is empty, or has no dimension for channels");
    bool trains = bool_argument(b, c, 7);
    DType dtype = parameter_dtype(c->x[1], c->x + 2, 5);
    Layout channels = layout_row_major(1, sizes_of(n.x) + 1);
    n.mean = by_channel(b, statistic(b, c->x[trains ? 5 : 3], &channels, dtype), n.x);
    Tensor *spread = by_channel(b, statistic(b, c->x[trains ? 6 : 4], &channels, dtype), n.x);
    n.inverse_deviation = trains ? spread : inverse_root(b, spread, c->x[8]);
    n.weight = widen_optional(b, by_channel(b, c->x[2], n.x));
    n.shared = DIM_BIT(rank_of(n.x)) - 1 - DIM_BIT(1);
    n.measured = trains ? n.shared : 0;
    return present(b, c, norm_gradients(b, &n), suggested_format(layout_of(c->x[1])), &channels,
                   dtype);
}

#define SOFTMAX "(Tensor grad_output, Tensor output, int dim, int input_dtype)"
#define NORM "(Tensor grad_out, Tensor input, "

// clang-format off
const Operator NORM_BACKWARD_OPERATORS[] = {
    {"_softmax_backward_data" SOFTMAX, .lower = lower_softmax},
    {"_log_softmax_backward_data" SOFTMAX, .lower = lower_softmax, .op = OP_LOG},
    {"native_layer_norm_backward" NORM "int[] normalized_shape, Tensor mean, Tensor rstd, Tensor? weight, Tensor? bias, bool[] output_mask)", PLAIN, MANY, .lower_value = lower_layer_norm},
    {"native_group_norm_backward" NORM "Tensor mean, Tensor rstd, Tensor? weight, int N, int C, int HxW, int group, bool[] output_mask)", PLAIN, MANY, .lower_value = lower_group_norm},
    {"native_batch_norm_backward" NORM "Tensor? weight, Tensor? running_mean, Tensor? running_var, Tensor? save_mean, Tensor? save_invstd, bool train, float eps, bool[] output_mask)", PLAIN, MANY, .lower_value = lower_batch_norm},
    {0},
};
// clang-format on
