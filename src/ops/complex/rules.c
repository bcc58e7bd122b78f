// Most operators on complex tensors are the real operator, applied a few times. A sum or a gather
// is linear, and is applied to each part. A product is linear in each factor, and is applied to
// each combination of their parts. So those need only their names here.
#include "ops/complex/rules.h"

#include "graph/names.h"
#include "ops/builtin/builtin.h"
#include "ops/table/schema.h"

#include <math.h>
#include <string.h>

void refuse_complex(void) {
    unsupported("not implemented for these complex operands");
}

const char *plain_name(Builder *b, const Call *c) {
    const char *name = after_prefix(c->node->kind, "aten::");
    name = name ? name : c->node->kind;
    size_t suffix = c->schema->form == FORM_COPY ? strlen("_copy") : c->schema->form != FORM_OWN;
    return arena_string(b->arena, name, strlen(name) - suffix);
}

// ---- Finding complex operands ----

static bool is_complex(Value value) {
    return value.kind == TENON_KIND_COMPLEX ||
           (value.kind == TENON_KIND_TENSOR && dtype_is_complex(value.tensor->dtype));
}

// The argument alone, or the items of a Tensor[]. Rows that take `Any` or a `list` only pass such
// values on, or join them.
static Values operands_at(Builder *b, const Call *c, int position) {
    const Parameter *parameter = &c->schema->parameters.items[position];
    Value *given = &c->args.items[position];
    if (parameter->item_kinds == KIND(TENSOR) && kind_is_sequence(given->kind))
        return list_items(b, given->list);
    return (Values){given, (parameter->kinds | KIND(NONE)) != ANY_KIND, 1};
}

static bool asks_for_complex(Builder *b, const Call *c) {
    if (argument(c, "dtype?").kind != TENON_KIND_INT)
        return false;
    int64_t dtype = int_argument(b, c, "dtype?");
    return dtype == TENON_COMPLEX64 || dtype == TENON_COMPLEX128;
}

bool involves_complex(Builder *b, const Call *c) {
    for (int i = 0; i < c->schema->parameters.count; i++) {
        Values operands = operands_at(b, c, i);
        EACH (const Value, operand, operands)
            if (is_complex(*operand))
                return true;
    }
    // ONNX numbers its types in another way.
    return c->row->rule == PLAIN && !b->is_onnx && asks_for_complex(b, c);
}

// ---- The row again, for real operands ----

// A copy of the call whose arguments may be changed. It is not in place, and asks for real numbers.
static Call call_for_parts(Builder *b, const Call *c) {
    Call real = *c;
    real.node = arena_copy(b->arena, c->node, sizeof *c->node);
    real.args.items = arena_copy(b->arena, c->args.items, (size_t)c->args.count * sizeof(Value));
    real.is_complex = real.is_in_place = false;
    int place = schema_find(c->schema, "dtype", strlen("dtype"));
    if (place != NONE && is_given(c, "dtype?")) {
        if (!asks_for_complex(b, c))
            refuse_complex();
        real.args.items[place] = int_value(b, dtype_part(dtype_argument(b, c, "dtype?", 0)));
    }
    return real;
}

static void set_operand(Call *c, int position, Tensor *x) {
    set_argument_at(c, position, tensor_value(x));
}

static bool is_named(const Call *c, int position, const char *names) {
    return is_listed(names, c->schema->parameters.items[position].names.items[0]);
}

static Tensor *part(Builder *b, Tensor *x, bool is_imaginary) {
    Complex z = parts_of(b, x);
    return is_imaginary ? z.imaginary : z.real;
}

// Each operand that holds elements is replaced by one of its parts. Only a single value to fill
// with may have another dtype.
static Tensor *apply_to_part(Builder *b, const Call *c, DType dtype, bool is_imaginary) {
    Call real = call_for_parts(b, c);
    for (int i = 0; i < c->schema->parameters.count; i++) {
        Tensor *x = operand_at(c, i);
        if (!x || is_named(c, i, " index indices mask repeats "))
            continue;
        if (i == 0 || (i == schema_find(c->schema, "value", strlen("value")) && !rank_of(x)))
            x = checked_cast(b, x, dtype);
        if (x->dtype == dtype && !is_named(c, i, " alpha "))
            set_operand(&real, i, part(b, x, is_imaginary));
        else if (dtype_is_complex(x->dtype) || !x->is_number)
            refuse_complex();
    }
    return lower_row(b, &real).tensor;
}

