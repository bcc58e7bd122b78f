#include "ports.h"

#include "errors.h"
#include "text.h"
#include "values.h"

#include <string.h>

enum { MOST_DIMENSIONS = 12 };

// ---- Describing ----

void describe_port(char **text, const tenon_port *port) {
    char *line;
    check(tenon_port_print(port, &line));
    text_append(text, "%s", line);
    tenon_text_free(line);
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

void fit_to_port(tenon_value *value, const tenon_port *port) {
    tenon_dtype dtype;
    tenon_kind kind = tenon_value_kind(value);
    const char *type = tenon_port_type(port);
    if (!type || !strstr(type, "tensor(") || strstr(type, "seq(") ||
        !tenon_port_dtype(port, &dtype) || real_dtype(dtype) != dtype ||
        kind == TENON_KIND_TENSOR || kind == TENON_KIND_NONE)
        return;
    int64_t sizes[MOST_DIMENSIONS];
    int rank = 0;
    for (const tenon_value *at = value; at; at = tenon_value_item(at, 0)) {
        if (tenon_value_kind(at) != TENON_KIND_LIST || rank == MOST_DIMENSIONS)
            break;
        sizes[rank++] = (int64_t)tenon_value_count(at);
    }
    Filling filling = {tenon_port_name(port), value_new(), 0};
    check(tenon_value_set_empty(filling.tensor, dtype, rank, sizes, NULL));
    fill(&filling, value, 0);
    tenon_value_assign(value, filling.tensor);
    tenon_value_destroy(filling.tensor);
}
