// Tensors made from numbers. They cost nothing until something stores them.
#include "ops/table/table.h"

#include <inttypes.h>
#include <math.h>

static Tensor *filled(Builder *b, Tensor *value, DType dtype, Layout layout) {
    return copy_as(b, fill_value(b, value, dtype, layout_count(&layout)), layout);
}

// What to fill with. The `empty` forms may hold anything, and get zeros.
static Tensor *filling(Builder *b, const Call *c) {
    Tensor *given = operand(c, "fill_value|value|s?");
    return given ? given : int_value(b, name_has(c, "ones")).tensor;
}

// Only `full` takes its dtype from the value.
static Tensor *lower_filled(Builder *b, const Call *c) {
    Tensor *value = filling(b, c);
    Wanted wanted =
        wanted_result(b, c, name_has(c, "full") ? inferred_dtype(b, value) : b->default_float);
    return filled(b, value, wanted.dtype, wanted.layout);
}

static Tensor *lower_number_to_tensor(Builder *b, Tensor *x) {
    return copy_as(b, x, (Layout){0});
}

// The sizes of nested lists, by their first items.
static Layout nested_sizes(Builder *b, Value data) {
    int64_t sizes[MAX_RANK + 1];
    int rank = 0;
    while (kind_is_sequence(data.kind) && rank <= MAX_RANK) {
        Values items = list_items(b, data.list);
        sizes[rank++] = items.count;
        data = items.count ? items.items[0] : (Value){0};
    }
    return checked_layout(rank, sizes);
}

static void collect_numbers(Builder *b, Value data, const Layout *sizes, int dim, List *numbers) {
    spend_on_walk(b, dim);
    if (dim == sizes->rank && !kind_is_number(data.kind))
        fail(TENON_ERROR_TYPE, "takes numbers, but an item is %s", kind_name(data.kind));
    if (dim == sizes->rank) {
        list_append(b, numbers, data);
        return;
    }
    if (!kind_is_sequence(data.kind) || list_items(b, data.list).count != sizes->sizes[dim])
        invalid("the lists have different lengths in dimension %d", dim);
    EACH (const Value, item, data.list->items)
        collect_numbers(b, *item, sizes, dim + 1, numbers);
}

// Values carry no declared type, so an empty list gives the default float, as a bare `[]` does.
static DType dtype_of_numbers(const Builder *b, Values numbers) {
    DType dtype = numbers.count ? TENON_BOOL : b->default_float;
    EACH (const Value, number, numbers)
        dtype = promote_types(dtype, inferred_dtype(b, number->tensor));
    return dtype;
}

// TorchScript's `torch.tensor`, of a number or nested lists of them.
static Tensor *lower_tensor(Builder *b, const Call *c) {
    if (bool_argument(b, c, "requires_grad?") && b->has_host)
        unsupported("the result would require grad");
    Layout layout = nested_sizes(b, argument(c, "data"));
    List *list = sequence_value(b, TENON_KIND_LIST).list;
    collect_numbers(b, argument(c, "data"), &layout, 0, list);
    Values numbers = list->items;
    if (!numbers.count && !is_given(c, "dtype") && b->has_host)
        unsupported("the dtype follows from the declared type of an empty list");
    DType dtype = dtype_argument(b, c, "dtype", dtype_of_numbers(b, numbers));
    if (numbers.count <= 1)
        return filled(b, (numbers.count ? numbers.items[0] : int_value(b, 0)).tensor, dtype,
                      layout);
    Prim *elements = NEW(b->arena, Prim, numbers.count);
    int64_t *sizes = NEW(b->arena, int64_t, numbers.count);
    for (int i = 0; i < numbers.count; i++) {
        elements[i] = checked_cast(b, numbers.items[i].tensor, dtype)->storage->version;
        sizes[i] = 1;
    }
    return tensor_create(b, prim_cat(&b->prims, elements, sizes, numbers.count, 1, 1), &layout);
}

static Tensor *lower_as_tensor(Builder *b, const Call *c) {
    Tensor *data = operand(c, "data");
    require_own_device(b, data);
    return cast(b, data, dtype_argument(b, c, "dtype", data->dtype));
}

