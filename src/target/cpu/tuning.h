// The numbers that steer code for a CPU, each with its reason. Those that steer the passes before
// it are the target's traits, in cpu.c.
#pragma once

// ---- Loops (schedule/) ----
enum {
    // Cycles, as in op_cost.
    LANE_BY_LANE = 2,   // for each lane of a gather or scatter
    FAR_STORE = 8,      // for each lane that is stored to a cache line of its own
    TRANSPOSE_COST = 4, // a load, three shuffles, and a trip through the stack
    MASKED_STORE = 8,
    COMBINE_LANES = 12,
    STRIP_COST = 2,    // for entering a vector loop, counted for each of its effects
    RARE_CALL = 2,     // for finding that no lane needs the library
    WORTH_KEEPING = 3, // a cheaper value is computed again, rather than kept on the stack

    MAX_UNROLL = 4,          // vectors computed side by side, which hides the latency of arithmetic
    MAX_SHUFFLED_STRIDE = 4, // up to here, a strided load reads whole vectors and shuffles them
    TRANSPOSED_SIDE = 8,     // a square of this many vectors fits in the registers of every level
    // An operand of this many elements leaves the nearest caches between one pass over it and the
    // next. An axis of at most a few steps that would each make such a pass goes innermost.
    LARGE_OPERAND = 1 << 16,
    FEW_STEPS = 16,

    UNROLLED_SIZE = 400, // instructions in a strip, with all its copies; this bounds compile time
    TASK_CYCLES = 8000,  // long enough to hide finding its place, short enough to share out
    // With arrays on the stack, a tile should stay in the first-level cache, and serve enough rows
    // to repay filling them.
    SCRATCH_TILE = 512,
    SCRATCH_ROWS = 32,
    TRANSPOSED_TILE = 128,
    ORDERED_TILE = 512, // a scan or scatter jumps from row to row, and memory needs runs this long
    STACK_BYTES = 96 << 10,

    // Each part of a split kernel takes time to compile, and is a pass of its own over memory. So
    // parts must save this many cycles, and this percentage.
    SPLIT_CYCLES = 2000,
    SPLIT_PERCENT = 30
};

// ---- Prefetching (schedule/prefetch.c) ----
enum {
    LARGE_TENSOR_BYTES = 4 << 20, // a smaller one is likely to be in a cache already
    LONGEST_ROW_BYTES = 64 << 10, // two rows of each tensor must fit in the second-level cache
    AHEAD_BYTES = 8192,           // about what arrives while one line is on its way
    AHEAD_SQUARES = 2,            // of a transpose
    LOOKUP_ELEMENTS = 128,        // of a table's row; the processor follows a longer one by itself
    POOLED_BYTES = 256 << 10,     // fewer from one load do not repay finding its rows twice
    MOST_STREAMS = 12             // more are the taps of a window, which meet the same lines
};

// ---- Contractions ----
enum {
    // Without tiles, a sum up to this long is written out whole. Beyond it, compiling takes too
    // long, and only a few products at a time are.
    SHORT_SUM = 64,
    TERMS_AT_ONCE = 8,
    // Up to this many neighbouring sums are written out together. Each needs a register for a
    // factor beside those for its totals, and a few more are shared.
    MOST_JAMMED = 8,
    SHARED_REGISTERS = 4,
    // A widened contraction gets a second form, which must be compiled, only to save this many
    // cycles and this percentage.
    OTHER_FORM_CYCLES = 4000,
    OTHER_FORM_PERCENT = 15
};

// ---- Tiles (product/) ----
enum {
    // Beyond six, the rows' pointers no longer fit in x86's registers.
    TILE_ROWS = 6,
    // The microkernel's loop takes this many steps in a trip, which spreads the cost of counting.
    STEPS_AT_ONCE = 4,
    SHORT_GROUP = 8, // the steps of a group that has no loop at all
    // A tile with few rows has registers to spare, and takes up to this many panels at once. Its
    // runs are short, to match the error of eager's product of a matrix and a vector.
    MOST_PANELS = 4,
    FEW_ROWS_RUN = 32,

    // A panel's chunk should stay in the first-level cache while the rows pass over it.
    PANEL_BYTES = 24 << 10,
    LONGEST_CHUNK = 384,
    // In steps of a dot instruction. A block of its rows must stay in the second.
    DOT_CHUNK = 256,
    // A tile with few rows reads each panel once, so its chunks can be long. Memory then sees long
    // streams, and is asked for what lies this far ahead in each.
    STREAMED_CHUNK = 4096,
    STREAM_AHEAD_BYTES = 1024,
    STEPS_AHEAD = 16, // the same, in a matrix that is not packed
    STREAMED_BYTES_A_CYCLE = 8,
    // Columns that take this much of the second-level cache stay there, so a block can be few rows,
    // and stay in the first.
    RESIDENT_EIGHTHS = 3,
    SMALL_BLOCK_BYTES = 16 << 10,
    LARGE_BLOCK_BYTES = 64 << 10,
    ALIASED_BYTES = 2048, // rows that are a multiple of this apart share a few sets of each cache
    FEWEST_ROWS = 4 * TILE_ROWS,
    STREAMED_ROWS = 32 * TILE_ROWS, // enough to hide bringing a panel from memory
    REPACKED_ROWS = 16 * TILE_ROWS, // rows are packed for each block, so it should be a wide one
    PACKED_ROWS = 64 * TILE_ROWS,   // enough to repay packing it
    // From here on, it is cheaper to decode a panel once for all the tiles.
    DECODED_ROWS = 3 * TILE_ROWS,
    OUTLIERS_SIDE = 64, // the columns, and the depth, from which outliers.h repays its work
    SEARCHED_ROWS = 10 * TILE_ROWS, // each block searches its rows again, so should be wider still
    SEARCHED_COLUMNS = 256,
    // Splitting a factor (split.h) must be repaid by many of the other's rows or columns. Its
    // blocks are as large as the cache of a CPU with AMX holds.
    FEWEST_SPLIT = 128,
    SPLIT_BLOCK = 320,
    ENOUGH_TASKS = 16,
    LEAST_BLOCK_CYCLES = 20000, // no block is cut smaller for the sake of threads

    // Two multiply-adds start in each cycle, and each takes four.
    SUMS_IN_FLIGHT = 8,
    PLAIN_PACKING_CYCLES = 1, // for an element of a panel that C packs (panels.h)
    BLOCK_CYCLES = 300,
    TILE_CYCLES = 20,
    LINE_CYCLES = 4 // for a step that finds its rows in another cache line, and often another page
};
