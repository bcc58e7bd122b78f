// What the lowerings of ONNX's operators share: reading attributes, and making operands.
#include "ops/onnx/onnx.h"

#include "ops/table/schema.h"

#include <string.h>

// Graph text that does not say has the newest meaning.
int64_t opset_of(const Call *c) {
    const Datum *opset = node_attribute(c->node, "opset");
    return opset ? tenon_value_int(opset) : INT32_MAX;
}

bool is_operator(const Call *c, const char *type) {
    return !strcmp(strrchr(c->node->kind, ':') + 1, type);
}

DType type_argument(Builder *b, const Call *c, const char *name, DType otherwise) {
    int64_t type = int_argument_or(b, c, name, 0);
    if (type && !onnx_find_dtype(type, &otherwise))
        unsupported("Tenon lacks the type %s", onnx_type_name(type));
    return otherwise;
}

Floats floats_argument(Builder *b, const Call *c, const char *name) {
    Values numbers = numbers_argument(b, c, name);
    Floats floats = {NEW(b->arena, double, numbers.count + 1), numbers.count};
    for (int i = 0; i < numbers.count; i++)
        floats.items[i] = decide_float(b, numbers.items[i].tensor);
    return floats;
}

double float_argument(Builder *b, const Call *c, const char *name) {
    Floats floats = floats_argument(b, c, name);
    if (floats.count != 1)
        invalid("%s must have one element, but has %d", name, floats.count);
    return floats.items[0];
}

int axis_of(Builder *b, const Call *c, const char *name, const Tensor *x) {
    Ints axis = ints_argument(b, c, name);
    if (axis.count != 1 || !rank_of(x))
        invalid("there must be one axis, and an input that has dimensions");
    return wrap_dim(axis.items[0], rank_of(x));
}

int choice_argument(const Call *c, const char *name, const char *choices) {
    const char *given = string_argument(c, name);
    int place = 0;
    for (const char *at = choices; *at; place++) {
        size_t length = strcspn(at, " ");
        if (length == strlen(given) && !strncmp(at, given, length))
            return place;
        at += length + strspn(at + length, " ");
    }
    invalid("%s is '%s', but must be one of: %s", name, given, choices);
}

Value ints_value(Builder *b, const int64_t *items, int count) {
    Value list = sequence_value(b, TENON_KIND_LIST);
    for (int i = 0; i < count; i++)
        list_append(b, list.list, size_value(b, items[i]));
    return list;
}

Tensor *as_single(Builder *b, Tensor *x) {
    if (count_of(x) != 1)
        invalid("expected one element, but got a tensor of sizes %s", shape_text(b, x));
    const Prim *known = x->is_number ? NULL : known_elements(b, x, FIXED_ONLY);
    if (known)
        return tensor_number(b, apply_cast(b, *known, kind_dtype(dtype_kind(x->dtype))));
    return x->is_number ? x : drop_dims(b, x, all_dims(x));
}

Tensor *vector_of_sizes(Builder *b, const int64_t *sizes, int count) {
    Prim *elements = NEW(b->arena, Prim, count + 1);
    for (int i = 0; i <= count; i++)
        elements[i] = prim_size(&b->prims, i < count ? sizes[i] : 0);
    return tensor_of_elements(b, elements, &(Layout){1, {count}, {1}});
}

void require_sizes(Builder *b, const char *name, const Tensor *x, Layout sizes) {
    if (x && !layout_same_sizes(layout_of(x), &sizes))
        invalid("%s must have sizes %s, but has %s", name, sizes_text(b, &sizes), shape_text(b, x));
}