// Unlike other writes, a fill accepts a tensor that has been expanded.
static Tensor *lower_fill_in_place(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    Tensor *value = filling(b, c);
    Layout distinct = *layout_of(x);
    for (int d = 0; d < distinct.rank; d++)
        if (!distinct.strides[d])
            distinct.sizes[d] = min_int(distinct.sizes[d], 1);
    tensor_write(b, tensor_view(b, x, &distinct, 0), fill_value(b, value, x->dtype, count_of(x)));
    return x;
}

// Only the length is a decision, so one plan serves ranges that start anywhere.
static Tensor *lower_arange(Builder *b, const Call *c) {
    Tensor *start = is_given(c, "start?") ? operand(c, "start?") : int_value(b, 0).tensor;
    Tensor *end = operand(c, "end");
    Tensor *step = is_given(c, "step?") ? operand(c, "step?") : int_value(b, 1).tensor;
    DType natural = result_type(b, (Tensor *[]){start, end, step}, 3);
    DType dtype = options_argument(b, c, dtype_is_float(natural) ? natural : TENON_INT64);
    if (dtype == TENON_BOOL || dtype_is_narrow_float(dtype) ||
        (dtype_is_float(natural) && !dtype_is_float(dtype)))
        unsupported("eager's rounding of this range depends on its vector width");
    DType exact = dtype_is_float(dtype) ? TENON_FLOAT64 : TENON_INT64;
    start = cast(b, start, exact);
    step = cast(b, step, exact);
    Tensor *distance = cast(b, binary(b, OP_SUB, cast(b, end, exact), start), TENON_FLOAT64);
    double length = decide_float(b, binary(b, OP_DIV, distance, cast(b, step, TENON_FLOAT64)));
    if (!(length >= 0 && length <= (double)MAX_ELEMENTS))
        invalid("the bounds and the step do not make a range");
    Tensor *steps = cast(b, iota(b, (int64_t)ceil(length), 0, 1), exact);
    Tensor *offsets = binary(b, OP_MUL, steps, step);
    return finish(b, binary(b, OP_ADD, offsets, start), dtype);
}

static Tensor *lower_eye(Builder *b, const Call *c) {
    Tensor *rows = iota(b, int_argument(b, c, "n"), 0, 2);
    Tensor *columns = iota(b, int_argument(b, c, "m|n"), 1, 2);
    return finish(b, binary(b, OP_EQ, rows, columns), options_argument(b, c, b->default_float));
}

// Each half is measured from its own end, so both ends are exact.
static Tensor *evenly_spaced(Builder *b, const Call *c, DType dtype) {
    int64_t steps = int_argument(b, c, "steps");
    Tensor *positions = iota(b, steps, 0, 1);
    Tensor *start = cast(b, operand(c, "start"), dtype);
    Tensor *end = cast(b, operand(c, "end"), dtype);
    if (steps < 2)
        return copy_as(b, start, *layout_of(positions));
    Tensor *last = size_constant(b, start, steps - 1);
    Tensor *step = binary(b, OP_DIV, binary(b, OP_SUB, end, start), last);
    Tensor *is_early = with_size(b, OP_LT, positions, steps / 2);
    positions = cast(b, positions, dtype);
    return where(b, is_early, multiply_add(b, step, positions, start),
                 multiply_add(b, step, binary(b, OP_SUB, positions, last), end));
}

static DType spaced_dtype(Builder *b, const Call *c) {
    DType dtype = options_argument(b, c, b->default_float);
    if (dtype != TENON_FLOAT32 && dtype != TENON_FLOAT64)
        unsupported("eager's rounding of these steps depends on its vector width");
    return dtype;
}

static Tensor *lower_linspace(Builder *b, const Call *c) {
    return evenly_spaced(b, c, spaced_dtype(b, c));
}

static Tensor *lower_logspace(Builder *b, const Call *c) {
    Tensor *base = cast(b, operand(c, "base"), TENON_FLOAT64);
    return finish(b, binary(b, OP_POW, base, evenly_spaced(b, c, TENON_FLOAT64)),
                  spaced_dtype(b, c));
}

