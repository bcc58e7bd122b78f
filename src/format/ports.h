// Ports describe a method's inputs and outputs before any run. One that is a container of known
// form has a port for each item, so they make trees, and tenon.h shows the leaves:
//
//     forward(x, batch)                 x, batch.ids, batch.mask
//     {"logits": y, "past": (k, v)}     logits, past.0, past.1
//
// The readers of .pt2 and ONNX files make their own. For other formats they follow from the Graph.
#pragma once

#include "graph/graph.h"

// The sizes that one dimension may have. It is fixed if there is only one.
typedef struct SizeRange {
    int64_t least;
    int64_t most;     // INT64_MAX where there is no bound
    const char *name; // "batch", "2*s0"; or NULL
} SizeRange;

#define ANY_SIZE ((SizeRange){0, INT64_MAX, NULL})

typedef struct tenon_port Port;
typedef ARRAY(Port *) PortArray;

struct tenon_port {
    const char *name;
    const char *type; // as the format spells it
    Kind kind;        // TENON_KIND_OPAQUE if it may hold values of several kinds
    bool has_dtype;
    DType dtype;
    int rank; // or NONE
    SizeRange *ranges;
    bool is_example;            // the dtype and sizes are those of one call, and restrict no other
    const Datum *default_value; // immortal; or NULL

    Port *container; // or NULL
    int index;       // within the container, or else among the inputs or the outputs
    Datum key;       // in a dict; immortal
    PortArray items;
};

// The inputs of a method, or its outputs.
typedef struct Ports {
    PortArray wholes;
    PortArray leaves;
} Ports;

// These add a port of which nothing else is known yet. An output that has no name of its own is
// called "output", and gives its keys or fields as they are.
Port *ports_add(Arena *arena, Ports *ports, const char *name);
// `key` is that of a dict's item or of a named tuple's field, and otherwise None.
Port *port_add_item(Arena *arena, Port *container, Datum key);
// Names the items, and lists the leaves.
void ports_finish(Arena *arena, Ports *ports);

void port_set_rank(Arena *arena, Port *port, int rank);
// Takes the dtype and the sizes of a tensor as the port's example. `layout` may be NULL.
void port_set_example(Arena *arena, Port *port, DType dtype, const Layout *layout);

// A leaf, or a container around leaves. NULL if none has the name.
Port *ports_find(const Ports *ports, const char *name);
// Where the port's value is, within the value of its container. NULL if that has another form.
Datum *port_within(const Port *port, const Datum *container);
// The same within the values of all the inputs or outputs.
Datum *port_among(const Port *port, Datum *wholes);

// "float32[batch: 1..64, 5]", "int"
void port_print_type(Text *text, const Port *port);
