// The record of one trace: the primitives that it made, and what it assumed about its inputs. Those
// assumptions, its sources, decisions and modes, become the guards of the plan.
#pragma once

#include "base/datum/datum.h"
#include "base/text.h"
#include "prim/prim.h"

// A source is a value of the running call that the trace has read: a variable, a constant, or an
// item of another source. This says where to find it, and what a later call must have there to use
// the same plan. Of a number only the kind matters, and of a tensor never the address.
typedef struct Source {
    int parent;            // the source that it is an item of, or NONE
    int index;             // its place in the parent, or with no parent its variable
    Prim position;         // its place in the parent, if that is a run-time scalar; or NONE
    const Datum *constant; // if it is a constant of the Graph, which needs no place
    Kind kind;
    Device device;
    DType dtype;
    const Layout *layout;
    int64_t bytes; // that a tensor spans
    const char *string;
    int count; // of a list's items, once they have been read; or NONE
    bool is_written;
    bool is_address; // it names a tensor a second time, to read where that starts as a scalar
} Source;

// A write gave the storage a new version.
typedef struct Write {
    struct Storage *storage;
    Prim replaced;
} Write;

enum { BUILTIN_SETTINGS = 8 };

// A function of plain C that a lowering calls: see ops/builtin/builtin.h.
struct BuiltinCall;
typedef struct Builtin {
    void (*run)(const struct BuiltinCall *call);
    int64_t settings[BUILTIN_SETTINGS]; // what the trace has decided
    int result_count;                   // 0 stands for 1
    bool finishes; // its results are the node's outputs, so the operator need not be lowered again
    bool draws;    // random numbers
    // The function runs on the CPU. So operands are copied there, unless it `ignores_elements`.
    // Results go to the operands' device, or if it `moves` them, to `destination`.
    bool ignores_elements;
    bool moves;
    Device destination;
} Builtin;

// What an operator that calls builtins carries from one region to the next, in a variable of its
// own: a tuple with an item for each call so far. That item is a tuple of the call's operands until
// the function has run, and then one of its results. The variable is None between operators.
typedef struct Carry {
    const struct Node *node; // the operator's
    int variable;
    const Datum *sample; // its value, if the operator is the region's first; or NULL
    struct List *calls;  // NULL until the lowering asks, and while there are none
    int used;            // how many of those the lowering has come to
} Carry;

// Some of the modes of tenon.h, and which of those are on.
typedef struct Modes {
    tenon_modes known;
    tenon_modes on;
} Modes;

enum {
    TF32_MODES = TENON_MODE_TF32_PRODUCTS | TENON_MODE_TF32_CONVOLUTIONS,
    BFLOAT16_MODES = TENON_MODE_BFLOAT16_PRODUCTS | TENON_MODE_BFLOAT16_CONVOLUTIONS |
                     TENON_MODE_BFLOAT16_RECURRENT
};

// A model may have given back the memory of a weight that it has packed. This makes such bytes
// readable until the trace ends. It may unwind. A zeroed one does nothing.
typedef struct Restorer {
    void (*restore)(void *context, Bytes range);
    void *context;
} Restorer;

typedef struct Builder {
    Arena *arena;
    PrimGraph prims;
    ARRAY(Source) sources;
    ARRAY(const Datum *) samples;    // what each source is in the call being traced
    IntArray decisions;              // uniform primitives that must have the value they have now
    IntArray checks;                 // primitives that make a run fail
    Table check_places;              // in `checks`, by the condition
    ARRAY(Write) writes;             // all of them, so that they can be undone
    ARRAY(struct Storage *) written; // the storages of sources that have been written
    ARRAY(struct List *) changed;    // the lists from sources that have been changed
    tenon_modes call_modes;          // those that are on in the call being traced
    Modes modes;                     // those that the trace has asked for
    tenon_modes rounding_modes;      // the one of each kind that the operator being traced obeys
    Restorer restorer;
    DType default_float;
    // These three are copied from the Graph, and graph.h explains them.
    bool uses_keywords;
    bool has_qtensors;
    bool is_onnx;

    bool has_host;          // to which steps may be handed
    bool inputs_overlap;    // as in TraceRequest
    bool freezes;           // the Graph's constants never change, so work on them may be done once
    bool may_be_redone;     // it takes, or could take, a shortcut that suits only some calls
    int64_t walked;         // items of nested values so far: see spend_on_walk (value.h)
    struct RowFinder *rows; // of the operators that lowerings apply; made when first needed
    Carry carry;            // of the operator being traced
    // Before a lowering gives up, it may set one of these to say what should happen instead.
    bool needs_data; // end the region, and trace the operator again once its operands exist
    Builtin builtin; // run this function
} Builder;

// The value that a uniform primitive has in the call being traced. Reading it is a decision: the
// plan will serve only calls in which it is the same.
Scalar decide(Builder *b, Prim uniform);
// Likewise for one of the modes.
bool is_mode_on(Builder *b, tenon_modes mode);

// The elements that a source has in the call being traced, or NULL if they are only on a GPU. A
// trace must read them in no other way.
const char *source_elements(const Builder *b, int source);
// As constant_bounds, for a source that is a constant.
IntegerBounds source_bounds(const Builder *b, int source);

// For lowerings that work on primitives. The operands have one dtype.
Prim apply_binary(Builder *b, Op op, Prim left, Prim right);
Prim apply_cast(Builder *b, Prim prim, DType dtype);

// An operator that fails part of the way must leave no write or check behind. So the tracer notes
// how long these lists of the Builder are before each operator, and rolls back if it fails.
typedef struct Checkpoint {
    int writes;
    int written;
    int changed;
    int checks;
} Checkpoint;

Checkpoint checkpoint(const Builder *b);
void roll_back(Builder *b, Checkpoint before);

// For an operator that the host's libraries do better on some devices (prim/traits.h). Gives up on
// those, if there is a host.
void leave_to_host_libraries(const Builder *b);

// Gives up on the operator, which the host may then run.
#define unsupported(...) fail(TENON_ERROR_UNSUPPORTED, __VA_ARGS__)
// Refuses the operator, as eager would.
#define invalid(...) fail(TENON_ERROR_INVALID, __VA_ARGS__)
