// The record of one trace: the primitives that it made, and what it assumed about its inputs.
#pragma once

#include "base/datum/datum.h"
#include "prim/prim.h"

// A run-time value that the trace read, and what a later call must have there to use the same plan.
// Of a number only the kind matters, and of a tensor never the address.
typedef struct Source {
    int parent;            // the list or tuple that holds it, or NONE
    int index;             // its place there, or else its variable
    Prim position;         // its place there, if that is a run-time scalar; or NONE
    const Datum *constant; // a constant of the Graph, found here instead
    Kind kind;
    Device device;
    DType dtype;
    const Layout *layout;
    int64_t bytes; // that a tensor spans
    const char *string;
    int count; // of a list, once that has been read; or NONE
    bool is_written;
    bool is_address; // it repeats a tensor's source, and its scalar is where that tensor starts
} Source;

typedef struct Write {
    struct Storage *storage;
    Prim replaced;
} Write;

enum { BUILTIN_OPERANDS = 2, BUILTIN_SETTINGS = 4 };

// An operator that is plain C: see ops/builtin/builtin.h.
struct BuiltinCall;
typedef struct Builtin {
    void (*run)(const struct BuiltinCall *call);
    int64_t settings[BUILTIN_SETTINGS]; // what the trace decided of its other arguments
    int inputs[BUILTIN_OPERANDS];       // where its operands are among the node's, or NONE
    bool draws;                         // random numbers
    // It sees its operands on the CPU, unless it does not look into them. Its results then go back
    // where those were, unless it moves them.
    bool ignores_elements;
    bool moves;
    Device destination;
} Builtin;

typedef struct Builder {
    Arena *arena;
    PrimGraph prims;
    ARRAY(Source) sources;
    ARRAY(const Datum *) samples; // what each source is in the call being traced
    IntArray decisions;           // uniform primitives that must have the value they have now
    IntArray checks;
    Table check_places;              // by what is checked
    ARRAY(Write) writes;             // all of them, so that they can be undone
    ARRAY(struct Storage *) written; // of sources
    ARRAY(struct List *) changed;    // likewise
    DType default_float;
    bool uses_keywords;  // as the Graph says
    bool has_host;       // to which steps may be handed
    bool inputs_overlap; // as in TraceRequest
    bool freezes;        // the Graph's constants
    bool may_be_redone;  // it takes, or could take, a shortcut that suits only some calls
    int64_t walked;      // see spend_on_walk
    bool needs_data;     // the failure under way only asks for the region to end first
    Builtin builtin;     // or for this to run the operator
} Builder;

// The value of a uniform primitive. The plan will serve only calls in which it is the same.
Scalar decide(Builder *b, Prim uniform);

// The effects of a trace so far. An operator that fails part of the way must leave none of its own.
typedef struct Effects {
    int writes;
    int written;
    int changed;
    int checks;
} Effects;

Effects effects_so_far(const Builder *b);
void undo_effects_since(Builder *b, Effects before);

// Gives up on the operator, which the host may then run.
#define unsupported(...) fail(TENON_ERROR_UNSUPPORTED, __VA_ARGS__)
// Refuses the operator, as eager would.
#define invalid(...) fail(TENON_ERROR_INVALID, __VA_ARGS__)