static Value lower_linear(Builder *b, Call *c) {
    Tensor *x = operand_at(c, 0);
    DType dtype = dtype_argument(b, c, "dtype?", x->dtype);
    if (!dtype_is_complex(dtype) || is_given(c, "reduce?") || (c->is_in_place && dtype != x->dtype))
        refuse_complex();
    Tensor *real = apply_to_part(b, c, dtype, false);
    Layout layout = layout_like(real);
    Tensor *result = from_parts(b, (Complex){real, apply_to_part(b, c, dtype, true)}, &layout);
    if (!c->is_in_place || !(c->row->flags & OWN_IN_PLACE))
        return tensor_value(result);
    check_in_place(b, x, result);
    tensor_write(b, x, result);
    return tensor_value(x);
}

// ---- Products ----

typedef struct Product {
    const Call *call;
    DType dtype;
    int factors;   // so far, in the term being made
    unsigned term; // a bit for each factor, set if the term has its imaginary part
} Product;

static Tensor *next_factor(Builder *b, Product *p, Tensor *x) {
    if (x->dtype != p->dtype)
        refuse_complex();
    return part(b, x, p->term >> p->factors++ & 1);
}

// The bias goes with the term of real parts, and with that in which only the first is imaginary.
static Tensor *term_of(Builder *b, Product *p) {
    const Call *c = p->call;
    Call real = call_for_parts(b, c);
    p->factors = 0;
    for (int i = 0; i < c->schema->parameters.count; i++) {
        Value given = c->args.items[i];
        if (given.kind == TENON_KIND_TENSOR && is_named(c, i, " bias ")) {
            if (given.tensor->dtype != p->dtype)
                refuse_complex();
            set_argument_at(
                &real, i, p->term < 2 ? tensor_value(part(b, given.tensor, p->term)) : (Value){0});
        } else if (given.kind == TENON_KIND_TENSOR) {
            set_operand(&real, i, next_factor(b, p, given.tensor));
        } else if (c->schema->parameters.items[i].item_kinds == KIND(TENSOR)) {
            real.args.items[i] = sequence_value(b, TENON_KIND_LIST);
            Values items = list_items(b, given.list);
            EACH (const Value, item, items)
                list_append(b, real.args.items[i].list,
                            tensor_value(next_factor(b, p, item->tensor)));
        }
    }
    return lower_row(b, &real).tensor;
}

// (a + bi)(c + di) is ac + bc i + ad i + bd i^2, and so on for more factors.
static Value lower_product(Builder *b, Call *c) {
    enum { MOST_FACTORS = 4 };
    Values first = operands_at(b, c, name_has(c, "einsum"));
    Product p = {c, .dtype = first.count ? first.items[0].tensor->dtype : TENON_BOOL};
    if (!dtype_is_complex(p.dtype) || first.count > MOST_FACTORS ||
        (name_has(c, "einsum") && first.count < 2))
        refuse_complex();
    Tensor *sums[2] = {term_of(b, &p)};
    Layout layout = layout_like(sums[0]);
    for (p.term = 1; p.term < 1U << p.factors; p.term++) {
        int power = __builtin_popcount(p.term);
        Tensor *term = term_of(b, &p);
        Tensor **sum = &sums[power % 2];
        *sum = *sum ? binary(b, power % 4 < 2 ? OP_ADD : OP_SUB, *sum, term) : term;
    }
    return tensor_value(from_parts(b, (Complex){sums[0], sums[1]}, &layout));
}

static Value lower_vdot(Builder *b, Call *c) {
    if (!dtype_is_complex(operand_at(c, 0)->dtype))
        refuse_complex();
    set_operand(c, 0, conjugate(b, operand_at(c, 0)));
    return lower_product(b, c);
}

