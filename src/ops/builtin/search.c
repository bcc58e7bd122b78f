// Results whose sizes depend on the values of a tensor. These are plain C (builtin.h) on one
// thread, so a host is left to do them if there is one.
#include "ops/builtin/builtin.h"
#include "ops/builtin/runs.h"
#include "ops/tensor/selection.h"

#include <math.h>
#include <string.h>

static const char SIZED_BY_VALUES[] = "the size of its result depends on values";

// ---- Masks ----

static void run_nonzero(const BuiltinCall *call) {
    const TensorObject *x = call->operands[0]->tensor;
    int rank = x->layout.rank;
    Layout layout = checked_layout(2, (int64_t[]){count_set(x), rank});
    layout = layout_in_order(2, layout.sizes, (int[]){1, 0}); // as eager's
    int64_t *rows = (int64_t *)builtin_result(call, 0, TENON_INT64, &layout)->data;
    if (!layout_count(&layout))
        return;
    int16_t places[LONGEST_RUN];
    for (Run run = {0}; run_next(&run, &x->layout);) {
        int found = run_find_set(&run, x, places);
        for (int d = 0; d < rank; d++) {
            int64_t *column = rows + d * layout.strides[1];
            for (int64_t i = 0, start = run.start[d]; i < found; i++)
                column[i] = d == rank - 1 ? start + places[i] : start;
        }
        rows += found;
    }
}

// `where(mask)`: a list of the columns of nonzero's result.
static void run_nonzero_columns(const BuiltinCall *call) {
    TensorObject x = *call->operands[0]->tensor;
    x.layout = x.layout.rank ? x.layout : (Layout){1, {1}, {1}};
    BuiltinCall whole = *call;
    whole.operands[0] = &(Datum){TENON_KIND_TENSOR, .tensor = &x};
    whole.results[0] = call->results[1];
    run_nonzero(&whole);
    TensorObject *all = call->results[1]->tensor;
    Layout column = layout_without(&all->layout, DIM_BIT(1));
    must(datum_set_container(call->results[0], TENON_KIND_LIST, (size_t)x.layout.rank));
    for (int d = 0; d < x.layout.rank; d++)
        must(datum_set_view(&call->results[0]->list->items[d], all, &column, d * column.sizes[0]));
}

static Value lower_nonzero(Builder *b, const Call *c) {
    return use_builtin(b, c, (Builtin){.run = run_nonzero}, SIZED_BY_VALUES);
}

static Value lower_nonzero_columns(Builder *b, const Call *c) {
    return use_builtin(b, c, (Builtin){.run = run_nonzero_columns}, SIZED_BY_VALUES);
}

Values mask_positions(Builder *b, Tensor *mask) {
    if (b->has_host)
        unsupported("the number of elements that a mask picks depends on its values");
    Builtin search = {.run = run_nonzero_columns};
    return list_items(b,
                      CALL_BUILTIN(b, search, SIZED_BY_VALUES, tensor_value(mask)).items[0].list);
}

// Of one dtype that is not a 16-bit float, equal bytes are equal values, but for NaN.
static bool is_same_run(const Run *run, const TensorObject *x, const TensorObject *y) {
    int last = x->layout.rank - 1;
    int size = dtype_size(x->dtype);
    const char *left = x->data + run_offset(run, &x->layout) * size;
    if (x->dtype != y->dtype || dtype_is_narrow_float(x->dtype) || x->layout.strides[last] != 1 ||
        y->layout.strides[last] != 1 ||
        memcmp(left, y->data + run_offset(run, &y->layout) * size, (size_t)(run->count * size)) !=
            0)
        return false;
    int nans = 0;
    if (x->dtype == TENON_FLOAT32)
        for (int i = 0; i < run->count; i++)
            nans += isnan(((const float *)left)[i]) != 0;
    if (x->dtype == TENON_FLOAT64)
        for (int i = 0; i < run->count; i++)
            nans += isnan(((const double *)left)[i]) != 0;
    return !nans;
}

static Scalar element_of_run(const TensorObject *x, int64_t offset, int64_t i, DType dtype) {
    offset += i * x->layout.strides[x->layout.rank - 1];
    return scalar_cast(dtype, x->dtype, scalar_load(x->dtype, x->data, offset));
}

