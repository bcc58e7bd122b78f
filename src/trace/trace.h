// The tracer walks a Program with the values of one call, and records tensor work as primitives.
// It goes as far as it can without running anything: that stretch is a region.
#pragma once

#include "trace/live_outs.h"
#include "trace/program.h"

typedef struct TraceRequest {
    const Program *program;
    int start;
    const Datum *frame; // the running call's variables
    DType default_float;
    bool fuse;
    bool has_host; // to which steps may be handed
    bool strict;   // strict mode forbids using the host, which messages then say
    // Something that the region writes shares memory with another source. The region then ends at
    // its first write, and whatever follows reads memory afresh.
    bool inputs_overlap;
    bool freeze;       // the Graph's constants
    bool is_from_file; // so its weights may be replaced by their packed copies
    tenon_modes modes;
    // As in PrimGraph.
    const Policy *policy;
    TraitsFinder traits_of;
    Shortcuts shortcuts;
    Restorer restorer;
    RowFinder *rows; // as in Builder
} TraceRequest;

typedef enum Exit {
    EXIT_RETURN,
    EXIT_CONTINUE, // with another region
    EXIT_BUILTIN,  // with the same step after a builtin has run, unless that `finishes` it
    EXIT_HOST      // after the host has run the step
} Exit;

// When the region ends, this variable of the frame gets the live-out, or with NONE is released.
typedef struct Assignment {
    int variable;
    int live_out;
} Assignment;

typedef struct Region {
    Builder builder; // the origin of a primitive is its step
    LiveOuts live_outs;
    ARRAY(Assignment) assignments;
    IntArray roots; // the primitives that must be stored
    Exit exit;
    int end;            // the first step that it does not do
    const char *reason; // why it ends there
    Status refusal;     // for EXIT_HOST: the error if no host takes the step
} Region;

// Fails as eager would, with the node's place before the message.
Region *trace_region(Arena *arena, const TraceRequest *request);
// For a pass that has replaced the graph. `moved` says where each primitive went; NULL if none did.
void region_renumber(Region *region, const Prim *moved);
