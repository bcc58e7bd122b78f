// An int may be given for a float, and a bool for either, and any of them for a complex number. As
// in PyTorch, it becomes the declared type, which decides the dtype of `x * scale` and what `//`
// and `str` give.
#include "run/model.h"

#include <string.h>

// NULL if the type says nothing of that item. A dict's items are its keys and values in turn.
static const Type *item_type(const Type *type, const Datum *container, int64_t index) {
    if (container->kind == TENON_KIND_DICT)
        return type->item_count == 2 && !strncmp(type->text, "Dict(", strlen("Dict("))
                   ? type->items[index % 2]
                   : NULL;
    if (type->kind == TYPE_LIST)
        return type->items[0];
    return type->kind == TYPE_TUPLE && index < type->item_count ? type->items[index] : NULL;
}

static const Type *without_optional(const Type *type) {
    while (type->kind == TYPE_OPTIONAL)
        type = type->items[0];
    return type;
}

static bool is_complex(const Type *type) {
    return type->kind == TYPE_OTHER && !strcmp(type->text, "complex");
}

static bool has_narrower_number(const Datum *value, const Type *type) {
    if (!type)
        return false;
    type = without_optional(type);
    int64_t count = kind_has_items(value->kind) && type->item_count ? value->list->count : 0;
    for (int64_t i = 0; i < count; i++)
        if (has_narrower_number(&value->list->items[i], item_type(type, value, i)))
            return true;
    return (kind_is_number(value->kind) && is_complex(type)) ||
           (value->kind == TENON_KIND_INT && type->kind == TYPE_FLOAT) ||
           (value->kind == TENON_KIND_BOOL && (type->kind == TYPE_FLOAT || type->kind == TYPE_INT));
}

Status assign_argument(Datum *place, const Datum *argument, const Type *type) {
    if (!has_narrower_number(argument, type)) {
        datum_assign(place, argument);
        return TENON_OK;
    }
    type = without_optional(type);
    if (is_complex(type))
        return tenon_value_set_complex(
            place, scalar_to_double(kind_dtype(argument->kind), argument->scalar), 0);
    if (!kind_has_items(argument->kind)) {
        int64_t number =
            argument->kind == TENON_KIND_BOOL ? argument->scalar.truth : argument->scalar.i64;
        if (type->kind == TYPE_FLOAT)
            tenon_value_set_float(place, (double)number);
        else
            tenon_value_set_int(place, number);
        return TENON_OK;
    }
    Status status = datum_set_container(place, argument->kind, (size_t)argument->list->count);
    for (int64_t i = 0; i < argument->list->count; i++)
        if (status == TENON_OK)
            status = assign_argument(&place->list->items[i], &argument->list->items[i],
                                     item_type(type, argument, i));
    return status;
}