static bool is_equal_run(const Run *run, const TensorObject *x, const TensorObject *y) {
    DType dtype = promote_types(x->dtype, y->dtype);
    int64_t offsets[] = {run_offset(run, &x->layout), run_offset(run, &y->layout)};
    for (int64_t i = 0; i < run->count; i++) {
        Scalar left = element_of_run(x, offsets[0], i, dtype);
        if (sorting_key(dtype, left) !=
                sorting_key(dtype, element_of_run(y, offsets[1], i, dtype)) ||
            isnan(scalar_to_double(dtype, left)))
            return false;
    }
    return true;
}

static bool are_equal(TensorObject x, TensorObject y) {
    if (!layout_same_sizes(&x.layout, &y.layout))
        return false;
    merge_dimensions(&x.layout, &y.layout);
    for (Run run = {0}; run_next(&run, &x.layout);)
        if (!is_same_run(&run, &x, &y) && !is_equal_run(&run, &x, &y))
            return false;
    return true;
}

static void run_equal(const BuiltinCall *call) {
    tenon_value_set_bool(call->results[0],
                         are_equal(*call->operands[0]->tensor, *call->operands[1]->tensor));
}

static Value lower_equal(Builder *b, const Call *c) {
    return use_builtin(b, c, (Builtin){.run = run_equal}, "it needs the values of a tensor");
}

// ---- Slices, each as many times as a count says. A mask is counts of 0 and 1 ----

static int64_t count_at(const TensorObject *counts, int64_t position) {
    return scalar_to_int(counts->dtype, element_at(counts, position));
}

// The counts are int32 or int64.
static inline int64_t count_in_run(const TensorObject *counts, int64_t offset, int64_t i) {
    offset += i * counts->layout.strides[counts->layout.rank - 1];
    return counts->dtype == TENON_INT64 ? ((const int64_t *)counts->data)[offset]
                                        : ((const int32_t *)counts->data)[offset];
}

static bool is_mask(const TensorObject *counts) {
    return dtype_size(counts->dtype) == 1;
}

static int64_t total_of(const TensorObject *given) {
    if (is_mask(given))
        return count_set(given);
    TensorObject counts = *given;
    merge_dimensions(&counts.layout, &(Layout){0});
    int64_t total = 0;
    for (Run run = {0}; run_next(&run, &counts.layout);) {
        for (int64_t i = 0, offset = run_offset(&run, &counts.layout); i < run.count; i++) {
            int64_t count = count_in_run(&counts, offset, i);
            if (count < 0 || count > MAX_ELEMENTS - total)
                invalid("the repeats must not be negative, nor add up to more than 2^48");
            total += count;
        }
    }
    return total;
}

// Copies the elements at these places. Each size has a loop of its own, in which it is a constant.
static inline void copy_sized(char *to, const char *from, int64_t stride, const int16_t *places,
                              int count, size_t size) {
    for (int i = 0; i < count; i++)
        memcpy(to + (size_t)i * size, from + places[i] * stride * (int64_t)size, size);
}

static void copy_picked(char *to, const char *from, int64_t stride, const int16_t *places,
                        int count, int size) {
    switch (size) {
    case 1: copy_sized(to, from, stride, places, count, 1); break;
    case 2: copy_sized(to, from, stride, places, count, 2); break;
    case 4: copy_sized(to, from, stride, places, count, 4); break;
    default: copy_sized(to, from, stride, places, count, 8); break;
    }
}

// Where each slice is one element. x has the sizes of the mask.
static void select_elements(char *to, TensorObject x, TensorObject mask) {
    merge_dimensions(&x.layout, &mask.layout);
    int size = dtype_size(x.dtype);
    int16_t places[LONGEST_RUN];
    for (Run run = {0}; run_next(&run, &mask.layout);) {
        int found = run_find_set(&run, &mask, places);
        copy_picked(to, x.data + run_offset(&run, &x.layout) * size,
                    x.layout.strides[x.layout.rank - 1], places, found, size);
        to += (ptrdiff_t)found * size;
    }
}

