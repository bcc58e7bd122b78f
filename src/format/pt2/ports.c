// What a .pt2 file says of one input or output, and of itself. The file has a dtype and sizes for
// every tensor. A size that may vary is an expression in symbols such as s26: the names that were
// given to `Dim` are not saved.
#include "format/pt2/pt2.h"

#include "format/json.h"

#include <inttypes.h>
#include <string.h>

// ---- Sizes ----

const char *pt2_spell(const Reader *r, Linear form) {
    Text text = {.arena = r->arena};
    if (form.scale != 1)
        text_print(&text, "%" PRId64 "*", form.scale);
    text_print(&text, "%s", form.symbol);
    if (form.offset)
        text_print(&text, " %c %" PRId64, form.offset < 0 ? '-' : '+', imaxabs(form.offset));
    return text_string(&text);
}

// Export assumes that a size is at least 2, and may record that as if the user had asked for it.
// Yet that is how a model is exported for batches of 1, so PyTorch lets such sizes pass. A symbol's
// bound of 1 can only be the user's.
SizeRange pt2_stated_range(const Reader *r, Linear form) {
    const json_t *range =
        json_object_get(pt2_object(r, r->program, "range_constraints"), pt2_spell(r, form));
    int64_t least = json_integer_value(json_object_get(range, "min_val"));
    const json_t *most = json_object_get(range, "max_val");
    bool is_bounded =
        json_is_integer(most) && json_integer_value(most) < INT64_MAX - 1; // export's own "none"
    bool is_symbol = form.scale == 1 && !form.offset;
    return (SizeRange){least > 2 || (least == 1 && is_symbol) ? least : 0,
                       is_bounded ? json_integer_value(most) : INT64_MAX, NULL};
}

static int64_t value_at(Linear form, int64_t symbol) {
    int64_t value;
    bool overflows = symbol == INT64_MAX || __builtin_mul_overflow(form.scale, symbol, &value) ||
                     __builtin_add_overflow(value, form.offset, &value);
    return overflows ? INT64_MAX : value;
}

// The file may have a range for `2*s0` itself, and has one for its symbol.
static SizeRange read_range(Reader *r, const json_t *size) {
    const json_t *fixed = json_object_get(size, "as_int");
    if (json_is_integer(fixed) && json_integer_value(fixed) >= 0)
        return (SizeRange){json_integer_value(fixed), json_integer_value(fixed), NULL};
    const char *expression =
        json_string_value(json_object_get(json_object_get(size, "as_expr"), "expr_str"));
    Linear form = expression ? pt2_linear_form(r, expression) : (Linear){0};
    if (!form.symbol)
        return ANY_SIZE;
    SizeRange own = pt2_stated_range(r, form);
    SizeRange symbol = pt2_stated_range(r, (Linear){form.symbol, 1, 0});
    return (SizeRange){max_int(own.least, value_at(form, symbol.least)),
                       min_int(own.most, value_at(form, symbol.most)),
                       arena_print(r->module->arena, "%.200s", pt2_spell(r, form))};
}

// ---- Ports ----

void pt2_describe_leaf(Reader *r, Port *port, const Input *leaf, Kind number) {
    if (leaf->meta)
        port->kind = TENON_KIND_TENSOR;
    else if (leaf->baked || leaf->symint)
        port->kind = leaf->baked ? leaf->baked->kind : TENON_KIND_INT;
    else if (number)
        port->kind = number;
    if (port->kind != TENON_KIND_OPAQUE)
        port->type = kind_name(port->kind);
    if (leaf->baked)
        port->default_value = arena_copy(r->module->arena, leaf->baked, sizeof(Datum));
    port->has_dtype = pt2_find_dtype(r, leaf->meta, &port->dtype);
    const json_t *sizes = json_object_get(leaf->meta, "sizes");
    if (!json_is_array(sizes) || json_array_size(sizes) > MAX_RANK)
        return;
    port_set_rank(r->module->arena, port, (int)json_array_size(sizes));
    EACH_JSON (size, sizes)
        port->ranges[size_index] = read_range(r, size);
}

// ---- Metadata ----

static void add_remark(const Reader *r, Remarks *remarks, const char *key, const char *value) {
    Arena *arena = r->module->arena;
    if (value)
        PUSH(arena, *remarks,
             (Remark){arena_print(arena, "%s", key), arena_print(arena, "%s", value)});
}

// What the author put into `graph_module.meta["custom"]` is JSON within a string. A value that is
// no string stays JSON.
void pt2_read_metadata(Reader *r, const json_t *graph_module) {
    Module *module = r->module;
    add_remark(r, &module->metadata, "producer_name", "pytorch");
    add_remark(r, &module->metadata, "producer_version",
               json_string_value(json_object_get(r->program, "torch_version")));
    const char *text =
        json_string_value(json_object_get(json_object_get(graph_module, "metadata"), "custom"));
    json_t *custom = text ? (json_t *)pt2_parse(r, (Bytes){text, strlen(text)}, NULL) : NULL;
    const char *key;
    const json_t *value;
    json_object_foreach(custom, key, value) {
        add_remark(r, &module->custom_metadata, key,
                   json_is_string(value) ? json_string_value(value) : print_json(r->arena, value));
    }
}
