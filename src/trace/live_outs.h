// A live-out is a value that is still needed after its region ends. The trace writes down how to
// make each from the region's sources and stored primitives, and every run makes them in that
// order. They alias as in eager: one storage becomes one allocation, and one tensor or list one
// object.
#pragma once

#include "value/value.h"

typedef enum LiveOutKind {
    LIVE_OUT_NONE,
    LIVE_OUT_SOURCE, // the source `index` itself
    LIVE_OUT_NUMBER, // the uniform `prim`
    LIVE_OUT_STRING,
    LIVE_OUT_TENSOR,   // a new tensor, in which `prim` is stored unless it is empty
    LIVE_OUT_VIEW,     // `view` of the live-out `index`, with the uniform `items` as its shifts
    LIVE_OUT_SEQUENCE, // a new list, tuple or dict of the live-outs `items`
    LIVE_OUT_APPEND,   // changes the list that is live-out `index`: appends the live-outs `items`
    LIVE_OUT_REFILL    // the same, after emptying it
} LiveOutKind;

typedef struct LiveOut {
    LiveOutKind kind;
    Kind value_kind;
    Device device;
    DType dtype;
    int index;
    Prim prim;
    const char *string;
    const View *view;
    IntArray items;
    int output; // in a plan: which tensor of the results it is, from 1; or 0
} LiveOut;

typedef struct LiveOuts {
    Builder *b;
    ARRAY(LiveOut) list;
    Table stored; // the primitives that have a tensor already
} LiveOuts;

// The index of the value's live-out, which this adds if it is new.
int live_out_of(LiveOuts *live_outs, Value value);
// Adds the changes to lists that came from sources. They go last, since emptying a list may free
// items that other live-outs are made from.
void live_outs_add_changes(LiveOuts *live_outs);