// Fills the bytes up to `next` with an element. Whole blocks are stored while the result has room
// for them, and the next element overwrites what is too much.
static inline void fill(char *to, const char *next, const char *end, Scalar element, int size) {
    static const uint64_t SPREAD[] = {
        [1] = 0x0101010101010101, [2] = 0x0001000100010001, [4] = 0x0000000100000001, [8] = 1};
    uint64_t word = element.bits * SPREAD[size];
    uint64_t block[] = {word, word, word, word, word, word, word, word};
    while (to < next && end - to >= (ptrdiff_t)sizeof block) {
        memcpy(to, block, sizeof block);
        to += sizeof block;
    }
    if (to < next)
        memcpy(to, block, (size_t)(next - to));
}

// As select_elements, for any counts.
static void repeat_elements(char *to, const char *end, TensorObject x, TensorObject counts) {
    merge_dimensions(&x.layout, &counts.layout);
    int size = dtype_size(x.dtype);
    int64_t stride = x.layout.strides[x.layout.rank - 1];
    for (Run run = {0}; run_next(&run, &x.layout);) {
        int64_t offsets[] = {run_offset(&run, &x.layout), run_offset(&run, &counts.layout)};
        for (int64_t i = 0; i < run.count; i++) {
            char *next = to + count_in_run(&counts, offsets[1], i) * size;
            fill(to, next, end, scalar_load(x.dtype, x.data, offsets[0] + i * stride), size);
            to = next;
        }
    }
}

// The counts have the sizes of x's dimensions from `first` on, which become one in the result.
static void repeat_slices(const BuiltinCall *call, const TensorObject *x, int first,
                          const TensorObject *counts) {
    Layout picked = counts->layout;
    for (int d = 0; d < picked.rank; d++)
        picked.strides[d] = x->layout.strides[first + d];
    TensorObject from = *x;
    from.layout = layout_without(&x->layout, DIM_BIT(first + picked.rank) - DIM_BIT(first));
    Layout layout = layout_with_dimension(&from.layout, first);
    layout.sizes[first] = total_of(counts);
    layout = checked_layout(layout.rank, layout.sizes);
    TensorObject to = *builtin_result(call, 0, x->dtype, &layout);
    to.layout = layout_without(&layout, DIM_BIT(first));
    if (!layout_count(&layout))
        return;
    if (layout_count(&from.layout) == 1) {
        from.layout = picked;
        if (is_mask(counts))
            select_elements(to.data, from, *counts);
        else
            repeat_elements(to.data, to.data + span_bytes(x->dtype, &layout), from, *counts);
        return;
    }
    for (int64_t i = 0, all = layout_count(&picked); i < all; i++) {
        for (int64_t left = count_at(counts, i); left > 0; left--) {
            from.data = x->data + layout_offset(&picked, i) * dtype_size(x->dtype);
            tensor_copy_elements(&to, &from);
            to.data += layout.strides[first] * dtype_size(x->dtype);
        }
    }
}

static void run_masked_select(const BuiltinCall *call) {
    TensorObject x = *call->operands[0]->tensor;
    TensorObject mask = *call->operands[1]->tensor;
    int rank = (int)max_int(x.layout.rank, mask.layout.rank);
    int64_t sizes[MAX_RANK];
    for (int d = 1; d <= rank; d++) {
        int64_t own = d <= x.layout.rank ? x.layout.sizes[x.layout.rank - d] : 1;
        sizes[rank - d] =
            own == 1 && d <= mask.layout.rank ? mask.layout.sizes[mask.layout.rank - d] : own;
    }
    x.layout = broadcast_layout(&x.layout, rank, sizes);
    mask.layout = broadcast_layout(&mask.layout, rank, sizes);
    repeat_slices(call, &x, 0, &mask);
}

static Value lower_masked_select(Builder *b, const Call *c) {
    Tensor *mask = operand(c, "mask");
    require_bool_mask(mask);
    broadcast_sizes(b, (Tensor *[]){operand(c, "self"), mask}, 2);
    return use_builtin(b, c, (Builtin){.run = run_masked_select}, SIZED_BY_VALUES);
}

static void run_index_by_mask(const BuiltinCall *call) {
    int first = (int)call->settings[0];
    repeat_slices(call, call->operands[0]->tensor, first,
                  call->operands[1]->list->items[first].tensor);
}