static Tensor *lower_empty_strided(Builder *b, const Call *c) {
    Tensor *like = operand(c, "self?");
    DType dtype = options_argument(b, c, like ? like->dtype : b->default_float);
    return filled(b, int_value(b, 0).tensor, dtype, strided_argument(b, c));
}

static Tensor *lower_empty_permuted(Builder *b, const Call *c) {
    Layout sizes = sizes_argument(b, c, "size");
    Ints dims = ints_argument(b, c, "physical_layout");
    if (dims.count != sizes.rank)
        invalid("there are %d sizes, but the layout has %d dimensions", sizes.rank, dims.count);
    int order[MAX_RANK];
    for (int d = 0; d < dims.count; d++) {
        if (dims.items[d] < 0 || dims.items[d] >= sizes.rank)
            invalid("the layout names dimension %" PRId64 ", which is not from 0 to %d",
                    dims.items[d], sizes.rank - 1);
        order[d] = (int)dims.items[d];
    }
    dims_argument(b, c, "physical_layout", sizes.rank); // refuses repeats
    Layout layout = layout_in_order(sizes.rank, sizes.sizes, order);
    return filled(b, int_value(b, 0).tensor, options_argument(b, c, b->default_float), layout);
}

// The elements on and below a diagonal. After some empty rows, each is one longer than the last,
// until they fill the width.
typedef struct Triangle {
    int64_t width;
    int64_t first_row;
    int64_t first_length;
    int64_t growing_rows;
    int64_t growing_count; // the elements of those rows
    int64_t count;
} Triangle;

static Triangle triangle_below(int64_t rows, int64_t columns, int64_t offset) {
    offset = max_int(min_int(offset, columns), -rows);
    Triangle t = {.width = max_int(columns, 1), .first_row = max_int(-offset, 0)};
    t.first_length = min_int(t.first_row + offset + 1, columns);
    t.growing_rows = min_int(rows - t.first_row, columns - t.first_length);
    t.growing_count = t.growing_rows * (2 * t.first_length + t.growing_rows - 1) / 2;
    t.count = t.growing_count + (rows - t.first_row - t.growing_rows) * columns;
    return t;
}

// The row and the column of the elements at these float64 places. The growing rows are the end of a
// triangle whose line r has r + 1 elements, so a square root finds an element's line.
static void place_in_triangle(Builder *b, Triangle t, Tensor *places, Tensor *index[2]) {
    Tensor *place = with_size(b, OP_ADD, places, t.first_length * (t.first_length - 1) / 2);
    Tensor *twice = with_constant(b, OP_MUL, with_constant(b, OP_ADD, place, 1), 2);
    Tensor *line = unary(b, OP_FLOOR, with_constant(b, OP_SUB, unary(b, OP_SQRT, twice), 0.5));
    Tensor *earlier = with_constant(b, OP_MUL, multiply_add(b, line, line, line), 0.5);
    Tensor *row = with_size(b, OP_ADD, line, t.first_row + 1 - t.first_length);
    Tensor *column = binary(b, OP_SUB, place, earlier);

    Tensor *beyond = with_size(b, OP_SUB, places, t.growing_count);
    Tensor *full_rows = unary(b, OP_FLOOR, with_size(b, OP_DIV, beyond, t.width));
    Tensor *is_full = is_at_least(b, beyond, 0);
    index[0] =
        where(b, is_full, with_size(b, OP_ADD, full_rows, t.first_row + t.growing_rows), row);
    index[1] = where(b, is_full,
                     binary(b, OP_SUB, beyond, with_size(b, OP_MUL, full_rows, t.width)), column);
}

