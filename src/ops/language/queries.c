// Questions about a tensor. A plan serves only inputs of one dtype, device and layout, so the trace
// can answer them. Only `tolist`, which reads elements, has to wait for the run.
#include "ops/builtin/builtin.h"
#include "ops/language/plain_values.h"

#include <inttypes.h>
#include <string.h>

static Value one_or_all(Builder *b, const Call *c, const int64_t *numbers) {
    int rank = rank_of(operand(c, "self"));
    if (has_parameter(c, "dim") && !rank)
        fail(TENON_ERROR_INDEX, "the tensor has no dimensions");
    if (has_parameter(c, "dim"))
        return size_value(b, numbers[dim_argument(b, c, "dim?", rank)]);
    Value list = sequence_value(b, TENON_KIND_LIST);
    for (int d = 0; d < rank; d++)
        list_append(b, list.list, size_value(b, numbers[d]));
    return list;
}

static Value lower_size(Builder *b, const Call *c) {
    return one_or_all(b, c, sizes_of(operand(c, "self")));
}

static Value lower_stride(Builder *b, const Call *c) {
    return one_or_all(b, c, layout_of(operand(c, "self"))->strides);
}

static Value lower_rows(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    if (!rank_of(x))
        invalid("a tensor with no dimensions has no length");
    return size_value(b, sizes_of(x)[0]);
}

static Value lower_dim(Builder *b, const Call *c) {
    return int_value(b, rank_of(operand(c, "self")));
}

static Value lower_numel(Builder *b, const Call *c) {
    return size_value(b, count_of(operand(c, "self")));
}

static Value lower_dtype(Builder *b, const Call *c) {
    return int_value(b, operand(c, "self")->dtype);
}

static Value lower_element_size(Builder *b, const Call *c) {
    return int_value(b, dtype_size(operand(c, "self")->dtype));
}

static Value lower_storage_offset(Builder *b, const Call *c) {
    const Tensor *x = operand(c, "self");
    if (x->storage->source != NONE || x->view.shift_count)
        unsupported("Tenon does not know where an input lies in its storage");
    return size_value(b, x->view.offset);
}

static Value lower_device(Builder *b, const Call *c) {
    return string_value(device_name(b->arena, device_of(operand(c, "self"))));
}

static Value lower_is_on(Builder *b, const Call *c) {
    return bool_value(b, (device_of(operand(c, "self")) == TENON_CPU) == name_has(c, "cpu"));
}

// Strided is layout 0.
static Value lower_layout(Builder *b, const Call *c) {
    (void)c;
    return int_value(b, 0);
}

static Value lower_is_floating_point(Builder *b, const Call *c) {
    return bool_value(b, dtype_is_float(operand(c, "self")->dtype));
}

static Value lower_is_complex(Builder *b, const Call *c) {
    return bool_value(b, dtype_is_complex(operand(c, "self")->dtype));
}

static Value lower_is_contiguous(Builder *b, const Call *c) {
    MemoryFormat format = format_argument(b, c, FORMAT_CONTIGUOUS);
    return bool_value(b, layout_has_format(layout_of(operand(c, "self")), format));
}

static Value lower_is_same_size(Builder *b, const Call *c) {
    return bool_value(b, same_sizes(operand(c, "self"), operand(c, "other")));
}

// Any tensor of which the opposite holds is opaque, so the host answers for it.
static Value lower_true(Builder *b, const Call *c) {
    (void)c;
    return bool_value(b, true);
}

static Value lower_false(Builder *b, const Call *c) {
    (void)c;
    return bool_value(b, false);
}

// ---- What a file asserts ----

static bool has_sizes(const Tensor *x, Ints sizes) {
    return sizes.count == rank_of(x) &&
           !memcmp(sizes.items, sizes_of(x), (size_t)sizes.count * sizeof *sizes.items);
}

// A stride on which no element's place depends is not compared, since Tenon's may differ from
// eager's.
static void assert_strides(const Tensor *x, Ints strides) {
    if (strides.count != rank_of(x))
        invalid("the tensor has %d dimensions, but the program asserts %d strides", rank_of(x),
                strides.count);
    if (!count_of(x))
        return;
    for (int d = 0; d < strides.count; d++)
        if (sizes_of(x)[d] > 1 && layout_of(x)->strides[d] != strides.items[d])
            invalid("a stride of the tensor is %" PRId64 ", but the program asserts %" PRId64,
                    layout_of(x)->strides[d], strides.items[d]);
}