// beta * self + alpha * product
static Value lower_sum_with_product(Builder *b, Call *c) {
    const char *name = arena_print(b->arena, "aten::%s", plain_name(b, c) + strlen("add"));
    Tensor *addend = operand_at(c, 0);
    Tensor *product =
        APPLY(b, c, name_has(c, "bmm") ? "aten::bmm" : name, argument_at(c, 1), argument_at(c, 2));
    if (addend->dtype != product->dtype || !broadcasts_to(b, addend, product))
        refuse_complex();
    Tensor *sum = product;
    Value alpha = argument(c, "alpha?");
    if (decide_truth(b, APPLY(b, c, "aten::ne", alpha, int_value(b, 1))))
        sum = APPLY(b, c, "aten::mul", tensor_value(product), alpha);
    if (decide_truth(b, cast(b, operand(c, "beta?"), TENON_BOOL))) {
        addend = APPLY(b, c, "aten::mul", tensor_value(addend), argument(c, "beta?"));
        sum = APPLY(b, c, "aten::add", tensor_value(sum), tensor_value(addend));
    }
    return tensor_value(finish(b, sum, sum->dtype));
}

// ---- Real results ----

static Value with_first_operand(Builder *b, const Call *c, Tensor *x) {
    Call real = call_for_parts(b, c);
    for (int i = 1; i < c->schema->parameters.count; i++)
        if (is_complex(c->args.items[i]))
            refuse_complex();
    set_operand(&real, 0, x);
    return lower_row(b, &real);
}

static Value lower_of_magnitudes(Builder *b, Call *c) {
    Tensor *x = operand_at(c, 0);
    DType dtype = dtype_argument(b, c, "dtype?", x->dtype);
    if (!dtype_is_complex(x->dtype) || promote_types(x->dtype, dtype) != dtype)
        refuse_complex();
    return with_first_operand(b, c, APPLY(b, c, "aten::abs", tensor_value(cast(b, x, dtype))));
}

// The norms of matrices are left out, since singular values are not those of the magnitudes.
static Value lower_vector_or_matrix_norm(Builder *b, Call *c) {
    int dims = is_given(c, "dim") ? ints_argument(b, c, "dim").count : rank_of(operand_at(c, 0));
    if (is_given(c, "ord") && dims != 1)
        refuse_complex();
    return lower_of_magnitudes(b, c);
}

static Value lower_of_truths(Builder *b, Call *c) {
    return with_first_operand(b, c, cast(b, operand_at(c, 0), TENON_BOOL));
}

// The variances of the parts add up, so their deviations are the sides of a right triangle.
static Value lower_spread(Builder *b, Call *c) {
    if (!dtype_is_complex(operand_at(c, 0)->dtype))
        refuse_complex();
    Complex z = parts_of(b, operand_at(c, 0));
    Value real = with_first_operand(b, c, z.real);
    Value imaginary = with_first_operand(b, c, z.imaginary);
    return tensor_value(
        APPLY(b, c, name_has(c, "std") ? "aten::hypot" : "aten::add", real, imaginary));
}

// ---- Others ----

// Each part has half of the variance.
static Value lower_normal(Builder *b, Call *c) {
    Wanted wanted = wanted_result(b, c, b->default_float);
    if (!dtype_is_complex(wanted.dtype))
        refuse_complex();
    Tensor *parts[2];
    for (int i = 0; i < COUNT_OF(parts); i++)
        parts[i] = with_constant(
            b, OP_MUL, random_normals(b, &wanted.layout, dtype_part(wanted.dtype)), M_SQRT1_2);
    return tensor_value(from_parts(b, (Complex){parts[0], parts[1]}, &wanted.layout));
}

static Value lower_item(Builder *b, Call *c) {
    Tensor *x = operand_at(c, 0);
    if (count_of(x) != 1)
        refuse_complex();
    Complex z = parts_of(b, x);
    z.real = read_number(b, z.real, TENON_FLOAT64);
    z.imaginary = read_number(b, z.imaginary, TENON_FLOAT64);
    return tensor_value(from_parts(b, z, &(Layout){0}));
}

static Value lower_adjoint(Builder *b, Call *c) {
    return tensor_value(conjugate_view(b, c, lower_row(b, c).tensor));
}

// ---- The rules ----