// An upper triangle is a lower one, with both of its dimensions and the order of its elements
// reversed.
static Tensor *lower_triangle_indices(Builder *b, const Call *c) {
    enum { LONGEST_SIDE = 1 << 22 }; // up to here, float64 tells each line's root from the next
    Layout matrix =
        checked_layout(2, (int64_t[]){int_argument(b, c, "row"), int_argument(b, c, "col")});
    const int64_t *sides = matrix.sizes;
    int64_t offset = max_int(min_int(int_argument(b, c, "offset"), MAX_ELEMENTS), -MAX_ELEMENTS);
    bool is_lower = name_has(c, "tril");
    if (max_int(sides[0], sides[1]) > LONGEST_SIDE)
        unsupported("there are more than %d rows or columns", LONGEST_SIDE);
    Triangle t =
        triangle_below(sides[0], sides[1], is_lower ? offset : sides[1] - sides[0] - offset);
    DType dtype = options_argument(b, c, TENON_INT64);
    // CUDA gives only the dtypes that indices can have.
    if (follows_cuda(b) && t.count && dtype != TENON_INT64 && dtype != TENON_INT32)
        refuse_dtype(dtype);
    Tensor *places = iota(b, t.count, 0, 1);
    Tensor *index[2];
    place_in_triangle(b, t, cast(b, is_lower ? places : flip(b, places, DIM_BIT(0)), TENON_FLOAT64),
                      index);
    for (int i = 0; i < COUNT_OF(index); i++) {
        index[i] = cast(b, index[i], TENON_INT64);
        if (!is_lower)
            index[i] = binary(b, OP_SUB, size_constant(b, index[i], sides[i] - 1), index[i]);
    }
    return finish(b, stack(b, index, 2), dtype);
}

// clang-format off
const Operator CREATION_OPERATORS[] = {
    {"zeros|ones|empty(int[] size, " FORMATTED_OPTIONS, .lower = lower_filled},
    {"full(int[] size, Scalar fill_value, " OPTIONS ")", .lower = lower_filled},
    {"zeros_like|ones_like|empty_like(Tensor self, " FORMATTED_OPTIONS, .lower = lower_filled},
    {"full_like(Tensor self, Scalar fill_value, " FORMATTED_OPTIONS, .lower = lower_filled},
    {"new_zeros|new_ones|new_empty(Tensor self, int[] size, " OPTIONS ")", .lower = lower_filled},
    {"new_full(Tensor self, int[] size, Scalar fill_value, " OPTIONS ")", .lower = lower_filled},
    {"scalar_tensor(Scalar s, " OPTIONS ")", .lower = lower_filled},
    {"prim::NumToTensor(Scalar a)", .unary = lower_number_to_tensor},
    {"tensor(Any data, int? dtype=None, Device? device=None, bool requires_grad=False)", .lower = lower_tensor},
    {"as_tensor(aliased Tensor data, int? dtype=None, Device? device=None)", .lower = lower_as_tensor},
    {"as_tensor(Any data, int? dtype=None, Device? device=None)", .lower = lower_tensor},
    {"fill_(written aliased Tensor self, Operand value)", .lower = lower_fill_in_place},
    {"zero_(written aliased Tensor self)", .lower = lower_fill_in_place},
    {"fill(Tensor self, Operand value)", .lower = lower_filled},
    {"zero(Tensor self)", .lower = lower_filled},
    {"arange(Scalar end, *, " OPTIONS ")", .lower = lower_arange},
    {"arange(Scalar start, Scalar end, *, " OPTIONS ")", .lower = lower_arange},
    {"arange(Scalar start, Scalar end, Scalar step=1, *, " OPTIONS ")", .lower = lower_arange},
    {"eye(int n, *, " OPTIONS ")", .lower = lower_eye},
    {"eye(int n, int m, *, " OPTIONS ")", .lower = lower_eye},
    {"linspace(Scalar start, Scalar end, int steps, " OPTIONS ")", .lower = lower_linspace},
    {"logspace(Scalar start, Scalar end, int steps, float base=10, " OPTIONS ")", .lower = lower_logspace},
    {"empty_strided(int[] size, int[] stride, " OPTIONS ")", .lower = lower_empty_strided},
    {"new_empty_strided(Tensor self, int[] size, int[] stride, " OPTIONS ")", .lower = lower_empty_strided},
    {"empty_permuted(int[] size, int[] physical_layout, " OPTIONS ")", .lower = lower_empty_permuted},
    {"tril_indices|triu_indices(int row, int col, int offset=0, " INDEX_OPTIONS, .lower = lower_triangle_indices},
    {0},
};
// clang-format on
