// Matrix products. 16-bit operands are widened, and the result is rounded once, after the addend.
#include "ops/table/table.h"

static void require_rank(const Tensor *x, int rank, const char *name) {
    if (rank_of(x) != rank)
        invalid("%s must have %d dimension%s, but has %d", name, rank, rank == 1 ? "" : "s",
                rank_of(x));
}

// A vector stands for a row on the left and a column on the right, and that dimension then goes.
static Tensor *product_of(Builder *b, Tensor *x, Tensor *y) {
    if (!rank_of(x) || !rank_of(y))
        invalid("both operands need at least 1 dimension, but they have %d and %d", rank_of(x),
                rank_of(y));
    Tensor *left = rank_of(x) == 1 ? unsqueeze(b, x, 0) : x;
    Tensor *right = rank_of(y) == 1 ? unsqueeze(b, y, 1) : y;
    if (size_from_end(left, 1) != size_from_end(right, 2))
        invalid("sizes %s and %s cannot be multiplied", shape_text(b, x), shape_text(b, y));
    // CUDA may give an empty result before it compares the dtypes.
    if (follows_cuda(b) && x->dtype != y->dtype && !(count_of(x) && count_of(y)))
        unsupported("the factors have different dtypes, and one is empty");
    require_same_dtype(x, y);
    if (x->dtype == TENON_BOOL)
        refuse_dtype(x->dtype);
    Tensor *product = matrix_product(b, widen(b, left), widen(b, right));
    int last = rank_of(product) - 1;
    return drop_dims(b, product,
                     (rank_of(x) == 1 ? DIM_BIT(last - 1) : 0) |
                         (rank_of(y) == 1 ? DIM_BIT(last) : 0));
}

static Tensor *lower_matmul(Builder *b, Tensor *x, Tensor *y) {
    return finish(b, product_of(b, x, y), x->dtype);
}

Tensor *linear(Builder *b, Tensor *x, Tensor *weight, Tensor *bias) {
    Tensor *y = product_of(b, x, rank_of(weight) == 2 ? transpose(b, weight, 0, 1) : weight);
    return bias ? binary(b, OP_ADD, y, widen(b, bias)) : y;
}

static void require_broadcast(Builder *b, Tensor *addend, Tensor *product) {
    if (!broadcasts_to(b, addend, product))
        invalid("an addend of sizes %s does not broadcast to the product's %s",
                shape_text(b, addend), shape_text(b, product));
}

static Tensor *lower_linear(Builder *b, Tensor *x, Tensor *weight, Tensor *bias) {
    if (rank_of(weight) > 2)
        invalid("the weight must have 1 or 2 dimensions, but has %d", rank_of(weight));
    Tensor *y = linear(b, x, weight, NULL);
    if (!bias)
        return finish(b, y, weight->dtype);
    // Eager has several routes, which differ in what else they accept.
    if (bias->dtype != weight->dtype || rank_of(bias) > rank_of(y))
        unsupported(
            "the bias has another dtype than the weight, or more dimensions than the result");
    if (rank_of(weight) == 1 && rank_of(x) > 1)
        unsupported("a bias goes with a weight that is a vector");
    require_broadcast(b, bias, y);
    return finish(b, binary(b, OP_ADD, y, widen(b, bias)), weight->dtype);
}

// ---- Products of fixed ranks: mm, mv, dot, bmm, and their forms with an addend ----

static Tensor *product_of_ranks(Builder *b, const Call *c, Tensor *x, Tensor *y) {
    bool has_batches = name_has(c, "bmm");
    int rank = name_has(c, "dot") ? 1 : 2 + has_batches;
    require_rank(x, rank, "the first factor");
    require_rank(y, name_has(c, "mv") ? 1 : rank, "the second factor");
    if (has_batches && sizes_of(x)[0] != sizes_of(y)[0])
        invalid("sizes %s and %s have different batches", shape_text(b, x), shape_text(b, y));
    return product_of(b, x, y);
}

