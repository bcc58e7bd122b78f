// Tensors as numbers, and numbers as tensors.
#include "inputs/fit.h"

#include "errors.h"
#include "inputs/notation.h"
#include "values.h"

#include <string.h>

enum { MOST_DIMENSIONS = 12 };

// ---- Tensors as numbers ----

static void set_from_element(tenon_value *number, const tenon_value *tensor, size_t position) {
    if (tensor_is_complex(tensor))
        check(tenon_value_set_complex(number, tensor_number(tensor, 2 * position),
                                      tensor_number(tensor, 2 * position + 1)));
    else if (tensor_is_floating(tensor))
        tenon_value_set_float(number, tensor_number(tensor, position));
    else if (tenon_value_dtype(tensor) == TENON_BOOL)
        tenon_value_set_bool(number, tensor_integer(tensor, position));
    else
        tenon_value_set_int(number, tensor_integer(tensor, position));
}

// The tensor has one dimension or none.
static void make_numbers(tenon_value *value) {
    tenon_value *tensor = value_new();
    tenon_value_assign(tensor, value);
    if (tenon_value_rank(tensor) == 0) {
        set_from_element(value, tensor, 0);
    } else {
        check(tenon_value_set_list(value, tenon_value_count(tensor)));
        for (size_t i = 0; i < tenon_value_count(tensor); i++)
            set_from_element(tenon_value_item(value, i), tensor, i);
    }
    tenon_value_destroy(tensor);
}

static bool wants_numbers(const char *type) {
    static const char *const NUMBERS[] = {"int", "SymInt", "float", "bool", "complex", "Scalar"};
    for (size_t i = 0; i < sizeof NUMBERS / sizeof *NUMBERS; i++)
        if (is_made_of(type, NUMBERS[i]))
            return true;
    return false;
}

// ---- Numbers as tensors ----

typedef struct Filling {
    const char *name;
    tenon_value *tensor;
    size_t next;
} Filling;

static bool holds(tenon_dtype dtype, int64_t number) {
    if (dtype == TENON_BOOL || dtype == TENON_UINT8)
        return number >= 0 && number <= (dtype == TENON_BOOL ? 1 : UINT8_MAX);
    int64_t highest = INT64_MAX >> (64 - 8 * tenon_dtype_size(dtype));
    return number >= -highest - 1 && number <= highest;
}

static void fill_element(Filling *f, const tenon_value *number) {
    tenon_kind kind = tenon_value_kind(number);
    tenon_dtype dtype = tenon_value_dtype(f->tensor);
    bool is_whole = kind == TENON_KIND_INT || kind == TENON_KIND_BOOL;
    int64_t whole = kind == TENON_KIND_INT ? tenon_value_int(number) : tenon_value_bool(number);
    if (tensor_is_floating(f->tensor) ? !is_whole && kind != TENON_KIND_FLOAT
                                      : !is_whole || !holds(dtype, whole))
        die("input '%s' holds something that is no %s", f->name, tenon_dtype_name(dtype));
    if (dtype == TENON_INT64) // a double would round it
        ((int64_t *)tenon_value_data(f->tensor))[f->next++] = whole;
    else
        tensor_set_number(f->tensor, f->next++,
                          is_whole ? (double)whole : tenon_value_float(number));
}

static void fill(Filling *f, const tenon_value *value, int dim) {
    if (dim == tenon_value_rank(f->tensor)) {
        fill_element(f, value);
        return;
    }
    if (tenon_value_kind(value) != TENON_KIND_LIST ||
        (int64_t)tenon_value_count(value) != tenon_value_sizes(f->tensor)[dim])
        die("the lists of input '%s' differ in length, so they make no tensor", f->name);
    for (size_t i = 0; i < tenon_value_count(value); i++)
        fill(f, tenon_value_item(value, i), dim + 1);
}

static void make_tensor(tenon_value *value, const char *name, tenon_dtype dtype) {
    int64_t sizes[MOST_DIMENSIONS];
    int rank = 0;
    for (const tenon_value *at = value; at; at = tenon_value_item(at, 0)) {
        if (tenon_value_kind(at) != TENON_KIND_LIST || rank == MOST_DIMENSIONS)
            break;
        sizes[rank++] = (int64_t)tenon_value_count(at);
    }
    Filling filling = {name, value_new(), 0};
    check(tenon_value_set_empty(filling.tensor, dtype, rank, sizes, NULL));
    fill(&filling, value, 0);
    tenon_value_assign(value, filling.tensor);
    tenon_value_destroy(filling.tensor);
}

// ---- Which ----

static bool wants_one_dtype(const tenon_port *port, tenon_dtype *dtype) {
    return tenon_port_dtype(port, dtype) && real_dtype(*dtype) == *dtype &&
           !tenon_port_is_example(port) && !strstr(tenon_port_type(port), "seq(");
}

// NumPy saves a Python number with the widest dtype of its kind, which nobody has chosen.
static bool is_saved_number(const tenon_value *value) {
    return tenon_value_kind(value) == TENON_KIND_TENSOR && tenon_value_rank(value) == 0 &&
           (tenon_value_dtype(value) == TENON_INT64 || tenon_value_dtype(value) == TENON_FLOAT64);
}

void fit_to_port(tenon_value *value, const tenon_port *port) {
    const char *type = tenon_port_type(port);
    tenon_dtype dtype;
    if (tenon_value_kind(value) == TENON_KIND_TENSOR && wants_numbers(type) &&
        tenon_value_rank(value) == (strchr(type, '[') != NULL))
        make_numbers(value);
    if (!wants_one_dtype(port, &dtype))
        return;
    if (is_saved_number(value) && tenon_port_rank(port) == 0)
        make_numbers(value);
    tenon_kind kind = tenon_value_kind(value);
    const tenon_value *first = value;
    while (kind == TENON_KIND_LIST && tenon_value_count(first)) {
        first = tenon_value_item(first, 0);
        kind = tenon_value_kind(first);
    }
    if (kind == TENON_KIND_LIST || is_number(first))
        make_tensor(value, tenon_port_name(port), dtype);
}
