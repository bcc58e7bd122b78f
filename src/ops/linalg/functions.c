// Norms of matrices.
#include "ops/table/table.h"

// Of matrices, only the default norm, which is that of their elements.
static Tensor *lower_linalg_norm(Builder *b, const Call *c) {
    bool has_dims = is_given(c, "dim");
    int dims = has_dims ? ints_argument(b, c, "dim").count : rank_of(operand(c, "self"));
    bool is_of_elements = !is_given(c, "ord") && (!has_dims || dims == 2);
    if (dims != 1 && !is_of_elements)
        unsupported("only the norms of vectors, and the default norm of matrices, are lowered");
    return apply_named(b, c, "aten::norm", c->args.count, c->args.items).tensor;
}

static Tensor *lower_frobenius_norm(Builder *b, const Call *c) {
    return APPLY(b, c, "aten::norm", argument(c, "self"), (Value){0}, argument(c, "dim"),
                 argument(c, "keepdim"));
}

// clang-format off
const Operator MATRIX_FUNCTION_OPERATORS[] = {
    {"linalg_norm(Tensor self, Scalar? ord=None, int[]? dim=None, bool keepdim=False, int? dtype=None)", .lower = lower_linalg_norm},
    {"frobenius_norm(Tensor self, int[] dim, bool keepdim=False)", .lower = lower_frobenius_norm},
    {0},
};
// clang-format on