static Tensor *lower_product(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    return finish(b, product_of_ranks(b, c, x, operand(c, "tensor|vec|mat2")), x->dtype);
}

// Bytes are multiplied and summed in int32.
static Tensor *lower_int_mm(Builder *b, Tensor *x, Tensor *y) {
    leave_to_host_libraries(b);
    if ((x->dtype != TENON_INT8 && x->dtype != TENON_UINT8) || y->dtype != TENON_INT8)
        invalid("the factors must be int8 or uint8, and int8, but are %s and %s",
                dtype_name(x->dtype), dtype_name(y->dtype));
    require_rank(x, 2, "the first factor");
    require_rank(y, 2, "the second factor");
    x = cast(b, x, TENON_INT32);
    return finish(b, product_of(b, x, cast(b, y, TENON_INT32)), TENON_INT32);
}

static Tensor *scaled(Builder *b, Tensor *x, Tensor *number) {
    return binary(b, OP_MUL, x, checked_cast(b, number, x->dtype));
}

// beta * self + alpha * product. With a beta of zero, a NaN in self is not passed on.
static Tensor *lower_sum_with_product(Builder *b, const Call *c) {
    Tensor *left = operand(c, "mat|mat1|batch1");
    Tensor *product = product_of_ranks(b, c, left, operand(c, "vec|mat2|batch2"));
    Tensor *addend = operand(c, "self");
    Tensor *alpha = operand(c, "alpha");
    Tensor *beta = operand(c, "beta");
    require_same_dtype(addend, left);
    require_broadcast(b, addend, product);
    if (rank_of(product) == 1 && !count_of(left) && !same_sizes(addend, product))
        unsupported("with an empty matrix, eager does not broadcast the addend");
    if (!decide_truth(b, alpha))
        unsupported("with an alpha of zero, eager may or may not look at the factors");
    Tensor *sum = scaled(b, product, alpha);
    if (decide_truth(b, cast(b, beta, product->dtype)))
        sum = binary(b, OP_ADD, sum, scaled(b, widen(b, addend), beta));
    return finish(b, sum, addend->dtype);
}

static Tensor *lower_outer(Builder *b, Tensor *x, Tensor *y) {
    require_rank(x, 1, "the first factor");
    require_rank(y, 1, "the second factor");
    DType dtype = promote_types(x->dtype, y->dtype);
    Tensor *column = unsqueeze(b, round_to(b, x, dtype), 1);
    return finish(b, binary(b, OP_MUL, column, round_to(b, y, dtype)), dtype);
}

#define SCALES "Number beta=1, Number alpha=1)"

// clang-format off
const Operator MATRIX_OPERATORS[] = {
    {"matmul(Tensor self, Tensor other)", PLAIN, FLOATS_ON_CUDA, .binary = lower_matmul},
    {"linear(Tensor input, Tensor weight, Tensor? bias=None)", PLAIN, FLOATS_ON_CUDA, .ternary = lower_linear},
    {"dot|vdot(Tensor self, Tensor tensor|other)", PLAIN, FLOATS_ON_CUDA, .lower = lower_product},
    {"mv(Tensor self, Tensor vec)", PLAIN, FLOATS_ON_CUDA, .lower = lower_product},
    {"mm|bmm(Tensor self, Tensor mat2)", PLAIN, FLOATS_ON_CUDA, .lower = lower_product},
    {"_int_mm(Tensor self, Tensor mat2)", .binary = lower_int_mm},
    {"addmv(Tensor self, Tensor mat, Tensor vec, " SCALES, PLAIN, FLOATS_ON_CUDA, .lower = lower_sum_with_product},
    {"addmm(Tensor self, Tensor mat1, Tensor mat2, " SCALES, PLAIN, FLOATS_ON_CUDA, .lower = lower_sum_with_product},
    {"baddbmm(Tensor self, Tensor batch1, Tensor batch2, " SCALES, PLAIN, FLOATS_ON_CUDA, .lower = lower_sum_with_product},
    {"outer|ger(Tensor self, Tensor vec2)", .binary = lower_outer},
    {0},
};
// clang-format on
