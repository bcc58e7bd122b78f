// The numbers that steer code for a GPU, each with its reason. Those that steer the passes before
// it are the target's traits, in cuda.c.
#pragma once

// ---- The hardware ----
enum {
    WARP = 32,         // threads that run in step, and can exchange values without memory
    WIDEST_ACCESS = 16 // bytes that one instruction loads or stores
};

// ---- Dealing points to threads (source/scheme.c) ----
enum {
    USUAL_BLOCK = 256,        // threads; several such blocks fit on a multiprocessor at once
    LARGEST_TEAM = 512,       // half of the largest block, which leaves each thread more registers
    ENOUGH_THREADS = 1 << 17, // about half of what a large GPU runs at once
    // Once there are enough threads, each takes this many vectors, so that fewer totals need
    // combining.
    USUAL_TRIPS = 4,
    MOST_TRIPS = 8,     // a longer loop is not written out, and keeps no values for later stages
    SCATTERED_COST = 8, // an access that is not contiguous moves a 32-byte sector for each element

    TILE_SIDE = 32,       // a warp reads or writes one row of a tile
    SHORTEST_TILE = 12,   // along a shorter axis, most of a tile's threads would be idle
    MAX_STAGED_LOADS = 4, // this many tiles of float64 fit in a block's 48 KiB of shared memory

    FEWEST_ORDERED_ROWS = 1 << 14, // with fewer, threads must share a row to fill the GPU
    LONGEST_ORDERED = 1024, // writes that one thread makes in order; more would take too long

    // Where extents are passed, teams are sized for one of these times a power of 16, so that few
    // schemes serve all shapes.
    FEWEST_TEAMS = 1 << 12,
    FEWEST_STEPS = 128
};

// ---- A thread's code (source/source.c) ----
enum {
    KEPT_REGISTERS = 64, // for values that later stages use; a thread has at most 255
    // A float32 sum of more values than this in one thread would drift, so it is held in float64.
    LONGEST_SHORT_SUM = 256,
    // A loop of fewer instructions than this is unrolled, so that several loads are in flight.
    SHORT_BODY = 100,
    UNROLLED_TRIPS = 4
};