Tensor *index_by_one_mask(Builder *b, const Call *c) {
    int first;
    Tensor *mask = only_mask(b, operand(c, "self"), items_argument(b, c, "indices"), &first);
    if (b->has_host || !mask || !rank_of(mask))
        return NULL;
    Builtin pick = {run_index_by_mask, .settings = {first}};
    return use_builtin(b, c, pick, SIZED_BY_VALUES).tensor;
}

static void require_total(const BuiltinCall *call, const TensorObject *counts) {
    if (call->settings[0] != NONE && call->settings[0] != total_of(counts))
        invalid("output_size is not the size that the repeats give");
}

// The settings are the total or NONE, and the dimension or NONE for all as one.
static void run_repeat_interleave(const BuiltinCall *call) {
    const TensorObject *x = call->operands[0]->tensor;
    TensorObject counts = *call->operands[1]->tensor;
    int dim = (int)call->settings[1];
    int64_t step = layout_count(&counts.layout) > 1 ? counts.layout.strides[0] : 0;
    counts.layout = dim == NONE ? layout_row_major(x->layout.rank, x->layout.sizes)
                                : (Layout){1, {x->layout.sizes[dim]}, {1}};
    for (int d = 0; d < counts.layout.rank; d++)
        counts.layout.strides[d] *= step;
    require_total(call, &counts);
    repeat_slices(call, x, dim == NONE ? 0 : dim, &counts);
}

// With repeats alone, it is their positions that are repeated.
static void run_repeat_positions(const BuiltinCall *call) {
    const TensorObject *counts = call->operands[0]->tensor;
    require_total(call, counts);
    TensorObject *result =
        builtin_result(call, 0, counts->dtype, &(Layout){1, {total_of(counts)}, {1}});
    for (int64_t i = 0, next = 0; i < layout_count(&counts->layout); i++)
        for (int64_t left = count_at(counts, i); left > 0; left--)
            scalar_store(result->dtype, result->data, next++, scalar_from_int(result->dtype, i));
}

static Value lower_repeat_interleave(Builder *b, const Call *c) {
    Tensor *counts = operand(c, "repeats");
    bool has_self = has_parameter(c, "self");
    Tensor *x = operand(c, "self|repeats");
    int dim = is_given(c, "dim?") ? dim_argument(b, c, "dim?", rank_of(x)) : NONE;
    if (counts->dtype != TENON_INT64 && counts->dtype != TENON_INT32)
        refuse_dtype(counts->dtype);
    if (dim != NONE && !rank_of(x))
        fail(TENON_ERROR_INDEX, "the tensor has no dimensions");
    int64_t size = dim == NONE ? count_of(x) : sizes_of(x)[dim];
    if (rank_of(counts) > 1 || (!rank_of(counts) && !has_self) ||
        (count_of(counts) != 1 && count_of(counts) != size))
        invalid("the repeats must be a vector, with one element or one for each slice");
    int64_t total = int_argument_or(b, c, "output_size", NONE);
    Builtin repeat = {has_self ? run_repeat_interleave : run_repeat_positions,
                      .settings = {total, dim}};
    return use_builtin(b, c, repeat, SIZED_BY_VALUES);
}

// clang-format off
const Operator SEARCH_OPERATORS[] = {
    {"nonzero|argwhere(Tensor self)", PLAIN, WITHOUT_HOST, .lower_value = lower_nonzero},
    {"nonzero_numpy|where(Tensor self|condition)", PLAIN, WITHOUT_HOST, .lower_value = lower_nonzero_columns},
    {"equal(Tensor self, Tensor other)", PLAIN, WITHOUT_HOST, .lower_value = lower_equal},
    {"masked_select(Tensor self, Tensor mask)", PLAIN, WITHOUT_HOST, .lower_value = lower_masked_select},
    {"repeat_interleave(Tensor self, Tensor repeats, int? dim=None, int? output_size=None)", PLAIN, WITHOUT_HOST, .lower_value = lower_repeat_interleave},
    {"repeat_interleave(Tensor repeats, *, int? output_size=None)", PLAIN, WITHOUT_HOST, .lower_value = lower_repeat_interleave},
    {0},
};
// clang-format on