static Value lower_assert_metadata(Builder *b, const Call *c) {
    const Tensor *x = operand(c, "a");
    DType dtype = dtype_argument(b, c, "dtype", x->dtype);
    if (dtype != x->dtype)
        invalid("the program was saved for a %s tensor here, but has a %s one", dtype_name(dtype),
                dtype_name(x->dtype));
    if (is_given(c, "size") && !has_sizes(x, ints_argument(b, c, "size")))
        invalid("the program was not saved for a tensor of sizes %s here", shape_text(b, x));
    if (is_given(c, "stride"))
        assert_strides(x, ints_argument(b, c, "stride"));
    // A call is placed on the device that it names.
    if (b->prims.device != device_of(x))
        invalid("the program was saved for a tensor on %s here, but has one on %s",
                device_name(b->arena, b->prims.device), device_name(b->arena, device_of(x)));
    if (int_argument_or(b, c, "layout", 0) != 0)
        invalid("the program was not saved for a strided tensor here");
    return (Value){0};
}

// ---- tolist ----

static void fill_list(Datum *list, const TensorObject *x, int dim, int64_t offset, Kind kind) {
    if (dim == x->layout.rank) {
        Scalar element = scalar_load(x->dtype, x->data, offset);
        *list = (Datum){kind, .scalar = op_evaluate(OP_CAST, kind_dtype(kind), x->dtype, &element)};
        return;
    }
    must(datum_set_container(list, TENON_KIND_LIST, (size_t)x->layout.sizes[dim]));
    for (int i = 0; i < list->list->count; i++)
        fill_list(&list->list->items[i], x, dim + 1, offset + i * x->layout.strides[dim], kind);
}

static void run_to_list(const BuiltinCall *call) {
    const TensorObject *x = call->operands[0]->tensor;
    fill_list(call->results[0], x, 0, 0, dtype_kind(x->dtype));
}

// TorchScript gives the depth and the kind of item that the program declared.
static Value lower_to_list(Builder *b, const Call *c) {
    static const Kind KINDS[] = {TENON_KIND_INT, TENON_KIND_FLOAT, TENON_KIND_BOOL};
    Tensor *x = operand(c, "self");
    int64_t kind = int_argument_or(b, c, "kind", NONE);
    if (int_argument_or(b, c, "dim", rank_of(x)) != rank_of(x))
        invalid("the list's declared depth is not the tensor's %d dimensions", rank_of(x));
    if (is_given(c, "kind") &&
        (kind < 0 || kind >= COUNT_OF(KINDS) || KINDS[kind] != dtype_kind(x->dtype)))
        invalid("the list's declared items are not those of a %s tensor", dtype_name(x->dtype));
    if (!rank_of(x) && device_of(x) == TENON_CPU)
        return tensor_value(tensor_item(b, x));
    return use_builtin(b, c, (Builtin){.run = run_to_list}, "it needs the values of a tensor");
}

// clang-format off
const Operator QUERY_OPERATORS[] = {
    {"size|sym_size|prim::shape(Tensor self)", .lower_value = lower_size},
    {"size|sym_size(Tensor self, int dim)", .lower_value = lower_size},
    {"stride|sym_stride(Tensor self)", .lower_value = lower_stride},
    {"stride|sym_stride(Tensor self, int dim)", .lower_value = lower_stride},
    {"len(Tensor self)", .lower_value = lower_rows},
    {"dim(Tensor self)", .lower_value = lower_dim},
    {"numel|sym_numel(Tensor self)", .lower_value = lower_numel},
    {"storage_offset|sym_storage_offset(Tensor self)", .lower_value = lower_storage_offset},
    {"prim::dtype(Tensor self)", .lower_value = lower_dtype},
    {"element_size|prim::itemsize(Tensor self)", .lower_value = lower_element_size},
    {"prim::device(Tensor self)", .lower_value = lower_device},
    {"prim::layout(Tensor self)", .lower_value = lower_layout},
    {"prim::is_cpu|prim::is_cuda(Tensor self)", .lower_value = lower_is_on},
    {"prim::is_xpu|prim::is_mps|prim::is_meta|prim::is_nested|prim::is_sparse|prim::is_sparse_csr|prim::is_mkldnn|prim::is_quantized(Tensor self)", .lower_value = lower_false},
    {"is_complex(Tensor self)", .lower_value = lower_is_complex},
    {"prim::requires_grad(Tensor self)", PLAIN, WITHOUT_HOST, .lower_value = lower_false},
    {"is_floating_point(Tensor self)", .lower_value = lower_is_floating_point},
    {"is_contiguous|sym_is_contiguous(Tensor self, int memory_format=0)", .lower_value = lower_is_contiguous},
    {"is_same_size(Tensor self, Tensor other)", .lower_value = lower_is_same_size},
    {"_assert_tensor_metadata(Tensor a, int[]? size=None, int[]? stride=None, int? dtype=None, Device? device=None, int? layout=None)", .lower_value = lower_assert_metadata},
    {"prim::tolist|tolist(Tensor self, int? dim=None, int? kind=None)", .lower_value = lower_to_list},
    {"is_grad_enabled|is_autocast_enabled|is_autocast_cpu_enabled()", PLAIN, WITHOUT_HOST, .lower_value = lower_false},
    {"has_torch_function(...)", .lower_value = lower_false},
    {"is_scripting()", .lower_value = lower_true},
    {0},
};
// clang-format on
