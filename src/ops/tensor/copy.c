// Copies: to another dtype, format or device, and into a tensor or a part of one.
#include "ops/builtin/builtin.h"
#include "ops/table/table.h"

#include <string.h>

// The settings are the dtype and the memory format.
static void run_transfer(const BuiltinCall *call) {
    const TensorObject *x = call->operands[0]->tensor;
    Layout layout = layout_in_format(&x->layout, (MemoryFormat)call->settings[1]);
    tensor_copy_elements(builtin_result(call, 0, (DType)call->settings[0], &layout), x);
}

// A copy of `self` on the operator's device. A kernel runs on one device, so a copy between two is
// left to the host or to a builtin.
static Tensor *copy_to_device(Builder *b, const Call *c, DType dtype, MemoryFormat format) {
    Tensor *x = operand(c, "self");
    if (device_of(x) == b->prims.device)
        return copy_in_format(b, x, dtype, format);
    if (device_of(x) == TENON_CPU && !rank_of(x))
        return copy_in_format(b, tensor_as_scalar(b, x), dtype, format);
    if (b->has_host)
        unsupported("it copies between devices");
    Builtin transfer = {
        run_transfer, {dtype, format}, .moves = true, .destination = b->prims.device};
    return CALL_BUILTIN(b, transfer, "it copies between devices", tensor_value(x)).items[0].tensor;
}

static Tensor *lower_identity(Builder *b, Tensor *x) {
    (void)b;
    return x;
}

static Tensor *lower_positive(Builder *b, Tensor *x) {
    if (x->dtype == TENON_BOOL)
        refuse_dtype(TENON_BOOL);
    return lower_identity(b, x);
}

static Tensor *lower_clone(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    return copy_in_format(b, x, x->dtype, format_argument(b, c, FORMAT_PRESERVE));
}

static Tensor *lower_contiguous(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    MemoryFormat format = format_argument(b, c, FORMAT_CONTIGUOUS);
    if (layout_has_format(layout_of(x), format))
        return x;
    if (format == FORMAT_PRESERVE)
        invalid("cannot make a tensor contiguous in the preserve format");
    return copy_in_format(b, x, x->dtype, format);
}

// Every form of `to` gives back `self` if there is nothing to change. A CPU tensor's device is
// "cpu", which eager does not find equal to "cpu:0", so `to("cpu:0")` always copies.
static Tensor *lower_to(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    Tensor *other = operand(c, "other?");
    if (other)
        b->prims.device = device_of(other);
    DType dtype = options_argument(b, c, other ? other->dtype : x->dtype);
    MemoryFormat format = format_argument(b, c, FORMAT_PRESERVE);
    bool is_laid_out = format == FORMAT_PRESERVE || format == suggested_format(layout_of(x));
    bool moves = device_of(x) != b->prims.device ||
                 (is_given(c, "device?") && !strcmp(string_argument(c, "device?"), "cpu:0"));
    if (dtype == x->dtype && is_laid_out && !bool_argument(b, c, "copy?") && !moves)
        return x;
    return copy_to_device(b, c, dtype, format);
}

static Tensor *lower_cpu(Builder *b, const Call *c) {
    b->prims.device = TENON_CPU;
    return lower_to(b, c);
}

static Tensor *lower_to_copy(Builder *b, const Call *c) {
    DType dtype = options_argument(b, c, operand(c, "self")->dtype);
    return copy_to_device(b, c, dtype, format_argument(b, c, FORMAT_PRESERVE));
}

static Tensor *lower_convert_element_type(Builder *b, const Call *c) {
    Tensor *x = operand(c, "a");
    return copy_in_format(b, x, dtype_argument(b, c, "dtype", x->dtype), FORMAT_PRESERVE);
}

static bool autocasts(Builder *b, const Call *c) {
    return device_of(operand(c, "self")) == TENON_CPU ? bool_argument(b, c, "cpu_enabled")
                                                      : bool_argument(b, c, "cuda_enabled");
}

static Tensor *lower_autocast_down(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    if (x->dtype != TENON_FLOAT32 || !autocasts(b, c))
        return x;
    DType dtype = device_of(x) == TENON_CPU ? dtype_argument(b, c, "cpu_dtype", x->dtype)
                                            : dtype_argument(b, c, "cuda_dtype", x->dtype);
    return cast(b, x, dtype);
}

static Tensor *lower_autocast_up(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    return autocasts(b, c) ? widen(b, x) : x;
}

