// The numbers that steer the partitioner, each with its reason. Changing one changes which kernels
// there are, but not what they compute. Those that differ once sizes vary are in prim/policy.c.
#pragma once

// ---- Costs, in the unit of op_cost: the cycles that one vector takes ----
enum {
    CACHED_ACCESS = 1,
    MEMORY_ACCESS = 6,
    // This much arithmetic on an element is free: it runs while the loads and stores do.
    HIDDEN_COST = 2,
    // Finding an element by division, and so loading it lane by lane.
    DIVISION_COST = 40,
    // An operand that is shared counts once for each use, so costs could grow without bound.
    HIGHEST_COST = 1000
};

// ---- Bounds on the time that partitioning and compiling take ----
enum {
    // These two also bound the depth of lowering's recursion, and a kernel's arguments.
    MAX_GROUP_SIZE = 320,
    MAX_GROUP_STORES = 16,
    MAX_DEMANDS = 16,   // a primitive that is needed in more places is stored
    MAX_PICKED = 16,    // the most pieces of a cat that one kernel chooses between
    MAX_DIVISIONS = 3,  // one after another, to find one element: each is slow to compile
    MERGE_ATTEMPTS = 16 // the neighbours that a finished group tries to merge with
};

// ---- Loops ----
enum {
    // Only the rows of a group run in parallel. With up to this many elements that does not matter,
    // so it may have as few rows as a reduction asks for.
    SMALL_GROUP = 1 << 16,
    // Merging two groups may shorten the innermost loop of one. At this length that costs nothing.
    LONG_ENOUGH = 32,
    // A group takes in a contraction only with this few axes, so that some are left for the
    // factors.
    MAX_EPILOGUE_CUTS = 6,
    // Each band of a chain packs the products' other factors again, which is cheap only while they
    // have at most this many columns.
    WIDEST_CHAINED_FACTOR = 256,
    // A rolling chain may take in a buffer this small, for the sake of a large one before it.
    LEAST_ROLLED_BYTES = 128 << 10
};