static const struct {
    const char *names;
    Value (*lower)(Builder *b, Call *c);
} RULES[] = {
    // Views, copies and questions about layout need only what algebra.h does for complex tensors.
    {" alias prim::data detach view _unsafe_view view_copy view_as reshape _reshape_alias"
     " reshape_as flatten unflatten ravel squeeze unsqueeze permute transpose swapaxes swapdims"
     " movedim moveaxis t mT numpy_T expand broadcast_to expand_as broadcast_tensors meshgrid"
     " select slice narrow tensor_split chunk unsafe_chunk prim::ConstantChunk split unsafe_split"
     " split_with_sizes unsafe_split_with_sizes unbind unfold diagonal hsplit vsplit dsplit"
     " atleast_1d atleast_2d atleast_3d lift_fresh lift_fresh_copy resolve_conj resolve_neg cpu"
     " positive clone contiguous to type_as _to_copy prims::convert_element_type copy copy_"
     " slice_scatter select_scatter hstack vstack row_stack dstack column_stack repeat tile roll"
     " zeros ones empty full zeros_like ones_like empty_like full_like new_zeros new_ones"
     " new_empty new_full scalar_tensor as_tensor prim::NumToTensor fill fill_ zero zero_ eye"
     " empty_strided new_empty_strided empty_permuted size sym_size prim::shape stride sym_stride"
     " len dim numel sym_numel prim::dtype element_size prim::itemsize prim::device prim::layout"
     " prim::is_cpu prim::is_cuda prim::is_sparse prim::is_nested prim::is_quantized"
     " prim::requires_grad is_complex is_floating_point is_contiguous sym_is_contiguous"
     " is_same_size _assert_tensor_metadata _autocast_to_reduced_precision"
     " _autocast_to_full_precision ",
     lower_row},
    {" sum mean cumsum flip diff tril triu index _unsafe_index index_select gather take"
     " take_along_dim embedding masked_select masked_fill masked_scatter index_put _index_put_impl"
     " _unsafe_index_put index_add index_copy index_fill scatter scatter_add repeat_interleave"
     " constant_pad_nd pad reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d"
     " replication_pad2d replication_pad3d im2col col2im pixel_shuffle pixel_unshuffle trace diag"
     " diag_embed diagonal_scatter fliplr flipud rot90 select_backward slice_backward"
     " diagonal_backward ",
     lower_linear},
    {" matmul mm bmm mv dot outer ger linear einsum conv1d conv2d conv3d conv_transpose1d"
     " conv_transpose2d conv_transpose3d convolution _convolution tensordot inner kron ",
     lower_product},
    {" vdot ", lower_vdot},
    {" addmm addmv baddbmm ", lower_sum_with_product},
    {" norm linalg_vector_norm ", lower_of_magnitudes},
    {" linalg_norm ", lower_vector_or_matrix_norm},
    {" any all count_nonzero nonzero argwhere ", lower_of_truths},
    {" var std ", lower_spread},
    {" randn randn_like ", lower_normal},
    {" item _local_scalar_dense ", lower_item},
    {" mH adjoint ", lower_adjoint},
};

// Within a lowering a complex number is a Tensor, like any other number.
static void numbers_to_tensors(Builder *b, Call *c) {
    for (int i = 0; i < c->schema->parameters.count; i++) {
        if (c->args.items[i].kind != TENON_KIND_COMPLEX || !operands_at(b, c, i).count)
            continue;
        Values parts = list_items(b, c->args.items[i].list);
        Complex z = {parts.items[0].tensor, parts.items[1].tensor};
        set_operand(c, i, from_parts(b, z, &(Layout){0}));
    }
}

static Value lower_by_rule(Builder *b, Call *c) {
    if (c->row->rule != PLAIN || c->row->flags & TAKES_COMPLEX)
        return lower_row(b, c);
    const char *name = plain_name(b, c);
    for (int i = 0; i < COUNT_OF(RULES); i++)
        if (is_listed(RULES[i].names, name))
            return RULES[i].lower(b, c);
    refuse_complex();
}

Value lower_complex(Builder *b, Call *c) {
    numbers_to_tensors(b, c);
    Value result = lower_by_rule(b, c);
    if (result.kind != TENON_KIND_TENSOR || !result.tensor->is_number)
        return result;
    Complex z = parts_of(b, result.tensor);
    return sequence_of(b, TENON_KIND_COMPLEX,
                       (Value[]){tensor_value(z.real), tensor_value(z.imaginary)}, 2);
}