static void write_converted(Builder *b, Tensor *target, Tensor *source) {
    Layout sizes = broadcast_sizes(b, (Tensor *[]){target, source}, 2);
    Tensor *value = finish_as(b, source, target->dtype, sizes);
    check_in_place(b, target, value);
    check_no_partial_overlap(b, target, source);
    tensor_write(b, target, value);
}

static bool is_same_view(const Tensor *x, const Tensor *y) {
    return x->storage == y->storage && x->view.offset == y->view.offset && !x->view.shift_count &&
           !y->view.shift_count && layout_equal(layout_of(x), layout_of(y));
}

// A copy to itself does nothing, even to an expanded tensor.
static Tensor *lower_copy_in_place(Builder *b, Tensor *x, Tensor *source) {
    if (!is_same_view(x, source))
        write_converted(b, x, source);
    return x;
}

// The functional forms of writes, as AOTAutograd makes them, write into a clone that keeps any gaps
// between elements, so that later views of it work as they would on the original.
static Tensor *blank_like(Builder *b, Tensor *x) {
    return zeros(b, x, is_expanded(x) ? layout_like(x) : *layout_of(x));
}

static Tensor *lower_copy(Builder *b, Tensor *x, Tensor *source) {
    Tensor *result = blank_like(b, x);
    write_converted(b, result, source);
    return result;
}

// Gives `result`, after copying `self` to it and then `src` to its view `part`.
static Tensor *scatter_into(Builder *b, const Call *c, Tensor *result, Tensor *part) {
    Tensor *source = operand(c, "src");
    tensor_write(b, result, operand(c, "self"));
    if (!same_sizes(part, source))
        invalid("the source has sizes %s, but its place has sizes %s", shape_text(b, source),
                shape_text(b, part));
    write_converted(b, part, source);
    return result;
}

static Tensor *lower_slice_scatter(Builder *b, const Call *c) {
    Tensor *result = blank_like(b, operand(c, "self"));
    return scatter_into(b, c, result, slice(b, c, result));
}

static Tensor *lower_select_scatter(Builder *b, const Call *c) {
    Tensor *result = blank_like(b, operand(c, "self"));
    return scatter_into(b, c, result, select_index(b, c, result));
}

#define TO_FLAGS "bool non_blocking=False, bool copy=False, int? memory_format=None)"

// clang-format off
const Operator COPY_OPERATORS[] = {
    {"lift_fresh|resolve_conj|resolve_neg(aliased Tensor self)", .unary = lower_identity},
    {"cpu(aliased Tensor self)", .lower = lower_cpu},
    {"positive(aliased Tensor self)", .unary = lower_positive},
    {"clone|lift_fresh_copy(Tensor self, int? memory_format=None)", .lower = lower_clone},
    {"contiguous(aliased Tensor self, int memory_format=0)", .lower = lower_contiguous},
    {"to(aliased Tensor self, int? dtype, " TO_FLAGS, .lower = lower_to},
    {"to(aliased Tensor self, Tensor other, " TO_FLAGS, .lower = lower_to},
    {"to(aliased Tensor self, Device? device, int? dtype=None, " TO_FLAGS, .lower = lower_to},
    {"to(aliased Tensor self, " OPTIONS ", " TO_FLAGS, .lower = lower_to},
    {"type_as(aliased Tensor self, Tensor other)", .lower = lower_to},
    {"_to_copy(Tensor self, " OPTIONS ", bool non_blocking=False, int? memory_format=None)", .lower = lower_to_copy},
    {"prims::convert_element_type(Tensor a, int dtype)", .lower = lower_convert_element_type},
    {"_autocast_to_reduced_precision(aliased Tensor self, bool cuda_enabled, bool cpu_enabled, int cuda_dtype, int cpu_dtype)", .lower = lower_autocast_down},
    {"_autocast_to_full_precision(aliased Tensor self, bool cuda_enabled, bool cpu_enabled)", .lower = lower_autocast_up},
    {"copy_(written aliased Tensor self, Operand src, bool non_blocking=False)", .binary = lower_copy_in_place},
    {"copy(Tensor self, Operand src, bool non_blocking=False)", .binary = lower_copy},
    {"slice_scatter(Tensor self, Tensor src, int dim=0, int? start=None, int? end=None, int step=1)", .lower = lower_slice_scatter},
    {"select_scatter(Tensor self, Tensor src, int dim, int index)", .lower = lower_select_scatter},
    {0},
};
// clang-format on
