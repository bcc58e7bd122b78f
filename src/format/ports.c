// Building ports, finding them and their values, and printing them.
#include "format/ports.h"

#include <inttypes.h>
#include <string.h>

// ---- Building ----

static Port *add_port(Arena *arena, PortArray *to, Port *container) {
    Port *port = NEW(arena, Port, 1);
    *port = (Port){.type = "Any",
                   .kind = TENON_KIND_OPAQUE,
                   .rank = NONE,
                   .container = container,
                   .index = to->count};
    PUSH(arena, *to, port);
    return port;
}

Port *ports_add(Arena *arena, Ports *ports, const char *name) {
    Port *port = add_port(arena, &ports->wholes, NULL);
    port->name = name ? arena_print(arena, "%s", name) : NULL;
    return port;
}

Port *port_add_item(Arena *arena, Port *container, Datum key) {
    Port *port = add_port(arena, &container->items, container);
    port->key = key;
    return port;
}

void port_set_rank(Arena *arena, Port *port, int rank) {
    port->rank = rank;
    port->ranges = NEW(arena, SizeRange, rank);
    for (int d = 0; d < rank; d++)
        port->ranges[d] = ANY_SIZE;
}

void port_set_example(Arena *arena, Port *port, DType dtype, const Layout *layout) {
    port->kind = TENON_KIND_TENSOR;
    port->has_dtype = port->is_example = true;
    port->dtype = dtype;
    if (!layout)
        return;
    port_set_rank(arena, port, layout->rank);
    for (int d = 0; d < port->rank; d++)
        port->ranges[d] = (SizeRange){layout->sizes[d], layout->sizes[d], NULL};
}

// A container's name is cut short in those of its items, or a file with a long one could make
// them take any amount of memory.
static const char *item_name(Arena *arena, const char *prefix, const Port *item) {
    Text name = {.arena = arena};
    if (prefix || item->key.kind != TENON_KIND_STRING)
        text_print(&name, "%.400s.", prefix ? prefix : "output");
    if (item->key.kind == TENON_KIND_STRING)
        text_print(&name, "%s", item->key.string->text);
    else if (kind_is_number(item->key.kind))
        text_print_scalar(&name, kind_dtype(item->key.kind), item->key.scalar);
    else
        text_print(&name, "%d", item->index);
    return text_string(&name);
}

static void finish(Arena *arena, Ports *ports, Port *port) {
    EACH (Port *const, item, port->items) {
        (*item)->name = item_name(arena, port->name, *item);
        finish(arena, ports, *item);
    }
    port->name = port->name ? port->name : "output";
    if (!port->items.count)
        PUSH(arena, ports->leaves, port);
}

void ports_finish(Arena *arena, Ports *ports) {
    EACH (Port *const, whole, ports->wholes) {
        if (!(*whole)->name && ports->wholes.count > 1)
            (*whole)->name = item_name(arena, NULL, *whole);
        finish(arena, ports, *whole);
    }
}

// ---- Finding ----

// Items go first, since a result may have a key that is spelled "output" too.
static Port *find_among(PortArray ports, const char *name) {
    EACH (Port *const, port, ports) {
        Port *found = find_among((*port)->items, name);
        if (found || !strcmp((*port)->name, name))
            return found ? found : *port;
    }
    return NULL;
}

Port *ports_find(const Ports *ports, const char *name) {
    return find_among(ports->wholes, name);
}

static bool is_same_key(const Datum *a, const Datum *b) {
    if (a->kind != b->kind)
        return false;
    if (a->kind == TENON_KIND_STRING)
        return bytes_equal((Bytes){a->string->text, a->string->length},
                           (Bytes){b->string->text, b->string->length});
    return a->kind == TENON_KIND_BOOL ? a->scalar.truth == b->scalar.truth
                                      : a->scalar.bits == b->scalar.bits;
}

// A caller may give a list for a tuple, and a dict's keys in any order.
Datum *port_within(const Port *port, const Datum *container) {
    if (port->container->kind != TENON_KIND_DICT)
        return kind_is_sequence(container->kind) ? tenon_value_item(container, (size_t)port->index)
                                                 : NULL;
    for (size_t i = 0; tenon_value_key(container, i); i++)
        if (is_same_key(tenon_value_key(container, i), &port->key))
            return tenon_value_item(container, i);
    return NULL;
}

Datum *port_among(const Port *port, Datum *wholes) {
    if (!port->container)
        return &wholes[port->index];
    const Datum *container = port_among(port->container, wholes);
    return container ? port_within(port, container) : NULL;
}

// ---- Printing ----

static void print_range(Text *text, SizeRange range) {
    bool is_bounded = range.least > 0 || range.most < INT64_MAX;
    if (range.least == range.most) {
        text_print(text, "%" PRId64, range.least);
        return;
    }
    text_print(text, "%s%s", range.name ? range.name : "?", is_bounded ? ": " : "");
    if (is_bounded)
        text_print(text, "%" PRId64 "..", range.least);
    if (range.most < INT64_MAX)
        text_print(text, "%" PRId64, range.most);
}

void port_print_type(Text *text, const Port *port) {
    bool is_tensor = port->kind == TENON_KIND_TENSOR && port->has_dtype;
    text_print(text, "%s%s", is_tensor && port->is_example ? "Tensor, such as " : "",
               is_tensor ? dtype_name(port->dtype) : port->type);
    if (port->rank == NONE)
        return;
    text_print(text, "[");
    for (int d = 0; d < port->rank; d++) {
        text_print(text, "%s", d ? ", " : "");
        print_range(text, port->ranges[d]);
    }
    text_print(text, "]");
}
