// Dropout. It multiplies, as eager does, so an infinity that is dropped becomes NaN.
#include "ops/table/table.h"

// Kept elements are scaled by 1 / (1 - p). If p is 1, this is 0 rather than infinite.
static Tensor *scale_for(Builder *b, Tensor *p) {
    return where(b, with_constant(b, OP_EQ, p, 1), constant(b, p, 0),
                 binary(b, OP_DIV, constant(b, p, 1), one_minus(b, p)));
}

Tensor *dropout_probability(Builder *b, Tensor *number) {
    Tensor *p = cast(b, number, TENON_FLOAT64);
    if (decide_truth(b, binary(b, OP_OR, with_constant(b, OP_LT, p, 0),
                               binary(b, OP_LT, constant(b, p, 1), p))))
        invalid("the probability must be between 0 and 1");
    return p;
}

static Tensor *drop(Builder *b, Tensor *x, Tensor *is_kept, Tensor *p) {
    Tensor *scale = round_to(b, scale_for(b, p), x->dtype);
    return binary(b, OP_MUL, widen(b, x), where(b, is_kept, scale, constant(b, scale, 0)));
}

Tensor *dropout(Builder *b, Tensor *x, Tensor *p) {
    Layout layout = layout_like(x);
    return drop(b, x, random_truths(b, &layout, one_minus(b, p)), p);
}

// Dropped elements go to the value at which SELU saturates, and all are then moved so that a mean
// of 0 and a variance of 1 stay.
static Tensor *drop_for_selu(Builder *b, Tensor *x, Tensor *is_kept, Tensor *p) {
    const double saturation = 1.7580993408473766;
    Tensor *variance =
        binary(b, OP_MUL, one_minus(b, p),
               with_constant(b, OP_ADD, with_constant(b, OP_MUL, p, saturation * saturation), 1));
    Tensor *scale = where(b, with_constant(b, OP_EQ, p, 1), constant(b, p, 0),
                          binary(b, OP_DIV, constant(b, p, 1), unary(b, OP_SQRT, variance)));
    x = widen(b, x);
    Tensor *kept = cast(b, is_kept, x->dtype);
    Tensor *shift = binary(b, OP_MUL, binary(b, OP_SUB, kept, cast(b, one_minus(b, p), x->dtype)),
                           cast(b, with_constant(b, OP_MUL, scale, saturation), x->dtype));
    return multiply_add(b, x, binary(b, OP_MUL, kept, cast(b, scale, x->dtype)), shift);
}

typedef Tensor *(*Dropper)(Builder *b, Tensor *x, Tensor *is_kept, Tensor *p);

// Outside training it is the identity. A feature is all of one sample's channel.
static Tensor *lower_any(Builder *b, const Call *c, Dropper dropper, bool drops_features) {
    Tensor *x = operand(c, "input");
    Tensor *p = dropout_probability(b, operand(c, "p"));
    if (!bool_argument(b, c, "train") || !count_of(x) || !decide_truth(b, p))
        return x;
    if (!dtype_is_float(x->dtype) || (drops_features && rank_of(x) < 2))
        unsupported("the input is not a float, or has no channels");
    Layout layout = layout_like(x);
    Layout draws = layout;
    if (drops_features) {
        for (int d = 2; d < draws.rank; d++)
            draws.sizes[d] = 1;
        draws = layout_row_major(draws.rank, draws.sizes);
    }
    Tensor *result = cast(b, dropper(b, x, random_truths(b, &draws, one_minus(b, p)), p), x->dtype);
    if (!c->is_in_place)
        return copy_as(b, result, &layout);
    tensor_write(b, x, result);
    return x;
}

static Tensor *lower_dropout(Builder *b, const Call *c) {
    return lower_any(b, c, drop, false);
}

static Tensor *lower_feature_dropout(Builder *b, const Call *c) {
    return lower_any(b, c, drop, true);
}

static Tensor *lower_alpha_dropout(Builder *b, const Call *c) {
    return lower_any(b, c, drop_for_selu, false);
}

static Tensor *lower_feature_alpha_dropout(Builder *b, const Call *c) {
    return lower_any(b, c, drop_for_selu, true);
}

// The native form gives a copy, and a mask of what it kept. It takes None to mean training.
static Value lower_native_dropout(Builder *b, const Call *c) {
    Tensor *x = operand(c, "input");
    Layout layout = layout_like(x);
    Tensor *kept = cast(b, bool_value(b, true).tensor, count_of(x) ? TENON_BOOL : x->dtype);
    if (count_of(x) && (!is_given(c, "train") || bool_argument(b, c, "train"))) {
        if (!dtype_is_float(x->dtype))
            unsupported("the input is not a float");
        Tensor *p = dropout_probability(b, operand(c, "p"));
        kept = random_truths(b, &layout, one_minus(b, p));
        Tensor *masked = binary(b, OP_MUL, widen(b, x), cast(b, kept, widen(b, x)->dtype));
        x = cast(b, binary(b, OP_MUL, masked, cast(b, scale_for(b, p), masked->dtype)), x->dtype);
    }
    return tuple_of(b, 2, (Tensor *[]){copy_as(b, x, &layout), copy_as(b, kept, &layout)});
}

#define DROPOUT "(aliased Tensor input|self, float p, bool train)"

// clang-format off
const Operator DROPOUT_OPERATORS[] = {
    {"dropout" DROPOUT, PLAIN, OWN_IN_PLACE, .lower = lower_dropout},
    {"feature_dropout" DROPOUT, PLAIN, OWN_IN_PLACE, .lower = lower_feature_dropout},
    {"alpha_dropout" DROPOUT, PLAIN, OWN_IN_PLACE, .lower = lower_alpha_dropout},
    {"feature_alpha_dropout" DROPOUT, PLAIN, OWN_IN_PLACE, .lower = lower_feature_alpha_dropout},
    {"native_dropout(Tensor input, float p, bool? train)", PLAIN, MANY, .lower_value = lower_native_dropout},
    {0},
};
// clang-format on
