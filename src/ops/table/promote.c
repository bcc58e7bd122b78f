// Eager's rules for the dtype of a result, and for what may be written in place.
#include "ops/table/table.h"

DType inferred_dtype(const Builder *b, const Tensor *number) {
    if (dtype_is_complex(number->dtype))
        return complex_dtype(b->default_float);
    return dtype_is_float(number->dtype) ? b->default_float : number->dtype;
}

DType complex_dtype(DType part) {
    if (dtype_is_narrow_float(part))
        unsupported("Tenon has no complex numbers of %s parts", dtype_name(part));
    return dtype_with_parts(part);
}

// A lower tier counts only if it is of a higher category. Even then a float keeps its precision.
static DType combine_tiers(DType higher, DType lower) {
    if (dtype_is_float(higher) && dtype_is_complex(lower))
        return complex_dtype(higher);
    return dtype_category(lower) > dtype_category(higher) ? lower : higher;
}

DType result_type(const Builder *b, Tensor *const *operands, int count) {
    enum { DIMENSIONED, ZERO_DIM, NUMBER, TIERS };
    DType tiers[TIERS] = {TENON_BOOL, TENON_BOOL, TENON_BOOL};
    for (int i = 0; i < count; i++) {
        const Tensor *x = operands[i];
        if (!x)
            continue;
        int tier = rank_of(x) ? DIMENSIONED : ZERO_DIM;
        if (x->is_number)
            tier = NUMBER;
        tiers[tier] = promote_types(tiers[tier], x->is_number ? inferred_dtype(b, x) : x->dtype);
    }
    return combine_tiers(tiers[DIMENSIONED], combine_tiers(tiers[ZERO_DIM], tiers[NUMBER]));
}

void refuse_dtype(DType dtype) {
    unsupported("not implemented for '%s'", dtype_torch_name(dtype));
}

Tensor *require_float(Tensor *x) {
    if (!dtype_is_float(x->dtype))
        refuse_dtype(x->dtype);
    return x;
}

Tensor *require_same_dtype(const Tensor *x, Tensor *other) {
    if (other->dtype != x->dtype)
        invalid("the operands must have the same dtype, but are %s and %s", dtype_name(x->dtype),
                dtype_name(other->dtype));
    return other;
}

void require_no_dims(const Tensor *value) {
    if (rank_of(value))
        invalid("the value must have no dimensions, but has %d", rank_of(value));
}

void require_bool_mask(const Tensor *mask) {
    if (mask->dtype != TENON_BOOL)
        invalid("the mask must be a bool tensor, but is %s", dtype_name(mask->dtype));
}

Tensor *in_common_dtype(Builder *b, const Call *c, Tensor *number) {
    return widen(b, checked_cast(b, number, c->dtype));
}

DType working_dtype(const Builder *b, const Call *c) {
    return follows_cuda(b) && dtype_is_narrow_float(c->dtype) ? TENON_FLOAT32 : c->dtype;
}

Tensor *in_working_dtype(Builder *b, const Call *c, Tensor *number) {
    return widen(b, checked_cast(b, number, working_dtype(b, c)));
}

bool is_scalar(const Builder *b, const Tensor *given) {
    // CUDA takes as a value only what is in the CPU's memory.
    if (follows_cuda(b))
        return given->is_number || device_of(given) == TENON_CPU;
    return count_of(given) == 1;
}

// The CPU's short cut for a single element lets a 16-bit float overflow to infinity. CUDA has none.
Tensor *fill_value(Builder *b, Tensor *value, DType dtype, int64_t count) {
    require_no_dims(value);
    bool may_overflow = count == 1 && dtype_is_narrow_float(dtype) && !follows_cuda(b);
    return may_overflow ? cast(b, value, dtype) : checked_cast(b, value, dtype);
}

bool is_expanded(const Tensor *x) {
    return layout_is_expanded(layout_of(x));
}

void check_in_place(Builder *b, const Tensor *target, const Tensor *x) {
    const Layout *layout = layout_of(target);
    if (!layout_same_sizes(layout, layout_of(x)))
        invalid("a result of sizes %s cannot be written to a tensor of sizes %s", shape_text(b, x),
                sizes_text(b, layout));
    if (dtype_category(x->dtype) > dtype_category(target->dtype))
        invalid("result type %s can't be cast to the desired output type %s",
                dtype_torch_name(x->dtype), dtype_torch_name(target->dtype));
    if (is_expanded(target))
        invalid("more than one element of the written-to tensor refers to a single memory "
                "location; clone it first");
}

// How many bytes into its storage x starts. NULL if that depends on the elements of an index
// tensor.
static Tensor *start_of(Builder *b, const Tensor *x) {
    Tensor *start = size_value(b, x->view.offset).tensor;
    for (int i = 0; i < x->view.shift_count; i++) {
        if (!prim_is_uniform(&b->prims, x->shifts[i]))
            return NULL;
        Tensor *stride = size_value(b, x->view.shifts[i].stride).tensor;
        start = multiply_add(b, tensor_number(b, x->shifts[i]), stride, start);
    }
    return with_constant(b, OP_MUL, start, dtype_size(x->dtype));
}

static bool varies_by_call(const Builder *b, const Tensor *x) {
    return x->storage->source != NONE && !b->sources.items[x->storage->source].constant;
}

// Two inputs have separate storages in the trace, even if the caller's memory is the same. Calls in
// which inputs overlap get plans of their own, and only those compare the addresses.
Tensor *distance_between(Builder *b, const Tensor *target, const Tensor *x) {
    bool is_shared = x->storage == target->storage;
    bool may_be_shared = b->inputs_overlap && varies_by_call(b, target) && varies_by_call(b, x);
    if (!(is_shared || may_be_shared) || !count_of(x) || !count_of(target))
        return NULL;
    Tensor *from = start_of(b, target);
    Tensor *to = start_of(b, x);
    if (!from || !to)
        return NULL;
    if (!is_shared) {
        from = binary(b, OP_ADD, from, storage_address(b, target->storage));
        to = binary(b, OP_ADD, to, storage_address(b, x->storage));
    }
    return binary(b, OP_SUB, to, from);
}

// Like eager, this judges only tensors without gaps.
void check_no_partial_overlap(Builder *b, const Tensor *target, const Tensor *x) {
    if (!layout_is_dense(layout_of(x)) || !layout_is_dense(layout_of(target)))
        return;
    Tensor *distance = distance_between(b, target, x);
    if (!distance)
        return;
    Tensor *lowest = size_value(b, -count_of(x) * dtype_size(x->dtype)).tensor;
    Tensor *is_partial =
        binary(b, OP_AND, binary(b, OP_LT, lowest, distance),
               with_size(b, OP_LT, distance, count_of(target) * dtype_size(target->dtype)));
    if (dtype_size(x->dtype) == dtype_size(target->dtype) &&
        layout_equal(layout_of(x), layout_of(target)))
        is_partial = binary(b, OP_AND, is_partial, with_constant(b, OP_NE, distance, 0));
    require_none(b, is_partial, TENON_ERROR_INVALID,
                 "some elements of the input tensor and the written-to tensor refer to a single "
                 "memory location; clone the input first");
}
