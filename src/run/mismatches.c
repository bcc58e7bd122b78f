// When a call of a model file fails, the cause is most often an argument of the wrong dtype or
// shape. The check that fails sees only its own part of that, so this adds the whole picture:
//
//     x: expected float32[s26: 0..64, 5], given float64[2, 5]
#include "run/model.h"

#include "graph/names.h"

typedef struct Comparison {
    tenon_instance *instance;
    Status status;
    Arena arena;
    Table size_places; // by the name of a size, its place in `sizes`
    ARRAY(int64_t) sizes;
} Comparison;

// The first dimension that has a name, and is within its range, gives the size of all that do.
static bool agrees_with_namesakes(Comparison *c, const char *name, int64_t size) {
    int *place = name_place(&c->arena, &c->size_places, name);
    if (*place == NONE) {
        *place = c->sizes.count;
        PUSH(&c->arena, c->sizes, size);
    }
    return c->sizes.items[*place] == size;
}

static bool fits(Comparison *c, const Port *port, const TensorObject *tensor) {
    const Layout *layout = &tensor->layout;
    if (port->rank != NONE && port->rank != layout->rank)
        return false;
    bool agrees = !port->has_dtype || port->dtype == tensor->dtype;
    // An example's sizes are no rule, so they explain only an operator's refusal of its operands.
    if (port->is_example && (c->status == TENON_ERROR_UNSUPPORTED || c->status == TENON_ERROR_HOST))
        return agrees;
    for (int d = 0; d < port->rank; d++) {
        SizeRange range = port->ranges[d];
        int64_t size = layout->sizes[d];
        agrees &= size >= range.least && size <= range.most &&
                  (!range.name || agrees_with_namesakes(c, range.name, size));
    }
    return agrees;
}

static void print_value(Text *text, const Datum *value) {
    if (!value || value->kind != TENON_KIND_TENSOR) {
        text_print(text, "%s", value ? kind_name(value->kind) : "nothing");
        return;
    }
    text_print(text, "%s", dtype_name(value->tensor->dtype));
    text_print_ints(text, value->tensor->layout.sizes, value->tensor->layout.rank);
}

static void compare(void *context) {
    Comparison *c = context;
    const tenon_model *model = c->instance->model;
    Text text = {.arena = &c->arena};
    int shown = 0;
    EACH (Port *const, leaf, model->method->inputs.leaves) {
        const Port *port = *leaf;
        const Datum *given = port_among(port, c->instance->arguments);
        Kind kind = given ? given->kind : TENON_KIND_NONE;
        if (port->kind != TENON_KIND_TENSOR || !port->has_dtype || kind == TENON_KIND_OPAQUE ||
            model->frozen[tenon_port_position(port)].kind ||
            (kind == TENON_KIND_TENSOR && fits(c, port, given->tensor)) ||
            ++shown > MOST_PORTS_SHOWN)
            continue;
        text_print(&text, "\n  %s: expected ", port->name);
        port_print_type(&text, port);
        text_print(&text, ", given ");
        print_value(&text, given);
    }
    set_error(c->status, "%s%s", tenon_last_error(), text_string(&text));
}

// Graph text stands for a function, whose errors are to be eager's own.
Status add_mismatches(tenon_instance *instance, Status status) {
    bool may_be_inputs = status == TENON_ERROR_INVALID || status == TENON_ERROR_TYPE ||
                         status == TENON_ERROR_INDEX || status == TENON_ERROR_UNSUPPORTED ||
                         status == TENON_ERROR_HOST;
    if (!may_be_inputs || module_is_text(&instance->model->main->module))
        return status;
    Comparison comparison = {instance, .status = status};
    Status own = attempt(compare, &comparison);
    arena_free(&comparison.arena);
    return own == TENON_OK ? status : own;
}
