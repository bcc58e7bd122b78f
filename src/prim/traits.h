// What the passes need to know about a kind of device. Each target states its own
// (target/target.h), so that a pass reads a trait and never asks which target it serves.
#pragma once

#include "base/datum/device.h"

// Only the results of a reduction are computed in parallel. With fewer than `enough_results` the
// device would be partly idle, so each result is first computed in pieces.
typedef struct Splitting {
    int64_t enough_results;
    int64_t shortest_piece;
} Splitting;

typedef struct Traits {
    // A launch only queues its work, and returns. So a failed check cannot be read after the
    // kernel, and sets a flag instead; a shortcut's limit cannot be read at all, so none is taken;
    // and temporaries cannot live in one slab for all calls.
    bool is_queued;
    // The host has libraries for convolution, attention, sorting and random numbers there, which
    // are better than Tenon's lowerings.
    bool prefers_host_libraries;
    // Thousands of threads must have work, rather than a few dozen.
    bool has_many_threads;
    // So a scatter is faster if its writes to one element may happen in any order.
    bool scatters_in_any_order;
    bool has_cheap_float64;
    bool has_tf32;
    bool multiplies_codes; // products read quantised factors as they are
    int most_arguments;    // of one kernel; 0 if there is no limit

    // Reductions, by whether the elements of each result lie side by side in memory.
    Splitting along_rows;
    Splitting down_columns;
    int64_t least_split_work; // fewer elements are not worth a second launch
    int fewest_pieces;
    int most_pieces;
    int64_t scan_piece; // a long running sum is done in pieces of this length; 0 if never

    bool runs_chains;   // fuse/chains/chain.h
    int64_t chunk_keys; // the most that attention takes at a time
} Traits;

typedef const Traits *(*TraitsFinder)(Device device);
